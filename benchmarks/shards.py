"""One worker over several shards, beside the same worker over one store; and what a job costs."""

import asyncio
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
import psycopg

from backwave import App, JobState, PostgresStore, Strict, WorkerGroup
from backwave.app import app_context_of, clients_of
from backwave.postgres import migrate
from benchmarks.case import Case, RunFailed
from benchmarks.libraries.backwave import ASYNC_SLOTS
from benchmarks.processes import PATIENCE, Child, Line
from benchmarks.roles import BATCH
from benchmarks.runs import Figures
from benchmarks.tally import Tally
from support.postgres import NO_DURABILITY, Cluster, scratch_database, url_with
from support.waiting import wait_until

Places = list[tuple[str, str]]
"""Each store's URL and schema."""

_SINGLES = 2_000


def _app(places: Places, case: Case, handler: Callable[[int], None] = int) -> App:
    stores = {
        f"s{n}": lambda url=url, schema=schema: PostgresStore(url, schema=schema)
        for n, (url, schema) in enumerate(places)
    }
    tuned = [WorkerGroup("default", Strict("default"), concurrency=ASYNC_SLOTS, pumps=2)]
    app = App(stores if len(stores) > 1 else stores["s0"], groups=tuned if case.tuned else None)

    @app.job("job")
    async def job(n: int) -> None:
        handler(n)

    return app


async def work(line: Line, places: Places, case: Case, tally: Tally) -> None:
    app = _app(places, case, tally.handler())
    for client in clients_of(app).values():
        client.monitor.job(1)
    line.ready()
    async with app.worker():
        await asyncio.Event().wait()


async def stay_idle(line: Line, places: Places, case: Case, tally: Tally) -> None:
    """Tells its CPU time whenever it is asked."""
    async with _app(places, case, tally.handler()).worker():
        while True:
            await asyncio.to_thread(line.receive)
            line.send(time.process_time())


def _places(case: Case, new_database: Callable[[str | None], str]) -> Places:
    """`new_database` gives the URL of an empty one, or of a copy of the one that it is given."""
    first = new_database(None)
    if case.in_schemas:
        schemas = [f"s{n}" for n in range(case.shards)]
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as threads:
            list(threads.map(migrate, itertools.repeat(first), schemas))
        return [(first, schema) for schema in schemas]
    migrate(first)
    return [(url, "backwave") for url in (first, *map(new_database, [first] * (case.shards - 1)))]


@contextmanager
def _scratch_places(server: str, case: Case) -> Iterator[Places]:
    with ExitStack() as exits:
        yield _places(case, lambda copy_of: exits.enter_context(scratch_database(server, copy_of)))


@contextmanager
def _server_with_places(case: Case) -> Iterator[tuple[psycopg.Connection, Places]]:
    """One that allows all the connections. Its databases go with it, which is far quicker."""
    settings, numbers = (
        {**NO_DURABILITY, "max_connections": 20 + 6 * case.shards},
        itertools.count(),
    )
    with Cluster(settings) as cluster, psycopg.connect(cluster.dsn, autocommit=True) as sql:

        def new_database(copy_of: str | None) -> str:
            name = f"d{next(numbers)}"
            sql.execute(f"CREATE DATABASE {name} TEMPLATE {'d0' if copy_of else 'template0'}")
            return url_with(cluster.dsn, dbname=name)

        yield sql, _places(case, new_database)


class _Server:
    """The CPU of all a server's processes, those that have ended too."""

    def __init__(self, sql: psycopg.Connection) -> None:
        self._postmaster = psutil.Process(sql.info.backend_pid).parent()
        self._last = 0.0
        self.lap()

    def lap(self) -> float:
        """The seconds used since the last call."""
        used = sum(self._postmaster.cpu_times()[2:4])
        for process in (self._postmaster, *self._postmaster.children()):
            with suppress(psutil.NoSuchProcess, OSError):
                used += _cpu_of(process)
        before, self._last = self._last, used
        return used - before


def _cpu_of(process: psutil.Process) -> float:
    """psutil counts in steps of 10 ms, which is more than an idle process uses in a run."""
    if sys.platform == "linux":
        return time.clock_gettime(~process.pid << 3 | 2)  # As `clock_getcpuclockid` makes it.
    return sum(process.cpu_times()[:2])


def _unfinished(app: App) -> int:
    counts = [client.monitor.counts() for client in clients_of(app).values()]
    return sum(n for each in counts for state, n in each.items() if state != JobState.SUCCEEDED)


def _purge_and_vacuum(app: App, places: Places) -> None:
    for each in app_context_of(app).each_store():
        now = each.now()
        cutoffs = {state: now for state in JobState if state.is_final}
        while each.engine.backend.purge(now, JobState.SUCCEEDED, cutoffs, BATCH):
            pass
    for url, _ in places:
        with psycopg.connect(url, autocommit=True) as sql:
            sql.execute("VACUUM backwave.jobs, backwave.live, backwave.finished")


def drain(server: str, case: Case) -> Figures:
    """Load the shards evenly; time the worker; and count the server's CPU for each job's life."""
    tally = Tally(case.jobs, stride=10)
    with (
        _scratch_places(server, case) as places,
        closing(_app(places, case)) as app,
        psycopg.connect(server, autocommit=True) as sql,
    ):
        clients, job = [*clients_of(app).values()], app.job_named("job")
        size, cpu = min(BATCH, -(-case.jobs // case.shards)), _Server(sql)
        for turn, first in enumerate(range(0, case.jobs, size)):
            calls = [job.prepare(n=n) for n in range(first, min(first + size, case.jobs))]
            clients[turn % case.shards].enqueue_many(calls)
        figures = {"server_bulk": cpu.lap() / case.jobs * 1e6}
        sql.execute("CHECKPOINT")
        _unfinished(app)  # This ends the timed run, and its first call in each database is slow.
        with Child(work, places, case, tally) as worker:
            worker.receive()
            cpu.lap()
            worker.send()
            began, before = time.monotonic(), worker.cpu()
            while waiting := tally.waiting() or _unfinished(app):
                if time.monotonic() > began + PATIENCE:
                    raise RunFailed(f"stalled with {waiting} jobs to go")
                time.sleep(0.005 + waiting / 2e6)
            figures["rate"] = case.jobs / (time.monotonic() - began)
            figures["cpu"] = (worker.cpu() - before) / case.jobs * 1e6
            figures["server_run"] = cpu.lap() / case.jobs * 1e6
        tally.verify()
        _purge_and_vacuum(app, places)
        figures["server_purge"] = cpu.lap() / case.jobs * 1e6
        singles = min(_SINGLES, case.jobs)
        with psycopg.connect(places[-1][0]) as tx:
            for n in range(singles):
                job.using(tx=tx).enqueue(n=n)
                tx.commit()
            figures["server_single"] = cpu.lap() / singles * 1e6
    return figures


def idle(server: str, case: Case, *, seconds: float) -> Figures:
    """A worker that has run one job on each shard, and has no more. The server is its own."""
    tally = Tally(case.shards)
    with _server_with_places(case) as (sql, places):
        for n, (url, schema) in enumerate(places):
            with psycopg.connect(url) as tx:
                tx.execute(f"SELECT {schema}.add_job('job', '[{n}]')")
        with Child(stay_idle, places, case, tally) as worker:

            def worker_cpu() -> float:
                worker.send()
                return worker.receive()

            worker_cpu()  # It has started.
            wait_until(lambda: not tally.waiting(), PATIENCE)
            tally.verify()
            # Many shards take a while to make their plans, and to close their spare connections.
            time.sleep(seconds if case.shards > 1 else seconds / 5)
            before, cpu, began = worker_cpu(), _Server(sql), time.monotonic()
            time.sleep(seconds)
            passed = time.monotonic() - began
            counted = "SELECT count(*) FROM pg_stat_activity WHERE application_name ^@ 'backwave'"
            return {
                "idle": (worker_cpu() - before) / passed * 1e3,
                "server_idle": cpu.lap() / passed * 1e3,
                "connections": sql.execute(counted).fetchone()[0],
                "memory": worker.memory(),
            }
