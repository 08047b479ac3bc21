"""One shard's machine. It keeps its own leases and outcomes, and claims only when it is told to."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import cast

from backwave.core import messages as m
from backwave.core.groups import WorkerGroup
from backwave.core.instants import NEVER, SECOND
from backwave.core.machine import MOST_RIDING, Machine
from backwave.core.pumps import RETRY, Pumps
from backwave.core.suspicion import Suspicion

PATIENCE = SECOND // 4
"""How long a claim keeps its slots from the other shards."""

QUICK = SECOND // 50
"""A shard whose claims are over this soon, with all their jobs, may have every slot for a turn."""

LONGEST_GATHERING = SECOND // 10
"""How long free slots wait for more, to make one claim of two."""

OPEN = "open"
"""The task that checks the schema. While it fails or is `unfinished`, the shard only looks after
the jobs that it holds. Any other call that fails has it run."""

LONGEST_PAUSE = 2 * SECOND
"""Between tries to open a shard."""

_DOWN_AFTER = 2 * SECOND


@dataclass(eq=False)
class Demand:
    """One shard's part in one group's slots."""

    machine: "ShardMachine"
    group: int
    used: int = 0
    """Slot time, on a scale that the shards share. Whoever has used least goes first."""
    claimed_at: int = 0
    busy_since: int = 0
    """When the claim was sent since which it has held jobs."""
    started_at: int = 0
    """When that claim returned."""
    ran_for: int = NEVER
    was_quick: bool = False
    is_slow: bool = False
    """Its last claim was late, so a poll of it keeps no slot from the others."""
    insists: bool = False
    """Its last jobs came too late to find a slot, so its next claim keeps them until it ends."""


class ShardMachine(Machine):
    def __init__(
        self,
        name: str,
        groups: Sequence[WorkerGroup],
        maintenance: Sequence[m.MaintenanceSpec],
        *,
        max_batch: int,
        most_riding: int = MOST_RIDING,
        burst: bool = False,
        isolated: Collection[str] = (),
        is_mixed: bool = False,
        slower: int = 1,
        phase: float = 1,
    ) -> None:
        """`slower` spaces its polls. Each task's first pause is cut to the fraction `phase`."""
        super().__init__(
            groups,
            maintenance,
            max_batch=max_batch,
            most_riding=most_riding,
            burst=burst,
            isolated=isolated,
            is_mixed=is_mixed,
        )
        for pumps in self._pumps:
            pumps.poll_interval *= slower
        self.name = name
        self._phase = phase
        self._batches = [min(max_batch, -(-each.concurrency // each.pumps)) for each in groups]
        self._unphased = {spec for spec in maintenance if spec.interval}
        self.demands = [Demand(self, index) for index in range(len(groups))]
        self._opening = next((spec for spec in maintenance if spec.name == OPEN), None)
        self.is_open = None if self._opening else True
        """None until the store has answered, or failed to."""
        self._pause = RETRY
        self.is_idle = False
        """In a burst: it has nothing to do, or is down."""
        self._others: Callable[[], Collection[ShardMachine]] = tuple
        self._lapses_at: dict[m.Claim, int] = {}
        self._failing_since = NEVER
        self._parked: m.Report | None = None
        """It waits a moment for the shard's next claim, to go with that."""
        self._parked_until = NEVER
        self._queued: list[m.MaintenanceSpec] = []
        self._housekeeping: m.MaintenanceSpec | None = None

    def join(self, suspicion: Suspicion, others: Callable[[], Collection["ShardMachine"]]) -> None:
        self._suspicion, self._others = suspicion, others

    @property
    def is_active(self) -> bool:
        """Whether it holds slots, or is after some."""
        if self._lapses_at:
            return True
        for pumps, slots in self._claim_order:
            if slots.running or (self.is_open and pumps.is_eager):
                return True
        return False

    def can_claim(self, group: int, now: int) -> bool:
        unreported = len(self._slots[group].unreported)
        return bool(self.is_open) and self._pumps[group].can_claim(now, unreported)

    def has_backlog(self, group: int) -> bool:
        return self._pumps[group].has_backlog

    def holding(self, group: int) -> int:
        return len(self._slots[group].running)

    def reserving(self, group: int, now: int) -> int:
        total = 0
        for claim, lapses_at in self._lapses_at.items():
            if lapses_at > now and claim.group == group:
                total += claim.request.total
        return total

    def children_taken(self, now: int) -> int:
        claims = (claim for claim, lapses_at in self._lapses_at.items() if lapses_at > now)
        reserved = sum(x.request.total for x in claims if x.takes is not m.Takes.UNISOLATED)
        return len(self._in_children) + reserved

    def next_lapse(self, now: int) -> int:
        soonest = NEVER
        for at in self._lapses_at.values():
            if now < at < soonest:
                soonest = at
        return soonest

    def is_reserved(self, claim: m.Claim, now: int) -> bool:
        return self._lapses_at[claim] > now

    def is_quick(self, group: int, now: int) -> bool:
        demand = self.demands[group]
        if not (demand.was_quick and self._pumps[group].has_backlog):
            return False
        return not self._slots[group].running or now - demand.busy_since < QUICK

    def gathers_until(self, group: int, now: int, share: int) -> int:
        """When jobs take less time than their claim, part of a batch waits for the slots that the
        shard is about to free. Otherwise its claims would stay as small as they once became."""
        demand = self.demands[group]
        wait = min(demand.started_at - demand.busy_since, LONGEST_GATHERING)
        if demand.ran_for >= wait or share >= self._batches[group] or not self.has_backlog(group):
            return now
        if self.holding(group):
            return demand.started_at + wait
        return self.next_lapse(now) if self.reserving(group, now) else now

    def claim(self, group: int, now: int, most: int, children: int | None) -> m.Call | None:
        """One claim of up to `most` jobs, or the listing that must come before it."""
        pumps, slots, demand = self._pumps[group], self._slots[group], self.demands[group]
        is_poll = not pumps.has_backlog
        room = pumps.room(now, pumps.slots_besides(most), len(slots.unreported), children)
        call = self._next_claim(pumps, now, room, self._parked) if room > 0 else None
        if type(call) is m.Claim:
            self._parked, self._parked_until = None, NEVER
            if demand.insists:
                demand.insists, self._lapses_at[call] = False, NEVER
            else:
                self._lapses_at[call] = now if is_poll and demand.is_slow else now + PATIENCE
        return call

    def prompt_pumps(self, now: int) -> Sequence[Pumps]:
        """None of them, if its claims fail or one is late."""
        is_late = self._lapses_at and min(self._lapses_at.values()) <= now
        return () if is_late or self._failing_since != NEVER else self._pumps

    def want(self) -> None:
        self._want_all()
        self.is_idle = False

    def drain(self) -> None:
        super().drain()
        self._release_again(0)

    def _report(self, now: int) -> m.Report | None:
        if self._parked is None:
            report = super()._report(now)
            claims_soon = (x.was_quick and self.has_backlog(x.group) for x in self.demands)
            if not (report and any(claims_soon) and self._may_ride(report)):
                return report
            self._parked, self._parked_until = report, now + QUICK
        if now < self._parked_until and not self.stopping:
            return None
        report, self._parked, self._parked_until = self._parked, None, NEVER
        return report

    def _report_and_claim(self, now: int, report: m.Report | None) -> list[m.Command]:
        for pumps in self._pumps:
            pumps.poll(now)
        return [report] if report else []

    def _next_wake(self, now: int) -> int:
        return min(super()._next_wake(now), self._parked_until)

    def _peers(self, now: int) -> Sequence[Pumps]:
        """A shard that does not answer must not keep the others from their suspects."""
        others = [other.prompt_pumps(now) for other in self._others() if other is not self]
        return [*self._pumps, *itertools.chain.from_iterable(others)]

    def _claimed(self, event: m.ClaimDone, now: int) -> list[m.Command]:
        claim, demand = event.claim, self.demands[event.claim.group]
        del self._lapses_at[claim]
        self._failing_since = NEVER
        demand.is_slow = now - claim.issued > PATIENCE
        if not self.holding(claim.group):
            demand.busy_since, demand.started_at = claim.issued, now
        for lease in event.leases:
            lease.shard = self.name
        return super()._claimed(event, now)

    def _take(self, event: m.Event, now: int) -> list[m.Command]:
        if type(event) is m.Poll:
            self._want_all()
            self._maintenance_at |= {spec: now for spec in self._maintenance_at if spec.polls}
        if type(event) is not m.Ended:
            return super()._take(event, now)
        before = [len(slots.running) for slots in self._slots]
        commands = super()._take(event, now)
        for demand, held in zip(self.demands, before, strict=True):
            left = self.holding(demand.group)
            demand.used += (held - left) * min(now - demand.busy_since, QUICK)
            if held and not left:
                demand.was_quick = now - demand.busy_since < QUICK
                demand.ran_for = now - demand.started_at
        return commands

    def _failed(self, call: m.Call, now: int) -> None:
        super()._failed(call, now)
        if type(call) is m.Claim:
            del self._lapses_at[call]
            self.demands[call.group].is_slow = True
        if type(call) in (m.Claim, m.ListQueues) or call is self._opening:
            self._failing_since = min(self._failing_since, now)
        if call is self._housekeeping:
            self._housekeeping = None
        if (opening := self._opening) is None:
            return
        if call is opening:
            self.is_open, self._maintenance_at[opening] = False, now + self._pause
            longest = min(LONGEST_PAUSE, (opening.interval or 0) // 4)  # Well within a lease.
            self._pause = max(RETRY, min(2 * self._pause, longest))
        elif self.is_open:
            if opening not in self._working:
                self._maintenance_at[opening] = now
        elif type(call) is m.Release and not self.stopping:
            self._pumps[call.group].lost.failed(NEVER)

    def _maintenance_done(self, event: m.MaintenanceDone, now: int) -> None:
        super()._maintenance_done(event, now)
        if (spec := event.spec) in self._unphased:
            self._unphased.remove(spec)
            soon = now + int(self._phase * (spec.interval or 0))
            self._maintenance_at[spec] = min(self._maintenance_at[spec], soon)
        if event.spec is self._housekeeping:
            self._housekeeping = None
        if spec is self._opening and (event.unfinished or not self.is_open):
            self.is_open, self._failing_since, self._pause = not event.unfinished, NEVER, RETRY
            if self.is_open:
                self._want_all()
                self._release_again(now)

    def _release_again(self, now: int) -> None:
        """The releases of lost claims are put off while the shard is down."""
        for pumps in self._pumps:
            pumps.lost.release_again(now)

    def _start_maintenance(self, now: int) -> list[m.Command]:
        """Periodic tasks go one at a time, so that an idle shard needs few connections."""
        self._queued += cast(list[m.MaintenanceSpec], super()._start_maintenance(now))
        started: list[m.Command] = []
        for spec in [*self._queued]:
            is_periodic = spec.interval is not None and not spec.follows_reports
            if (self.is_open or spec is self._opening) and not (is_periodic and self._housekeeping):
                self._queued.remove(spec)
                started.append(spec)
                if is_periodic:
                    self._housekeeping = spec
        return started

    def _is_finished(self, now: int) -> bool:
        if self.stopping:
            return super()._is_finished(now)
        if self._burst:  # Another shard's job may yet give it work.
            is_refused = self.is_open is False and self._failing_since == NEVER
            is_down = is_refused or now - self._failing_since >= _DOWN_AFTER
            self.is_idle = not self.running if is_down else super()._is_finished(now)
        return False
