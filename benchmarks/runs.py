"""Measurements of whole processes. Each gets an empty database, and verifies what happened."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import psycopg

from benchmarks import roles
from benchmarks.case import Case, RunFailed
from benchmarks.processes import PATIENCE, Child
from benchmarks.tally import Tally
from support.postgres import scratch_database
from support.proxy import Proxy

Figures = dict[str, float]

SERVER_SETTINGS = {"shared_buffers": "512MB", "max_wal_size": "4GB"}


@dataclass
class Stage:
    """A database with the library's tables, and what lives as long as it does."""

    case: Case
    url: str
    """For the measured processes: through the delaying proxy, if the case has one."""
    steward: Child
    sql: psycopg.Connection | None
    exits: ExitStack

    def start(self, role: object, *arguments: object) -> list[Child]:
        """Start `case.processes` children, and release them together when all are ready."""
        children = [
            self.exits.enter_context(Child(role, self.url, self.case, *arguments))
            for _ in range(self.case.processes)
        ]
        for child in children:
            child.receive()
        for child in children:
            child.send()
        return children

    def ask(self, numbers: range | None = None) -> tuple[int, int | None]:
        self.steward.send(numbers)
        return self.steward.receive()

    def load(self, jobs: int) -> None:
        for first in range(0, jobs, roles.BATCH):
            self.ask(range(first, min(first + roles.BATCH, jobs)))
        if self.sql:
            self.sql.execute("ANALYZE")

    def one(self, query: str) -> int:
        return int(self.sql.execute(query).fetchone()[0])

    def wal(self) -> int:
        return self.one("SELECT pg_current_wal_insert_lsn() - '0/0'") if self.sql else 0

    def finish(
        self, tally: Tally, workers: list[Child], before: tuple[int, int] = (0, 0)
    ) -> tuple[float, float]:
        """Wait for the last outcome's commit. Returns its instant, and a worker's peak memory.

        `before` is the census from before the tally's jobs were enqueued.
        """
        drained = [(before[0], None), (before[0], before[1] + tally.jobs)]
        peak, waiting, deadline = 0.0, None, 0.0
        while True:
            now = time.monotonic()
            peak = max(peak, *(worker.memory() for worker in workers))
            if (left := tally.waiting()) != waiting:
                waiting, deadline = left, now + PATIENCE
            # Counting rows would slow the run, so that begins after the last handler.
            if not waiting and self.ask() in drained:
                tally.verify(self.case.shape)
                return now, peak
            if now > deadline:
                raise RunFailed(f"stalled with {waiting} jobs not run, and the counts {self.ask()}")
            time.sleep(0.005 + waiting / 2e6)


@contextmanager
def staged(server: str, case: Case) -> Iterator[Stage]:
    with ExitStack() as exits:
        enter, sql = exits.enter_context, None
        if case.store == "sqlite":
            url = f"sqlite:///{enter(tempfile.TemporaryDirectory())}/jobs.db"
        else:
            url = enter(scratch_database(server))
            sql = enter(psycopg.connect(url, autocommit=True, options="-c jit=off"))
            if case.flush:  # Whoever flushes sleeps first, and the others wait as for a slow disk.
                for setting in (f"commit_delay = {case.flush * 1e6:.0f}", "commit_siblings = 0"):
                    sql.execute(f"ALTER DATABASE {sql.info.dbname} SET {setting}")
        steward = enter(Child(roles.steward, url, case))
        steward.receive()
        if sql:
            sql.execute("CHECKPOINT")
        if case.old_snapshot:
            enter(_old_snapshot(url))
        if case.round_trip:
            url = enter(Proxy(url, round_trip=case.round_trip)).dsn
        yield Stage(case, url, steward, sql, exits)


@contextmanager
def _old_snapshot(url: str) -> Iterator[None]:
    with psycopg.connect(url) as connection:
        connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        query = "SELECT pg_current_snapshot()::text"
        snapshot = connection.execute(query).fetchone()
        yield
        if connection.execute(query).fetchone() != snapshot:
            raise RunFailed("the old snapshot was not held")


def drain(server: str, case: Case) -> Figures:
    """Load the jobs; then time the workers from their start to the last outcome's commit."""
    tally = Tally(case.jobs, stride=1 if case.shape in ("ordered", "fan-in") else 10)
    with staged(server, case) as stage:
        wal_empty = stage.wal()
        stage.load(case.jobs)
        wal_loaded = stage.wal()
        workers = stage.start(roles.work, tally)
        began, cpu_before = time.monotonic(), sum(worker.cpu() for worker in workers)
        ended, memory = stage.finish(tally, workers)
        cpu = sum(worker.cpu() for worker in workers) - cpu_before
        wal_drained = stage.wal()
    starts = sorted(tally.starts())
    tenth = len(starts) // 10
    return {
        "rate": case.jobs / (ended - began),
        "memory": memory,
        "cpu": cpu / case.jobs * 1e6,
        "enqueue_wal": (wal_loaded - wal_empty) / case.jobs,
        "drain_wal": (wal_drained - wal_loaded) / case.jobs,
        "held": 100 * (starts[tenth] - starts[0]) / (starts[-1] - starts[-1 - tenth]),
    }


def partial_drain(server: str, case: Case) -> Figures:
    """Load the jobs; then time the workers until `case.timed` of them have started."""
    tally = Tally(case.jobs, stride=10)
    with staged(server, case) as stage:
        stage.load(case.jobs)
        stage.start(roles.work, tally)
        began = time.monotonic()
        while (started := case.jobs - tally.waiting()) < case.timed:
            if time.monotonic() > began + PATIENCE:
                raise RunFailed(f"only {started} of {case.timed} jobs started in {PATIENCE} s")
            time.sleep(0.02)
        seconds = time.monotonic() - began
    if repeated := tally.repeated():
        raise RunFailed(f"{repeated} jobs ran more than once")
    return {"rate": started / seconds}


def enqueue(server: str, case: Case, *, call: roles.Call, seconds: float) -> Figures:
    """Enqueue flat out, with no worker unless the case is `served`."""
    with staged(server, case) as stage:
        if call == "business":
            stage.sql.execute("CREATE TABLE orders (id bigserial PRIMARY KEY, number int)")
        if case.served:
            worker = stage.exits.enter_context(Child(roles.work, stage.url, case, Tally(2**22)))
            worker.receive()
            worker.send()
        reports = [child.receive() for child in stage.start(roles.flood, call, seconds)]
        rate, sent = map(sum, zip(*reports, strict=True))
        if (stored := sum(filter(None, stage.ask()))) != sent:
            raise RunFailed(f"{sent} jobs were sent, but {stored} were stored")
        if call == "business" and stage.one("SELECT count(*) FROM orders") != sent:
            raise RunFailed("a job was stored without its business row")
    return {"rate": rate}


def latency(server: str, case: Case) -> Figures:
    """Time each job from just before its enqueue to its handler's start, in an idle worker."""
    tally = Tally(case.jobs)
    with staged(server, case) as stage:
        workers = stage.start(roles.work, tally)
        with Child(roles.pace, stage.url, case, 0.01) as producer:
            calls = producer.receive()
        stage.finish(tally, workers)
    waits = [(start - call) * 1e3 for call, start in zip(calls, tally.starts(), strict=True)]
    warm = statistics.quantiles(waits[len(waits) // 10 :], n=100, method="inclusive")
    return {"p50": warm[49], "p99": warm[98]}
