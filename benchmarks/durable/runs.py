"""The measurements. Each gets an empty database, and verifies what ran and what was stored."""

import itertools
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import psutil
import psycopg

from benchmarks.case import Case, RunFailed
from benchmarks.durable import subject
from benchmarks.processes import PATIENCE, Child
from benchmarks.runs import Figures
from benchmarks.tally import Tally
from support.postgres import scratch_database

STEPS = 10
WARM_UP = 10
"""How many steps or signals come before those that are timed."""
DBOS_SETTINGS = [(True, 8), (True, 64), (False, 64), (False, 0)]
"""Whether its workflows are plain, and its `worker_concurrency`."""


@dataclass
class Stage:
    """A database with the library's tables, a client, and the tally of its workers."""

    case: Case
    url: str
    tally: Tally
    client: Child
    exits: ExitStack

    def call(self, method: str, *arguments: object) -> Any:
        self.client.send((method, arguments))
        return self.client.receive()

    def worker(self) -> Child:
        return Child(subject.worker, self.url, self.case, self.tally)

    def start(self) -> Child:
        return self.exits.enter_context(self.worker())

    def until(self, worker: Child, left: Callable[[], int], pause: float = 0.01) -> float:
        """Wait for `left()` to reach 0, and return that instant."""
        last, deadline = None, 0.0
        while remaining := left():
            worker.memory()  # Raises if it has died.
            if remaining != last:
                last, deadline = remaining, time.monotonic() + PATIENCE
            elif time.monotonic() > deadline:
                raise RunFailed(f"stalled with {remaining} to go")
            time.sleep(pause)
        return time.monotonic()

    def finish(self, worker: Child, successes: int) -> float:
        """Returns the instant at which the last outcome had committed."""
        self.until(worker, self.tally.waiting)  # Counting rows sooner would slow the run.
        ended = self.until(worker, lambda: successes - self.call("succeeded"), 0.002)
        self.tally.verify()
        return ended

    def server_cpu(self) -> dict[int, float]:
        """The seconds used by each server process that is connected to this database."""
        used = {}
        with psycopg.connect(self.url) as sql:
            for (pid,) in sql.execute(
                "SELECT pid FROM pg_stat_activity"
                " WHERE datname = current_database() AND pid <> pg_backend_pid()"
            ):
                with suppress(psutil.NoSuchProcess):
                    used[pid] = sum(psutil.Process(pid).cpu_times()[:2])
        return used

    def server_cpu_since(self, before: dict[int, float]) -> float:
        return sum(used - before.get(pid, 0) for pid, used in self.server_cpu().items())


@contextmanager
def staged(server: str, case: Case, marks: int) -> Iterator[Stage]:
    with ExitStack() as exits:
        enter = exits.enter_context
        if case.store == "sqlite":
            url = f"sqlite:///{enter(tempfile.TemporaryDirectory())}/jobs.db"
        else:
            url = enter(scratch_database(server))
        stage = Stage(case, url, Tally(marks), enter(Child(subject.client, url, case)), exits)
        stage.call("install")
        yield stage


def steps(server: str, case: Case) -> Figures:
    """Drain a backlog of jobs of `STEPS` steps: from the first step to the last outcome."""
    total = case.jobs * STEPS
    with staged(server, case, total) as stage:
        stage.call("enqueue_steps", case.jobs, STEPS)
        server_before = stage.server_cpu()
        worker = stage.start()
        stage.until(worker, lambda: int(stage.tally.waiting() == total), 0.001)
        worker_before = worker.cpu()
        ended = stage.finish(worker, case.jobs)
        cpu, server_cpu = worker.cpu() - worker_before, stage.server_cpu_since(server_before)
        if (stored := stage.call("stored")) != total:
            raise RunFailed(f"{total} steps ran, but {stored} were stored")
    return {
        "steps": total / (ended - min(stage.tally.starts())),
        "step_cpu": cpu / total * 1e6,
        "server_cpu": server_cpu / total * 1e6,
    }


def fastest_steps(server: str, case: Case) -> Figures:
    """Try each of DBOS's settings on a twentieth of the jobs, and measure the fastest."""
    cases = [replace(case, plain=plain, slots=slots) for plain, slots in DBOS_SETTINGS]
    few = max(1, case.jobs // 20)
    best = max(cases, key=lambda each: steps(server, replace(each, jobs=few))["steps"])
    return steps(server, best) | {"plain": best.plain, "slots": best.slots}


def step_latency(server: str, case: Case) -> Figures:
    """One job of `case.jobs` steps in an idle worker: from the start of each to the next's."""
    with staged(server, case, WARM_UP + case.jobs) as stage:
        stage.call("enqueue_steps", 1, stage.tally.jobs)
        stage.finish(stage.start(), 1)
    starts = stage.tally.starts()[WARM_UP:]
    return _spread([later - earlier for earlier, later in itertools.pairwise(starts)])


def signal_latency(server: str, case: Case) -> Figures:
    """From just before another process sends a signal, to the first line after the wait."""
    count = WARM_UP + case.jobs
    with staged(server, case, count) as stage:
        jobs, worker, sent = stage.call("enqueue_waits", count), stage.start(), []
        stage.until(worker, lambda: count - stage.call("stored"), 0.05)
        for job in jobs:
            time.sleep(0.03)  # So that each finds the worker idle.
            sent.append(stage.call("timed_signal", job))
            stage.until(worker, lambda: stage.tally.waiting() - (count - len(sent)))
        stage.finish(worker, count)
    pairs = zip(sent, stage.tally.starts(), strict=True)
    return _spread([resumed - began for began, resumed in pairs][WARM_UP:])


def beside_waiting(server: str, case: Case, *, idle_seconds: float) -> Figures:
    """What a worker uses when idle, and how fast it drains, while `case.waiting` jobs wait."""
    with staged(server, case, 2 + case.jobs) as stage:
        [job] = stage.call("enqueue_waits", 1)
        with stage.worker() as worker:
            stage.until(worker, lambda: 1 - stage.call("stored"))
        if case.waiting:
            job = stage.call("copy_waiting", job, case.waiting)
        stage.call("enqueue_ordinary", 1, 1)
        with stage.worker() as worker:
            stage.until(worker, lambda: 1 - stage.call("succeeded"), 0.2)
            server_before, before = stage.server_cpu(), worker.cpu()
            time.sleep(idle_seconds)
            idle = worker.cpu() - before + stage.server_cpu_since(server_before)
            memory = worker.memory()
            stage.call("signal", job)  # Shows that a copy is a job that waits.
            stage.until(worker, lambda: 2 - stage.call("succeeded"))
        stage.call("enqueue_ordinary", 2, case.jobs)
        stage.finish(stage.start(), 2 + case.jobs)
    starts = stage.tally.starts()[2:]
    rate = case.jobs / (max(starts) - min(starts))
    return {"memory": memory, "idle": idle / idle_seconds * 1e3, "rate": rate}


def gather(server: str, case: Case) -> Figures:
    """From the start of a job that gathers `case.jobs` children, to its reading the last output."""
    with staged(server, case, case.jobs + 2) as stage:
        stage.call("enqueue_fan_out", case.jobs)
        stage.finish(stage.start(), case.jobs + 1)
    *children, began, ended = stage.tally.starts()
    return {
        "rate": case.jobs / (ended - began),
        "seconds_to_first_child": min(children) - began,
        "seconds_after_last_child": ended - max(children),
    }


def _spread(seconds: list[float]) -> Figures:
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    return {"p50": cuts[49] * 1e3, "p99": cuts[98] * 1e3}
