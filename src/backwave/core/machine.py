"""The worker as a state machine: an event and an instant go in, commands come out.

The real worker, the test harness and the simulator all drive this one machine. Its instants only
measure time that passes, so they come from a monotonic source; store calls carry the app's clock.
"""

from collections.abc import Collection, Sequence

from backwave.core import messages as m
from backwave.core.attempts import HeldLease, Outcome
from backwave.core.batch_limit import BatchLimit
from backwave.core.groups import WorkerGroup
from backwave.core.instants import NEVER, SECOND
from backwave.core.pumps import RETRY, Pumps
from backwave.core.records import Reported, Suspects
from backwave.core.report_pace import ReportPace
from backwave.core.slots import CLEAN_UP, Slots
from backwave.core.states import Cause, JobState
from backwave.core.stop_signal import StopReason
from backwave.core.suspicion import SOLO_HEAD_START, Suspicion

LAST_REPORT = 2 * SECOND
"""How long after the grace a stopping worker still tries to write its outcomes."""

MOST_RIDING = 100
"""The most outcomes that go with a claim, if it would have to wait for them anyway."""

FEW_RIDING = 4
"""The most on a server, where more are sooner written beside the claim."""


class Machine:
    """`isolated` has the wire names that need a child process. `is_mixed` says that some do not."""

    def __init__(
        self,
        groups: Sequence[WorkerGroup],
        maintenance: Sequence[m.MaintenanceSpec],
        *,
        max_batch: int,
        most_riding: int = MOST_RIDING,
        burst: bool = False,
        stop_when_stuck: bool = False,
        isolated: Collection[str] = (),
        is_mixed: bool = False,
    ) -> None:
        self.wake_at = 0
        """When the machine next needs a `Timer`."""
        self.stopping = False
        self.finished = False
        self._pumps = [Pumps(n, group, max_batch, is_mixed) for n, group in enumerate(groups)]
        self._slots = [Slots(index, group) for index, group in enumerate(groups)]
        self._claim_order = list(zip(self._pumps, self._slots, strict=True))
        self._isolated = isolated
        self._children = 0
        self._in_children: set[HeldLease] = set()
        self._pace = ReportPace(groups, isolated)
        self._report_limit = BatchLimit(max_batch)
        self._burst = burst
        self._stop_when_stuck = stop_when_stuck
        self._claims = 0
        self._suspicion = Suspicion()
        self._outcomes: list[Outcome] = []
        self._locked: list[Outcome] = []
        self._locked_at = NEVER
        self._reporting = False
        self._report_failed = False
        self._most_riding = most_riding
        self._report_at = 0
        self._maintenance_at = {spec: NEVER if spec.interval is None else 0 for spec in maintenance}
        self._working: set[m.MaintenanceSpec] = set()
        self._unfinished: set[m.MaintenanceSpec] = set()
        self._claims_end_at = NEVER
        self._awaits_claims = True
        self._releases_end_at = NEVER
        self._give_up_at = NEVER

    @property
    def stuck(self) -> list[HeldLease]:
        return [lease for slots in self._slots for lease in slots.stuck]

    @property
    def has_stuck(self) -> bool:
        return any(slots.stuck for slots in self._slots)

    @property
    def running(self) -> int:
        return sum(len(slots.running) for slots in self._slots)

    @property
    def unreported(self) -> int:
        return sum(len(slots.unreported) for slots in self._slots)

    def step(self, event: m.Event, now: int) -> list[m.Command]:
        if self.finished:
            return []
        commands = self._take(event, now)
        for slots in self._slots:
            if now >= slots.wake_at:
                commands += slots.tick(now)
        if self._stop_when_stuck and (stuck := self.stuck):
            self._stop(now, hurry=False)
            if len(stuck) == self.running:
                self._stop_when_stuck = False
                commands.append(m.Abandon(stuck))
        report = self._report(now)
        commands += self._release(now)
        if self.stopping:
            commands += [report] if report else []
        else:
            commands += self._report_and_claim(now, report)
            commands += self._start_maintenance(now)
        self.finished = self._is_finished(now)
        self.wake_at = self._next_wake(now)
        return commands

    def _take(self, event: m.Event, now: int) -> list[m.Command]:
        match event:
            case m.Ended(outcomes):
                self._ended(outcomes)
                if self._children:
                    self._pace.ended(now, self._outcomes, self._children)
            case m.ClaimDone():
                return self._claimed(event, now)
            case m.ReportDone():
                self._reported(event, now)
            case m.ReleaseDone(release):
                self._pumps[release.group].lost.released(now, release)
                self._want_all()
            case m.QueuesListed(group, queues):
                self._pumps[group].listed(now, queues)
            case m.Hint(queue):
                for pumps in self._pumps:
                    pumps.wanted |= queue is None or pumps.patterns.entry_for(queue) is not None
            case m.Began(lease, timeout, killable):
                self._slots[lease.group].set_deadline(lease, now + timeout, killable)
            case m.Children(count):
                self._children = count
            case m.HeartbeatDone(heartbeat, renewed):
                return self._slots[heartbeat.group].renewed(heartbeat, renewed)
            case m.MaintenanceDone():
                self._maintenance_done(event, now)
            case m.Failed(call):
                self._failed(call, now)
            case m.Stop(hurry):
                self._stop(now, hurry)
        return []

    # Claims

    def _report_and_claim(self, now: int, report: m.Report | None) -> list[m.Command]:
        """A small report goes with the first claim, which saves a round trip and a commit."""
        claims: list[m.Command] = []
        rides = report is not None and self._may_ride(report)
        for pumps, slots in self._claim_order:
            running, unreported = len(slots.running), len(slots.unreported)
            pumps.wanted |= rides and pumps.throttled
            while (room := pumps.room(now, running, unreported, self._free_children())) > 0:
                if (call := self._next_claim(pumps, now, room, report if rides else None)) is None:
                    break
                claims.append(call)
                if rides and type(call) is m.Claim:
                    report, rides = None, False
        return [report, *claims] if report else claims

    def _may_ride(self, report: m.Report) -> bool:
        """Not if it may wait for a lock, or be refused again: either would hold up the claim."""
        most = self._most_riding
        if most and any(pumps.throttled for pumps in self._pumps):
            most = MOST_RIDING  # The claim needs the room that these jobs leave.
        return (
            len(report.outcomes) <= most
            and not self._report_failed
            and not any(outcome.lease.enlisted for outcome in report.outcomes)
        )

    def _next_claim(
        self, pumps: Pumps, now: int, room: int, report: m.Report | None
    ) -> m.Claim | m.ListQueues | None:
        if pumps.has_patterns and (listing := pumps.list_queues(now)):
            return listing
        if (suspects := self._suspects_for(pumps, now)) is None:
            return None
        suspicion = self._suspicion
        if suspects is Suspects.SOLO and now >= suspicion.head_start_ends_at + SOLO_HEAD_START:
            suspicion.head_start_ends_at = now + SOLO_HEAD_START
        self._claims += 1
        return pumps.claim(now, self._claims, room, suspects, report)

    def _peers(self, now: int) -> Sequence[Pumps]:
        """All that claim for this process."""
        return self._pumps

    def _free_children(self) -> int | None:
        if not self._isolated:
            return None
        reserved = sum(pumps.children_reserved for pumps in self._pumps)
        return self._children - len(self._in_children) - reserved

    def _suspects_for(self, pumps: Pumps, now: int) -> Suspects | None:
        """Keep a suspect on its last chance apart from all others. None means "not yet"."""
        peers = self._peers(now)
        in_flight = {c.request.suspects for each in peers for c in each.in_flight.values()}
        if self._suspicion.solo is not None or Suspects.SOLO in in_flight:
            pumps.wants_solo = False
            return None if now < self._suspicion.head_start_ends_at else Suspects.NONE
        if self._suspicion.held:
            pumps.wants_solo = False
            return Suspects.SHARED
        if pumps.wants_solo:
            return Suspects.SOLO if in_flight <= {Suspects.NONE} else None
        if any(other.wants_solo and other.has_room for other in peers):
            return Suspects.NONE
        return Suspects.PROBE

    def _claimed(self, event: m.ClaimDone, now: int) -> list[m.Command]:
        claim, claimed = event.claim, event.claimed
        if claim.report:
            self._reported(m.ReportDone(claim.report, Reported(freed=claimed.freed)), now, claim)
        self._pumps[claim.group].done(now, claim, claimed)
        if self._children:
            self._pace.claimed(now, claim, claimed)
        if claimed.unsettled:
            self._settle_soon(now)
        leases = event.leases
        if claim.request.suspects is Suspects.SOLO:
            self._suspicion.solo = leases[0] if leases else None
            self._want_all()  # Claims made meanwhile passed over the other suspects.
        if not leases:
            return []
        self._slots[claim.group].hold(claim.issued, leases)
        if self._isolated and (isolated := [x for x in leases if x.name in self._isolated]):
            self._in_children.update(isolated)
            # All groups share the children, so the one that was served goes last.
            self._claim_order.sort(key=lambda pair: pair[0] is self._pumps[claim.group])
        self._suspicion.held.update([lease for lease in leases if lease.suspect])
        if self.stopping or leases[0].expires <= now:
            self._ended([Outcome(lease, JobState.PENDING, Cause.RELEASED) for lease in leases])
            return []
        return [m.Start(leases)]

    def _release(self, now: int) -> list[m.Command]:
        if now >= self._claims_end_at:
            self._claims_end_at, self._awaits_claims = NEVER, False
            for pumps in self._pumps:
                for claim in pumps.in_flight.values():  # It may have committed, on a frozen link.
                    pumps.lost.add(claim, now)
        return [pumps.lost.release() for pumps in self._pumps if now >= pumps.lost.wake_at]

    def _want_all(self) -> None:
        for pumps in self._pumps:
            pumps.wanted = True

    # Outcomes

    def _ended(self, outcomes: list[Outcome]) -> None:
        groups, to_report, lost = self._slots, self._outcomes, StopReason.LEASE_LOST
        if self._in_children:
            self._in_children.difference_update(outcome.lease for outcome in outcomes)
        for outcome in outcomes:
            lease = outcome.lease
            slots = groups[lease.group]
            if not slots.end(lease):
                continue
            if lease.stop.reason is lost:
                self._forget(lease)
            else:
                slots.unreported[lease] = None
                to_report.append(outcome)

    def _forget(self, lease: HeldLease) -> None:
        if lease.suspect:
            self._suspicion.held.discard(lease)
            if lease is self._suspicion.solo:
                self._suspicion.solo = None
            self._want_all()

    def _report(self, now: int) -> m.Report | None:
        if now >= self._locked_at:
            self._outcomes += self._locked
            self._locked, self._locked_at = [], NEVER
        if self._reporting or not self._outcomes or now < self._report_at:
            return None
        if now < self._pace.report_at and not self.stopping:
            return None
        self._reporting = True
        self._pace.reporting(now)
        batch = self._outcomes[: self._report_limit.size]
        del self._outcomes[: len(batch)]
        return m.Report(batch)

    def _reported(self, event: m.ReportDone, now: int, by: m.Claim | None = None) -> None:
        self._reporting = self._report_failed = False
        self._report_limit.worked()
        locked = {outcome.lease for outcome in event.locked}
        if locked:
            self._locked += event.locked
            self._locked_at = min(self._locked_at, now + RETRY // 5)
        put_back, pending, groups = False, JobState.PENDING, self._slots
        for outcome in event.report.outcomes:
            lease = outcome.lease
            if lease not in locked:
                del groups[lease.group].unreported[lease]
                put_back = put_back or outcome.state is pending
                if lease.suspect:
                    self._forget(lease)
        for pumps in self._pumps:
            pumps.wanted |= put_back or event.reported.freed or self._burst
            pumps.reported(by)
        if event.reported.unsettled:
            self._settle_soon(now)
        self._follow_up(now)

    # Maintenance

    def _settle_soon(self, now: int) -> None:
        for spec in self._maintenance_at:
            if spec.interval is None:
                self._maintenance_at[spec] = now

    def _follow_up(self, now: int) -> None:
        for spec in self._maintenance_at:
            if spec.follows_reports:
                self._maintenance_at[spec] = now

    def _start_maintenance(self, now: int) -> list[m.Command]:
        due = [c for c, at in self._maintenance_at.items() if at <= now and c not in self._working]
        for spec in due:
            self._maintenance_at[spec] = NEVER
            self._working.add(spec)
        return list(due)

    def _maintenance_done(self, event: m.MaintenanceDone, now: int) -> None:
        spec = event.spec
        self._working.discard(spec)
        (self._unfinished.add if event.unfinished else self._unfinished.discard)(spec)
        waits = [wait for wait in (spec.interval, event.wait) if wait is not None]
        self._maintenance_at[spec] = min(
            [self._maintenance_at[spec], *(now + wait for wait in waits)]
        )
        if event.made_work:
            self._want_all()
            self._follow_up(now)

    def _failed(self, call: m.Call, now: int) -> None:
        match call:
            case m.Claim():
                self._pumps[call.group].failed(now, call)
                if call.report:
                    self._failed(call.report, now)
            case m.Release(group):
                self._pumps[group].lost.failed(self._pumps[group].retry_at(now))
            case m.ListQueues(group):
                self._pumps[group].listing_failed(now)
            case m.Report(outcomes):
                self._reporting, self._report_failed = False, True
                self._report_limit.failed(len(outcomes))
                self._outcomes += outcomes  # At the back, in case one of them is the cause.
                self._report_at = now + RETRY
            case m.Heartbeat():
                self._slots[call.group].heartbeat_failed(now)
            case m.MaintenanceSpec():
                self._working.discard(call)
                self._unfinished.add(call)
                self._maintenance_at[call] = now + RETRY

    # Stopping

    def drain(self) -> None:
        """Claim no more, and finish when the handlers have, however long that takes."""
        self.stopping = True

    def _stop(self, now: int, hurry: bool) -> None:
        if self._give_up_at != NEVER and not hurry:
            return
        self.stopping = True
        for slots in self._slots:
            slots.stop(now if hurry else now + slots.grace)
        for pumps in self._pumps:
            pumps.lost.release_again(now)
        grace = 0 if hurry else max(slots.grace for slots in self._slots)
        self._claims_end_at = min(self._claims_end_at, now + max(grace, CLEAN_UP))
        self._give_up_at = min(self._give_up_at, now + grace + CLEAN_UP + LAST_REPORT)

    def _is_finished(self, now: int) -> bool:
        if now >= self._give_up_at:
            return True
        if not (self.stopping or self._burst) or self.running or self.unreported:
            return False
        if self.stopping:
            if self._awaits_claims and any(pumps.in_flight for pumps in self._pumps):
                return False
            self._releases_end_at = min(self._releases_end_at, now + LAST_REPORT)
            return now >= self._releases_end_at or not any(p.lost.unreleased for p in self._pumps)
        return all(pumps.idle for pumps in self._pumps) and not any(
            spec.holds_burst for spec in self._working | self._unfinished
        )

    def _next_wake(self, now: int) -> int:
        instants = [slots.wake_at for slots in self._slots]
        instants += (self._locked_at, self._give_up_at)
        instants += (pumps.lost.wake_at for pumps in self._pumps)
        instants += (
            at
            for at in (
                self._report_at,
                self._pace.report_at,
                self._claims_end_at,
                self._releases_end_at,
                self._suspicion.head_start_ends_at,
            )
            if at > now
        )
        if not self.stopping:
            instants += (pumps.wake_at(now) for pumps in self._pumps)
            instants += (
                at for spec, at in self._maintenance_at.items() if spec not in self._working
            )
        return min(instants)
