"""What must hold inside one worker process: its slots, its suspects, and how soon it reacts."""

from collections.abc import Collection, Sequence

from backwave import WorkerGroup
from backwave.core.records import Lease
from simulation.ledger import Attempt, Job, Ledger
from simulation.scenario import KINDS, Fault
from simulation.timeline import MS, SECOND, START, Timeline, fail

_SLACK = 400 * MS
"""A few undisturbed store calls."""


class Watch:
    def __init__(
        self,
        name: str,
        groups: Sequence[WorkerGroup],
        wire_names: Collection[str],
        ledger: Ledger,
        timeline: Timeline,
    ) -> None:
        self._name = name
        self._groups = groups
        self._wire_names = wire_names
        self._ledger = ledger
        self._timeline = timeline
        self._undisturbed = ledger.scenario.keeps_leases
        self._running: dict[Lease, Attempt] = {}
        self._last_start = [timeline.now] * len(groups)
        self._free_since = [timeline.now] * len(groups)

    def started(self, lease: Lease) -> None:
        attempt, group = self._ledger.attempts[lease.id, lease.attempt], self._groups[lease.group]
        if attempt.began_at is not None:
            fail(f"Attempt {lease.attempt} at job {lease.id} was started twice.")
        if self._is_full(lease.group):
            fail(f"{self._name} runs more jobs than the {group.concurrency} slots of {group.name}.")
        if lease.queue not in group.policy.queues:
            fail(f"{group.name} of {self._name} runs a job of queue {lease.queue}.")
        for other, beside in self._running.items() if attempt.suspect else ():
            if beside.suspect and (beside.last_chance or attempt.last_chance):
                fail(
                    f"Jobs {lease.id} and {other.id} share {self._name}, though the last lease of "
                    "each expired, and one has a single attempt left."
                )
        self._running[lease] = attempt
        self._last_start[lease.group] = self._timeline.now

    def ended(self, lease: Lease) -> None:
        now = self._timeline.now
        if self._is_full(lease.group):
            self._free_since[lease.group] = now
        attempt = self._running.pop(lease)
        if lease.stop.reason or lease.completing or not self._undisturbed:
            return
        asked_at = self._ledger.jobs[lease.id].cancel_asked_at
        poll_interval = self._groups[lease.group].poll_interval * SECOND
        if asked_at is not None and now > asked_at + poll_interval + _SLACK:
            fail(f"Job {lease.id} was not told of its cancellation within a poll interval.")
        if (timeout := KINDS[lease.name].timeout) and now > attempt.began_at + timeout + _SLACK:
            fail(f"Job {lease.id} was not told of its timeout.")

    def check_busy(self) -> None:
        """No slot stays free beside a due job for longer than a hint takes, or else a poll."""
        for index, group in enumerate(self._groups) if self._undisturbed else ():
            idle_since = max(self._free_since[index], self._last_start[index])
            for job in () if self._is_full(index) else self._ledger.unfinished.values():
                if self._may_take(group, job):
                    pending_at, due_at = job.history[-1].at, job.row.due_at
                    if job.latest is not job.ticket:
                        pending_at = max(pending_at, job.enqueued_at)
                    hinted = job.latest is job.ticket and (
                        due_at <= pending_at and Fault.BAD_HINTS not in self._ledger.scenario.faults
                    )
                    waited = self._timeline.now - max(idle_since, max(pending_at, due_at) - START)
                    if waited > _SLACK + (0 if hinted else group.poll_interval * SECOND):
                        fail(
                            f"{group.name} of {self._name} has idled beside {job} for {waited} µs."
                        )

    def _may_take(self, group: WorkerGroup, job: Job) -> bool:
        ticket = job.ticket
        return (
            job.row.state == "pending"
            and ticket.queue in group.policy.queues
            and ticket.name in self._wire_names
            and not (ticket.order_key or job.cost or job.has_expired(START + self._timeline.now))
            and self._ledger.rules[ticket.queue].keys() <= {"fair"}
        )

    def _is_full(self, index: int) -> bool:
        running = sum(lease.group == index for lease in self._running)
        return running >= self._groups[index].concurrency
