"""Show the dashboard over a live workload, in a temporary SQLite file, until Ctrl-C."""

import argparse
import asyncio
import itertools
import logging
import math
import random
import signal
import sys
import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from backwave import App, BackwaveError, SQLiteStore, Weighted, WorkerGroup
from backwave.dashboard import Dashboard, standalone
from backwave.testing import Harness

from . import shop

QUEUES = Weighted({"billing": 3, "emails": 2, "media": 1, "default": 1, "reports": 1, "content": 1})
SUPPLIERS = itertools.cycle(["tools", "garden", "kitchen"])
TENANTS = itertools.cycle(["north", "north", "south", "north", "west"])
TICK = 5
"""Seconds between one wave of orders and the next."""
TICKS_A_MINUTE = 60 // TICK


def build(store: SQLiteStore) -> App:
    app = App(store, groups=[WorkerGroup("default", QUEUES, lease=9, grace=1)], on_refusal="raise")
    app.include(shop.jobs)
    app.schedule("nightly-report", "30 2 * * *", shop.sales_report.prepare("eu"), timezone="CET")
    app.schedule("live-report", "*/2 * * * *", shop.sales_report.prepare("all"), overlap=False)
    app.schedule("search-index", 300, shop.rebuild_search.prepare(), overlap=False)
    app.admin.set_limit("media", 4)
    app.admin.set_rate("emails", 600, per=60)
    app.queue("content", key_limit=1, fair=True)
    app.budget("tokens", 9_000, per=60)
    return app


def trade(app: App) -> Iterator[None]:
    """Each step enqueues one tick's jobs."""
    orders = itertools.count(1_000)
    for tick in itertools.count():
        wave = round(3 + 2 * math.sin(tick / 45) + random.uniform(-1, 1))
        app.enqueue_many(call for n in itertools.islice(orders, wave) for call in shop.order(n))
        if tick % 60 == 0:
            app.enqueue_workflow(shop.catalogue_import(next(SUPPLIERS), tick % 180 == 0))
        if tick % 24 == 0:
            shop.translate_site.using(priority=5).enqueue(next(TENANTS), tick)
        yield


def live_through(minutes: int, app: App, ticks: Iterator[None]) -> None:
    """Run the past on a virtual clock, so that the charts start with something to show."""
    start = datetime.now(UTC) - timedelta(minutes=minutes)
    with Harness(app, start=start, store=app.store, raise_errors=False) as harness:
        for left in range(minutes, 0, -1):
            for _ in range(TICKS_A_MINUTE):
                next(ticks)
            if left == min(minutes, 5):
                app.admin.pause("reports")
                app.enqueue_many(shop.export_ledger.prepare(month) for month in (1, 2, 3))
            harness.advance(60)


async def work(app: App, ticks: Iterator[None]) -> None:
    async with app.worker():
        while True:
            await asyncio.to_thread(next, ticks)
            await asyncio.sleep(TICK)


async def serve(app: App, ticks: Iterator[None], port: int) -> None:
    host = "127.0.0.1"
    server = standalone.server(Dashboard(app, authorize=standalone.guard(host, None)))
    with standalone.listen(host, port) as listener:
        print(f"Open http://{host}:{listener.getsockname()[1]}/ and press Ctrl-C to stop.")
        async with asyncio.TaskGroup() as tasks:
            working = tasks.create_task(work(app, ticks))
            await server.serve([listener])
            working.cancel()


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.dashboard", description=__doc__)
    parser.add_argument("--port", type=int, default=8750, help="default: %(default)s")
    parser.add_argument("--minutes", type=int, default=60, help="of past; default: %(default)s")
    options = parser.parse_args()
    if not 0 <= options.port < 2**16 or not 0 <= options.minutes <= 1_440:
        parser.error("--port goes from 0 to 65535, and --minutes from 0 to 1440.")
    # The jobs fail on purpose, so only other records are shown.
    logging.getLogger("backwave").addFilter(lambda record: not hasattr(record, "job_id"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        tempfile.TemporaryDirectory() as folder,
        SQLiteStore(f"{folder}/jobs.db", synchronous="OFF") as store,
    ):
        try:
            app = build(store)
            print(f"Running the shop's last {options.minutes} minutes...")
            live_through(options.minutes, app, ticks := trade(app))
            asyncio.run(serve(app, ticks, options.port))
        except BackwaveError as error:
            sys.exit(str(error))
        except KeyboardInterrupt:
            pass


if __name__ == "__main__":
    main()
