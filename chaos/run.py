"""One run: start everything, strike until enough jobs are committed, drain, gather the evidence."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from backwave import App
from backwave.postgres import migrate
from chaos.fleet import Fleet
from chaos.ledger import FOLLOWERS, STORIES, Book, Evidence, Fact, Fate, Sight
from chaos.nemesis import Nemesis
from chaos.servers import Servers
from support.processes import Processes

_TABLES = """
    CREATE TABLE batches (number bigint);
    CREATE TABLE effects (batch bigint, place integer);
    CREATE TABLE steps (batch bigint)
"""
_UNFINISHED = "SELECT id FROM backwave.live UNION ALL SELECT id FROM backwave.repeats LIMIT 1"
_PATIENCE = 1_200
_TICK = 0.1


@dataclass(frozen=True)
class Settings:
    jobs: int
    """At least this many are committed. More are, if some fault has yet to be dealt."""
    seed: int
    workers: int = 3
    producers: int = 2
    calm: float = 2
    """Seconds from the end of one fault to the next."""


@dataclass(frozen=True)
class Outcome:
    evidence: Evidence
    mishaps: list[str]
    """Processes that ended by themselves, and work that came to a halt."""
    faults: Counter[str]
    seconds: float


class _Halt(Exception):
    pass


class _Run:
    def __init__(self, settings: Settings, fleet: Fleet, servers: Servers, books: tuple[Book, ...]):
        self.nemesis = Nemesis(fleet, servers, settings.seed)
        self._settings = settings
        self._fleet = fleet
        self._servers = servers
        self._batch_book, self._run_book, self._sight_book, self._fact_book = books
        self._batches: dict[int, tuple[Fate, int]] = {}
        self._runs: Counter[tuple[int, int]] = Counter()
        self._committed = 0

    def storm(self, show: Callable[[int], object]) -> None:
        """Each fault waits until jobs flow again, so that it meets some."""
        nemesis, settings, failed_over = self.nemesis, self._settings, False
        while self._committed < settings.jobs or not failed_over:
            self._await_flow()
            show(self._committed)
            if not failed_over and nemesis.has_dealt_all and self._committed >= settings.jobs / 2:
                nemesis.strike(nemesis.fail_over)
                failed_over = True
            else:
                nemesis.strike()
            time.sleep(settings.calm)
        self._await_flow()

    def drain(self) -> None:
        fleet = self._fleet
        self._await(
            "the producers' end", lambda: all(p.poll() is not None for p in fleet.producers)
        )
        self._await("the last job", self._is_drained)
        for worker in fleet.workers:
            worker.terminate()
        self._await("the workers' end", lambda: all(w.poll() is not None for w in fleet.workers))

    def evidence(self) -> Evidence:
        self._read()
        rows = {number for (number,) in self._servers.query("SELECT number FROM batches")}
        effects = Counter(self._servers.query("SELECT batch, place FROM effects"))
        sights = {(int(batch), Sight(sight)) for batch, sight in self._sight_book.news()}
        facts: dict[tuple[int, Fact], set[int]] = {}
        for batch, fact, number in self._fact_book.news():
            facts.setdefault((int(batch), Fact(fact)), set()).add(int(number))
        steps = Counter(batch for (batch,) in self._servers.query("SELECT batch FROM steps"))
        aside = Counter(self._states(FOLLOWERS)) + Counter(self._states(STORIES))
        states = {state: jobs - aside[state] for state, jobs in self._states().items()}
        return Evidence(self._batches, self._runs, rows, effects, states, sights, facts, steps)

    def _is_drained(self) -> bool:
        """In one snapshot, as a duplicate that was kept for later may become a job meanwhile."""
        return self._servers.query(_UNFINISHED) == []

    def _await_flow(self) -> None:
        self._read()
        committed, ran = self._committed, len(self._runs)
        self._await("the workers' start", self._fleet.is_up)
        self._await("more jobs", lambda: self._committed > committed and len(self._runs) > ran)

    def _await(self, what: str, condition: Callable[[], bool]) -> None:
        for _ in range(_PATIENCE):
            self._read()
            if condition():
                return
            time.sleep(_TICK)
        raise _Halt(f"waited {_PATIENCE * _TICK:.0f} s for {what}")

    def _read(self) -> None:
        for batch, size, fate in self._batch_book.news():
            self._batches[int(batch)] = Fate(fate), int(size)
            self._committed += int(size) * (fate == Fate.COMMITTED)
        self._runs.update((int(batch), int(place)) for batch, place in self._run_book.news())

    def _states(self, queue: str | None = None) -> dict[str, int]:
        with closing(App(self._servers.primary.dsn)) as app:
            return {str(state): count for state, count in app.monitor.counts(queue).items()}


def run(settings: Settings, folder: Path, show: Callable[[int], object] = int) -> Outcome:
    """`folder` gets the ledger and each process's log. `show` hears how many jobs are committed."""
    with (
        Servers() as servers,
        Processes(folder) as processes,
        Book(folder / "batches") as batches,
        Book(folder / "runs") as runs,
        Book(folder / "sights") as sights,
        Book(folder / "facts") as facts,
    ):
        migrate(servers.primary.dsn)
        servers.query(_TABLES)
        fleet, began, halts = Fleet(processes, servers.dsn, settings.seed), time.monotonic(), []
        for _ in range(settings.workers):
            fleet.add_worker()
        for _ in range(settings.producers):
            fleet.add_producer()
        this = _Run(settings, fleet, servers, (batches, runs, sights, facts))
        try:
            this.storm(show)
            (folder / "enough").touch()
            this.drain()
        except (_Halt, TimeoutError) as halt:
            halts.append(str(halt))
        seconds = time.monotonic() - began
        return Outcome(this.evidence(), halts + fleet.casualties(), this.nemesis.dealt, seconds)
