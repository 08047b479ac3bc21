"""The leases that one worker group holds in its slots, and their timers."""

from backwave.core.attempts import HeldLease
from backwave.core.groups import WorkerGroup
from backwave.core.instants import NEVER, SECOND, span
from backwave.core.messages import Abandon, Command, Heartbeat, Interrupt, Stuck
from backwave.core.pumps import RETRY
from backwave.core.records import Renewed
from backwave.core.stop_signal import StopReason

CLEAN_UP = SECOND // 2
"""How long a handler that is interrupted at shutdown gets to run its `finally` blocks."""


class Slots:
    """Leases are kept in dicts, not sets, so that the order of commands replays."""

    def __init__(self, index: int, group: WorkerGroup) -> None:
        self.running: dict[HeldLease, None] = {}
        self.unreported: dict[HeldLease, None] = {}
        self.stuck: dict[HeldLease, None] = {}
        self.grace = span(group.grace, "grace")
        self._index = index
        self._lease = span(group.lease, "lease")
        self._heartbeat_interval = max(
            1, min(self._lease // 6, span(group.poll_interval, "poll_interval"))
        )
        self._heartbeat_at = NEVER
        self._in_heartbeat: list[HeldLease] = []
        """What was held when the heartbeat that is under way was sent."""
        self._deadlines: dict[HeldLease, int] = {}
        self._overdue: dict[HeldLease, None] = {}
        self._killable: set[HeldLease] = set()
        self._deadline_at = NEVER
        self._interrupt_at = NEVER
        self._abandon_at = NEVER

    @property
    def wake_at(self) -> int:
        return min(self._heartbeat_at, self._deadline_at, self._interrupt_at, self._abandon_at)

    def hold(self, issued: int, leases: list[HeldLease]) -> None:
        index, expires, running = self._index, issued + self._lease, self.running
        for lease in leases:
            lease.group = index
            lease.expires = expires
            running[lease] = None
        self._heartbeat_at = min(self._heartbeat_at, issued + self._heartbeat_interval)

    def set_deadline(self, lease: HeldLease, at: int, killable: bool) -> None:
        if lease in self.running:
            if killable:
                self._killable.add(lease)
            self._deadlines[lease] = at
            self._deadline_at = min(self._deadline_at, at)

    def end(self, lease: HeldLease) -> bool:
        """Free the slot. False if it was freed before, when the handler was abandoned."""
        if self.running.pop(lease, True):
            return False
        if self._deadlines or self.stuck:
            self._deadlines.pop(lease, None)
            self._overdue.pop(lease, None)
            self._killable.discard(lease)
            self.stuck.pop(lease, None)
        return True

    def stop(self, at: int) -> None:
        self._interrupt_at = min(self._interrupt_at, at)

    def renewed(self, heartbeat: Heartbeat, answer: Renewed) -> list[Command]:
        held, self._in_heartbeat = self._in_heartbeat, []
        renewed, stale = set(answer.renewed), set(answer.stale)
        for lease in heartbeat.leases:
            if lease.id in renewed:
                lease.expires = heartbeat.issued + self._lease
                lease.progress_sent = heartbeat.progress.get(lease.id, lease.progress_sent)
        commands = self._interrupt(
            [x for x in heartbeat.leases if x.id in stale], StopReason.LEASE_LOST
        )
        if cancelled := set(answer.cancelled):
            # A lease that came since may be an operator's retry of the job that was cancelled.
            commands += self._interrupt(
                [x for x in held if x.id in cancelled], StopReason.CANCELLED
            )
        return commands

    def heartbeat_failed(self, now: int) -> None:
        self._in_heartbeat = []
        self._heartbeat_at = min(self._heartbeat_at, now + RETRY)

    def tick(self, now: int) -> list[Command]:
        commands: list[Command] = []
        if now >= self._deadline_at:
            commands += self._time_out(now)
        if now >= self._heartbeat_at:
            commands += self._heartbeat(now)
        if now >= self._interrupt_at:
            self._interrupt_at, self._abandon_at = NEVER, min(self._abandon_at, now + CLEAN_UP)
            commands += self._interrupt(list(self.running), StopReason.SHUTDOWN)
        if now >= self._abandon_at:
            self._abandon_at = NEVER
            commands.append(Abandon(list(self.running)))
        return commands

    def _time_out(self, now: int) -> list[Command]:
        late, stuck = [], []
        for lease, at in list(self._deadlines.items()):
            if at > now:
                continue
            if lease in self._killable:
                del self._deadlines[lease]
                self._killable.remove(lease)
                late.append(lease)
            elif lease in self._overdue:
                del self._deadlines[lease], self._overdue[lease]
                self.stuck[lease] = None
                stuck.append(lease)
            else:
                self._overdue[lease] = None
                self._deadlines[lease] = now + max(self.grace, CLEAN_UP)
                late.append(lease)
        self._deadline_at = min(self._deadlines.values(), default=NEVER)
        return [*self._interrupt(late, StopReason.TIMEOUT), *([Stuck(stuck)] if stuck else [])]

    def _heartbeat(self, now: int) -> list[Command]:
        held = [
            x
            for x in (*self.running, *self.unreported)
            if x.stop.reason is not StopReason.LEASE_LOST
        ]
        self._heartbeat_at = now + self._heartbeat_interval if held else NEVER
        # The store has not answered for a whole lease, so another worker may have the job.
        commands = self._interrupt([x for x in held if x.expires <= now], StopReason.LEASE_LOST)
        if held and not self._in_heartbeat:
            self._in_heartbeat = held
            renew_before = now + self._lease * 3 // 4
            # Only the newest attempt at a job counts.
            due = {
                lease.id: lease
                for lease in sorted(held, key=lambda lease: lease.attempt)
                if lease.stop.reason is not StopReason.LEASE_LOST
                and (lease.expires <= renew_before or lease.progress != lease.progress_sent)
            }
            progress = {x.id: x.progress for x in due.values() if x.progress is not None}
            commands.append(Heartbeat(self._index, list(due.values()), progress, self._lease, now))
        return commands

    def _interrupt(self, leases: list[HeldLease], reason: StopReason) -> list[Command]:
        interrupted = []
        for lease in leases:
            if lease not in self.running:
                continue
            if lease.completing and reason in (StopReason.LEASE_LOST, StopReason.CANCELLED):
                continue  # Its row is locked or gone because it has succeeded.
            if lease.stop.send(reason):
                interrupted.append(lease)
        return [Interrupt(interrupted)] if interrupted else []
