"""One run: a storm of faults and enqueues, then a calm in which everything must finish."""

import logging
from collections import Counter
from collections.abc import Callable
from random import Random
from typing import NamedTuple
from unittest.mock import patch

from backwave.worker import observing
from simulation import databases
from simulation.audit import Audit
from simulation.checks import lifecycle
from simulation.databases import Database, Entry
from simulation.handlers import Handlers
from simulation.hosts import Host
from simulation.ledger import Call, Ledger
from simulation.operators import Operator
from simulation.processes import Process
from simulation.producers import Producer
from simulation.scenario import KINDS, Fault, Feature, Scenario, draw
from simulation.storm import Storm
from simulation.timeline import MS, SECOND, Life, Timeline, fail

PATIENCE = 180 * SECOND
"""How long the calm may last."""

MOST_CALLS = 50_000
"""Far more store calls than a run needs, unless something spins."""


class Result(NamedTuple):
    histories: dict[int, list[Entry]]
    seen: Counter[str]


class SeedFailed(Exception):
    """A check failed, or the product raised. The cause says which."""


def simulate(
    seed: int, dsn: str | None = None, trace: Callable[[str], object] | None = None
) -> Result:
    """Run a seed on PostgreSQL at `dsn`, or else on SQLite. Raises `SeedFailed`."""
    random = Random(seed)
    scenario = draw(random)
    with databases.fresh(dsn, scenario.bounds) as database:
        world = World(random, scenario, database, trace)
        try:
            # An observer's batch is the one thing that the product times outside the machine.
            with (
                patch.object(observing, "time", world.timeline),
                patch.object(logging.getLogger("backwave"), "disabled", True),
            ):
                try:
                    world.run()
                finally:
                    world.timeline.close()
        except Exception as error:
            store = "postgres" if dsn else "sqlite"
            raise SeedFailed(
                f"Seed {seed} failed at {world.timeline.now / SECOND:.6f} s: "
                f"{type(error).__name__}: {error}\n"
                f"Replay it with: python -m simulation --seed {seed} --store {store} --trace"
            ) from error
    return Result({i: job.history for i, job in world.ledger.jobs.items()}, world.ledger.seen)


class World:
    def __init__(
        self,
        random: Random,
        scenario: Scenario,
        database: Database,
        trace: Callable[[str], object] | None,
    ) -> None:
        self.random = random
        self.scenario = scenario
        self.database = database
        self.timeline = Timeline()
        self.ledger = Ledger(scenario)
        self.handlers = Handlers(self)
        self.stormy = True
        self.processes: dict[Host, Process] = {}
        self._faults = frozenset(scenario.faults)
        self._audit = Audit(self.ledger, database, self.timeline)
        self._trace = trace
        self._started = 0

    def suffers(self, fault: Fault) -> bool:
        return self.stormy and fault in self._faults

    def uses(self, feature: Feature) -> bool:
        return feature in self.scenario.features

    def run(self) -> None:
        timeline, ledger = self.timeline, self.ledger
        if self._trace:
            self._trace(str(self.scenario))
        old_names = [name for name in KINDS if name != "new"]
        workers = [
            Host(self, f"host-{number}", old_names if number else KINDS, groups)
            for number, groups in enumerate(self.scenario.groups)
        ]
        shop, context = Host(self, "producer"), Host(self, "operator", ["quick"])
        self._storm = Storm(self, [*workers, shop, context])
        operator = Operator(self, context)
        operator.declare_schedules(workers)
        for host in workers:
            self._start(host)
        self._storm.brew()
        people = [timeline.spawn(Life(), each.run) for each in (Producer(self, shop), operator)]

        timeline.run(self.scenario.storm)
        self.stormy = False
        self._storm.clear()
        while not (all(task.dead for task in people) and self._is_done()):
            if timeline.now > self.scenario.storm + PATIENCE:
                left = [job.row for job in ledger.unfinished.values()] or sorted(ledger.undelivered)
                fail(f"Long after the last fault, these are unfinished or undelivered: {left}")
            timeline.spawn(Life(), operator.resume_queues)
            timeline.run(timeline.now + 500 * MS)
        self.database.changed = True
        self._audit.after(Call("nothing", (), None))
        lifecycle.check_counts(ledger, context.app.monitor.counts())

    def restart(self, host: Host) -> None:
        if self._trace:
            self._trace(f"{self.timeline.now / SECOND:10.6f} {self.processes[host].name} is gone")
        self.timeline.after(self.random.randint(50 * MS, SECOND), self._start, host)

    def landed(self, call: Call) -> None:
        """The database has just run this call."""
        self.ledger.seen["store calls"] += 1
        if self.ledger.seen["store calls"] > MOST_CALLS:
            fail(f"Something spins: the last of {MOST_CALLS} store calls was {call}.")
        if self._trace:
            self._trace(f"{self.timeline.now / SECOND:10.6f} {call.method}{call.args}")
            self._trace(f"{'':10} = {call.answer}")
        moves = self._audit.after(call)
        for job, _, entry in moves if self._trace else ():
            self._trace(f"{'':10} {job}: {entry}")
        due = (job for job, _, e in moves if e.state == "pending" and job.row.due_at <= e.at)
        for queue in sorted({job.ticket.queue for job in due}):
            self._storm.hint(queue)

    def _start(self, host: Host) -> None:
        self._started += 1
        self.processes[host] = Process(self, host, f"{host.name}:{self._started}")

    def _is_done(self) -> bool:
        ledger = self.ledger
        return not ledger.unfinished and not (self.uses(Feature.OBSERVERS) and ledger.undelivered)
