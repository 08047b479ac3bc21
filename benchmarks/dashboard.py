"""Time every page of the dashboard over a million jobs, and a worker beside it.

The jobs are either mostly finished (a history) or mostly waiting (a backlog). A page may answer
before its largest counts are in, so the time until it is complete is given too. It fails if a page
takes 300 ms to answer.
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

SHAPES = {"history": (1_000_000, 100_000), "backlog": (100_000, 1_000_000)}
"""Finished jobs, and waiting ones."""
DRAINED = 100_000
STORES = {"postgres": "PostgreSQL", "sqlite": "SQLite"}
LOADS = 5
LIMIT_MS = 300
SCRAPE_LIMIT_MS = 3_000
"""Over the backlog. A scrape waits for exact counts, and past this it reports a shard as down."""
WATCHED = ("/", "/", "/", "/dead-letters", "/workflows")
REFRESH = 3
SOON = 0.4
"""Seconds between an open page's requests, and those of an incomplete one, as in the browser."""
AS_REFRESH = {"Backwave-Refresh": "true"}

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def pages(finished: int, waiting: int = 1) -> dict[str, str]:
    error = "name=job-0&error=ValueError%3A+order+%3C%2A%3E+has+fault+a"
    return {
        "overview": "/",
        "overview, 24 hours": "/?over=24h",
        "a queue": "/queue?name=queue-1",
        "a fair queue with a backlog": "/queue?name=backlog",
        "jobs": "/jobs",
        "jobs, an old page": f"/jobs?before={finished // 100}",
        "jobs by state": "/jobs?state=dead_lettered",
        "jobs by a state that none has": "/jobs?state=awaiting_parents",
        "jobs by queue": "/jobs?queue=queue-1",
        "jobs by an old, rare name": "/jobs?name=retired",
        "jobs by a rare tag": "/jobs?tag=customer%3A7",
        "jobs by a common tag and a state": "/jobs?tag=bulk&state=cancelled",
        "jobs by a common tag, with no match": "/jobs?tag=bulk&queue=queue-1",
        "jobs by a tag of waiting ones": "/jobs?tag=import",
        "jobs by error": f"/jobs?state=dead_lettered&{error}",
        "a dead letter": f"/jobs/{past.DEAD_EVERY}",
        "a waiting job, and why": f"/jobs/{finished + waiting}",
        "confirming a retry": f"/jobs/retry?{error}",
        "confirming a cancel": "/jobs/cancel?queue=backlog",
        "dead letters": "/dead-letters",
        "workflows": "/workflows",
        "the largest workflow": f"/workflows/{past.large_workflow(finished)}",
        "schedules": "/schedules",
        "budgets": "/budgets",
        "actions": "/actions",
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


def load(address: str, headers: dict[str, str] | None = None) -> tuple[float, bool]:
    """The seconds that a page took, and whether it is complete."""
    began = time.perf_counter()
    try:
        with _direct.open(urllib.request.Request(address, headers=headers or {})) as response:
            is_complete = b" data-pending=" not in response.read()
    except OSError as error:
        raise RunFailed(f"{address}: {error}") from None
    return time.perf_counter() - began, is_complete


def open_page(address: str) -> tuple[float, float]:
    """In ms: its slowest answer, and the time until it was complete."""
    began = time.perf_counter()
    slowest, is_complete = load(address)
    while not is_complete:
        time.sleep(SOON)
        seconds, is_complete = load(address, AS_REFRESH)
        slowest = max(slowest, seconds)
    return 1_000 * slowest, 1_000 * (time.perf_counter() - began)


@contextmanager
def watching(address: str) -> Iterator[None]:
    """Keep pages open, which refresh themselves in turn."""
    leave = threading.Event()

    def watch(place: int, path: str) -> None:
        pause = REFRESH * place / len(WATCHED)
        while not leave.wait(pause):
            pause = max(REFRESH, 10 * load(address + path, AS_REFRESH)[0])

    with ThreadPoolExecutor(len(WATCHED)) as threads:
        watchers = [threads.submit(watch, *each) for each in enumerate(WATCHED)]
        try:
            yield
        finally:
            leave.set()
    for watcher in watchers:
        watcher.result()


def fill(url: str, finished: int, waiting: int) -> None:
    """The waiting jobs are of 1,000 tenants in a fair queue, and a fifth of them have one tag."""
    app, job = build(url)
    with closing(app):
        if app.schedules.list():  # They come last, so a fill that was cut short goes on.
            return
        note(f"Storing {finished:,} finished jobs and {waiting:,} waiting ones")
        if not any((stored := app.monitor.counts()).values()):
            past.fill(url, finished)
        app.admin.set_fair("backlog")
        for batch in range(1_000 * stored[JobState.PENDING] // waiting, 1_000):
            tags = ["import"] * (batch % 5 == 0)
            tenant = job.using(queue="backlog", limit_key=f"tenant-{batch}", tags=tags)
            app.enqueue_many([tenant.prepare(n) for n in range(waiting // 1_000)])
        past.vacuum(url)
        for n in range(20):
            app.schedules.add(f"yearly-{n}", "0 0 1 1 *", job.using(queue="backlog").prepare(n))


def time_pages(url: str, finished: int, waiting: int, loads: int) -> dict[str, tuple[float, float]]:
    with serving(url) as address:
        note("Loading the pages")
        times = {}
        for label, path in pages(finished, waiting).items():
            answered, complete = zip(
                *(open_page(address + path) for _ in range(loads)), strict=True
            )
            times[label] = max(answered), max(complete)
    return times


def time_drains(url: str, jobs: int, repeat: int) -> dict[str, str]:
    app, job = build(url)
    rates: dict[bool, list[float]] = {False: [], True: []}
    with closing(app), serving(url) as address:
        before = app.monitor.counts()[JobState.SUCCEEDED]
        for turn in range(2 * repeat):
            watched = turn % 4 in (1, 2)  # Neither kind always follows the other.
            enqueue(app, job, jobs, "default")
            with Child(draining, url, jobs) as worker:
                worker.receive()
                with watching(address) if watched else nullcontext():
                    worker.send()
                    rates[watched].append(jobs / worker.receive())
            note(f"Drained {rates[watched][-1]:,.0f} jobs/s, {'un' * (not watched)}watched")
        if (ran := app.monitor.counts()[JobState.SUCCEEDED] - before) != 2 * repeat * jobs:
            raise RunFailed(f"{2 * repeat * jobs:,} jobs were drained, but {ran:,} succeeded")
    return {
        f"drain, jobs/s, with {len(WATCHED) if watched else 'no'} pages open": (
            f"{statistics.median(each):,.0f} ({min(each):,.0f} to {max(each):,.0f})"
        )
        for watched, each in rates.items()
    }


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


def main() -> None:
    parser = argparse.ArgumentParser("make bench-dashboard ARGS=", description=__doc__)
    add = parser.add_argument
    add("--store", choices=STORES, help="by default both")
    add("--shape", choices=SHAPES, help="by default both")
    add("--scale", type=positive, default=1, help="multiplies the numbers of jobs")
    add("--loads", type=int, default=LOADS, help="of each page (%(default)s)")
    add("--repeat", type=int, default=3, help="drains of each kind, over the history (%(default)s)")
    add(
        "--url", help="a migrated database to use and keep, which is filled if empty; needs --shape"
    )
    options = parser.parse_args()
    if options.url and not options.shape:
        parser.error("--url needs --shape")
    if options.url:
        options.store = "sqlite" if options.url.startswith("sqlite:") else "postgres"
    columns: dict[str, dict[str, str]] = {}
    slow = []
    for shape in [options.shape] if options.shape else SHAPES:
        finished, waiting, drained = (
            1_000 * max(1, round(n * options.scale / 1_000)) for n in (*SHAPES[shape], DRAINED)
        )
        for store in [options.store] if options.store else STORES:
            note(name := f"{STORES[store]}, {shape}")
            try:
                with nullcontext(options.url) if options.url else database(store) as url:
                    fill(url, finished, waiting)
                    times = (
                        time_pages(url, finished, waiting, options.loads)
                        if options.loads > 0
                        else {}
                    )
                    columns[name] = {x: f"{a:,.0f} ({b:,.0f})" for x, (a, b) in times.items()}
                    if shape == "history" and options.repeat > 0:
                        columns[name] |= time_drains(url, drained, options.repeat)
            except RunFailed as error:
                sys.exit(f"FAILED: {error}")
            limits = {"metrics": SCRAPE_LIMIT_MS} if shape == "backlog" else {}
            slow += [
                f"{x} ({name})" for x, (ms, _) in times.items() if ms >= limits.get(x, LIMIT_MS)
            ]
    heading = f"slowest of {options.loads}, ms: answer (complete)"
    print(f"| {heading:36} |", *(f"{name:>28} |" for name in columns))
    print(f"| {'-' * 36} |", *(f"{'-' * 27}: |" for _ in columns))
    for label in next(iter(columns.values())):
        print(f"| {label:36} |", *(f"{each.get(label, ''):>28} |" for each in columns.values()))
    if slow:
        sys.exit(f"FAILED: these took too long to answer: {', '.join(slow)}")


if __name__ == "__main__":
    main()
