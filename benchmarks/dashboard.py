"""Time every page of the dashboard over millions of finished jobs, and a worker beside it.

Fails if a page takes a second or more.
"""

import argparse
import asyncio
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext

from backwave import App, Job, JobState, Strict, WorkerGroup
from backwave.postgres import migrate
from benchmarks import past
from benchmarks.case import RunFailed
from benchmarks.options import positive
from benchmarks.processes import Child, Line
from support.postgres import Cluster

FINISHED, WAITING, DRAINED = 5_000_000, 100_000, 200_000
STORES = {"postgres": "PostgreSQL", "sqlite": "SQLite"}
LOADS = 5
LIMIT_MS = 1_000
WATCHED = ("/", "/", "/", "/dead-letters", "/workflows")
REFRESH = 3
"""Seconds between an open page's requests, as in the browser."""

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def pages(finished: int) -> dict[str, str]:
    error = "name=job-0&error=ValueError%3A+fault+0"
    return {
        "overview": "/",
        "overview, 24 hours": "/?over=24h",
        "a queue": "/queue?name=queue-1",
        "jobs": "/jobs",
        "jobs, an old page": f"/jobs?before={finished // 100}",
        "jobs by state": "/jobs?state=dead_lettered",
        "jobs by a state that none has": "/jobs?state=awaiting_parents",
        "jobs by queue": "/jobs?queue=queue-1",
        "jobs by an old, rare name": "/jobs?name=retired",
        "jobs by a rare tag": "/jobs?tag=customer%3A7",
        "jobs by a common tag and a state": "/jobs?tag=bulk&state=cancelled",
        "jobs by a common tag, with no match": "/jobs?tag=bulk&queue=queue-1",
        "jobs by error": f"/jobs?state=dead_lettered&{error}",
        "a dead letter": f"/jobs/{past.DEAD_EVERY}",
        "a waiting job, and why": f"/jobs/{finished + 1}",
        "confirming a retry": f"/jobs/retry?{error}",
        "confirming a cancel": "/jobs/cancel?queue=backlog",
        "dead letters": "/dead-letters",
        "workflows": "/workflows",
        "the largest workflow": f"/workflows/{past.large_workflow(finished)}",
        "schedules": "/schedules",
        "metrics": "/metrics",
    }


def build(url: str, handler=lambda: None) -> tuple[App, Job]:
    app = App(url, groups=[WorkerGroup("default", Strict("default"), concurrency=2_000)])

    @app.job("job")
    async def job(n: int) -> None:
        handler()

    return app, job


def enqueue(app: App, job: Job, jobs: int, queue: str) -> None:
    for first in range(0, jobs, 10_000):
        numbers = range(first, min(first + 10_000, jobs))
        app.enqueue_many([job.using(queue=queue).prepare(n) for n in numbers])


async def draining(line: Line, url: str, jobs: int) -> None:
    """Sends the seconds that a worker took to run and record the jobs."""
    left, done = jobs, asyncio.Event()

    def count() -> None:
        nonlocal left
        if not (left := left - 1):
            done.set()

    app, _ = build(url, count)
    line.ready()
    began = time.perf_counter()
    async with app.worker():
        await done.wait()
    line.send(time.perf_counter() - began)


@contextmanager
def serving(url: str) -> Iterator[str]:
    command = [sys.executable, "-m", "backwave", "dashboard", url, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (address := re.search(r"http://[^/]+", process.stdout.readline())):
                raise RunFailed("the dashboard did not start")
            yield address[0]
        finally:
            process.terminate()


def load(address: str, headers: dict[str, str] | None = None) -> float:
    """The seconds that a page took."""
    began = time.perf_counter()
    try:
        with _direct.open(urllib.request.Request(address, headers=headers or {})) as response:
            response.read()
    except OSError as error:
        raise RunFailed(f"{address}: {error}") from None
    return time.perf_counter() - began


@contextmanager
def watching(address: str) -> Iterator[None]:
    """Keep pages open, which refresh themselves in turn."""
    leave = threading.Event()

    def watch(place: int, path: str) -> None:
        pause = REFRESH * place / len(WATCHED)
        while not leave.wait(pause):
            pause = max(REFRESH, 10 * load(address + path, {"HX-Request": "true"}))

    with ThreadPoolExecutor(len(WATCHED)) as threads:
        watchers = [threads.submit(watch, *each) for each in enumerate(WATCHED)]
        try:
            yield
        finally:
            leave.set()
    for watcher in watchers:
        watcher.result()


def measure(
    url: str, scale: float, repeat: int
) -> tuple[dict[str, float], dict[bool, list[float]]]:
    """Each page's slowest load in ms, and the drain rates with and without open pages."""
    finished, waiting, drained = (
        max(1_000, round(n * scale)) for n in (FINISHED, WAITING, DRAINED)
    )
    app, job = build(url)
    with closing(app):
        app.monitor.counts()
        note(f"Storing {finished:,} finished jobs and {waiting:,} waiting ones")
        past.fill(url, finished)
        enqueue(app, job, waiting, "backlog")
        for n in range(20):
            app.schedules.add(f"yearly-{n}", "0 0 1 1 *", job.using(queue="backlog").prepare(n))
        with serving(url) as address:
            note("Loading the pages")
            times = {
                label: 1_000 * max(load(address + path) for _ in range(LOADS))
                for label, path in pages(finished).items()
            }
            rates: dict[bool, list[float]] = {False: [], True: []}
            for turn in range(2 * repeat):
                watched = turn % 4 in (1, 2)  # Neither kind always follows the other.
                enqueue(app, job, drained, "default")
                with Child(draining, url, drained) as worker:
                    worker.receive()
                    with watching(address) if watched else nullcontext():
                        worker.send()
                        rates[watched].append(drained / worker.receive())
                note(f"Drained {rates[watched][-1]:,.0f} jobs/s, {'un' * (not watched)}watched")
        counts = app.monitor.counts()
    stored = finished + waiting + 2 * repeat * drained
    if counts[JobState.PENDING] != waiting or sum(counts.values()) != stored:
        raise RunFailed(f"{stored:,} jobs were stored, but the store counts {counts}")
    return times, rates


@contextmanager
def database(store: str) -> Iterator[str]:
    if store == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/jobs.db"
    else:
        with Cluster() as cluster:
            migrate(cluster.dsn)
            yield cluster.dsn


def note(text: str) -> None:
    print(f"{time.strftime('%H:%M:%S')} {text}", file=sys.stderr)


def rows(times: dict[str, float], rates: dict[bool, list[float]]) -> dict[str, str]:
    def spread(values: list[float]) -> str:
        return f"{statistics.median(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"

    return {
        **{label: f"{ms:,.0f} ms" for label, ms in times.items()},
        "drain, jobs/s, with no page open": spread(rates[False]),
        f"drain, jobs/s, with {len(WATCHED)} pages open": spread(rates[True]),
    }


def main() -> None:
    parser = argparse.ArgumentParser("make bench-dashboard ARGS=", description=__doc__)
    add = parser.add_argument
    add("--store", choices=STORES, help="by default both")
    add("--scale", type=positive, default=1, help=f"multiplies the {FINISHED:,} jobs")
    add("--repeat", type=positive, default=4, help="drains of each kind (%(default)s)")
    options = parser.parse_args()
    columns, slow = {}, []
    for store in [options.store] if options.store else STORES:
        note(STORES[store])
        try:
            with database(store) as url:
                times, rates = measure(url, options.scale, max(1, round(options.repeat)))
        except RunFailed as error:
            sys.exit(f"FAILED: {error}")
        columns[STORES[store]] = rows(times, rates)
        slow += [f"{label} ({STORES[store]})" for label, ms in times.items() if ms >= LIMIT_MS]
    print(f"| {f'slowest of {LOADS} loads':36} |", *(f"{name:>28} |" for name in columns))
    print(f"| {'-' * 36} |", *(f"{'-' * 27}: |" for _ in columns))
    for label in next(iter(columns.values())):
        print(f"| {label:36} |", *(f"{column[label]:>28} |" for column in columns.values()))
    if slow:
        sys.exit(f"FAILED: these took a second or more: {', '.join(slow)}")


if __name__ == "__main__":
    main()
