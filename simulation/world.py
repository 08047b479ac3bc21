"""What all the parts of a run share: its chance, its time, its database and its ledger."""

from collections.abc import Callable
from random import Random

from simulation.audit import Audit
from simulation.databases import Database
from simulation.ledger import Call, Ledger
from simulation.scenario import Fault, Feature, Scenario
from simulation.timeline import SECOND, Timeline, fail

MOST_CALLS = 50_000
"""Far more store calls than a run needs, unless something spins."""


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
        self.stormy = True
        self.on_due: list[Callable[[str], object]] = []
        """Each is told of a queue in which a store call has made work due."""
        self._faults = frozenset(scenario.faults)
        self.audit = Audit(self.ledger, database, self.timeline)
        self.trace = trace

    def suffers(self, fault: Fault) -> bool:
        return self.stormy and fault in self._faults

    def uses(self, feature: Feature) -> bool:
        """Any of them, if several are given."""
        return bool(feature & self.scenario.features)

    def landed(self, call: Call) -> None:
        """The database has just run this call."""
        self.ledger.seen["store calls"] += 1
        if self.ledger.seen["store calls"] > MOST_CALLS:
            fail(f"Something spins: the last of {MOST_CALLS} store calls was {call}.")
        if self.trace:
            self.trace(f"{self.timeline.now / SECOND:10.6f} {call.method}{call.args}")
            self.trace(f"{'':10} = {call.answer}")
        moves = self.audit.after(call)
        for job, _, entry in moves if self.trace else ():
            self.trace(f"{'':10} {job}: {entry}")
        due = (job for job, _, e in moves if e.state == "pending" and job.row.due_at <= e.at)
        for queue in sorted({job.ticket.queue for job in due}):
            for tell in self.on_due:
                tell(queue)
