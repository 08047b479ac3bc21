"""The machines of a worker's shards, driven as one. A store's calls and answers name their shard.

A claim that is slow to return loses its slots to the other shards. If it then brings jobs, those
wait here for a slot, and are put back if none comes soon.
"""

from collections.abc import Collection, Sequence

from backwave.core import messages as m
from backwave.core.attempts import HeldLease, Outcome
from backwave.core.groups import WorkerGroup
from backwave.core.instants import NEVER, SECOND
from backwave.core.sharded.shard import ShardMachine
from backwave.core.sharded.shares import Shares
from backwave.core.states import Cause, JobState
from backwave.core.suspicion import Suspicion

LONGEST_WAIT = SECOND
"""For a slot, of a job whose claim came late."""

OPENING = SECOND // 2
"""How long the first shard that opens leaves the others their share."""

_TIMER = m.Timer()


class ShardedMachine:
    def __init__(
        self,
        machines: Sequence[ShardMachine],
        groups: Sequence[WorkerGroup],
        *,
        burst: bool = False,
        stop_when_stuck: bool = False,
        isolated: Collection[str] = (),
    ) -> None:
        self.wake_at = 0
        self.stopping = False
        self.finished = False
        self._machines = {machine.name: machine for machine in machines}
        self._shares = [Shares(index, group, len(machines)) for index, group in enumerate(groups)]
        self._burst = burst
        self._stop_when_stuck = stop_when_stuck
        self._isolated = isolated
        self._children = 0
        self._suspicion = Suspicion()
        self._active: dict[ShardMachine, None] = {}
        self._opening_ends_at = NEVER
        self._waiting: dict[HeldLease, int] = {}
        """With the instant at which each is put back."""
        self._timer_at = 0
        self._has_worked = False
        """In a burst: since every shard was last asked."""
        self._is_ending = False
        self._commands: list[m.Command] = []
        for machine in machines:
            machine.join(self._suspicion, self._active.keys)

    @property
    def has_stuck(self) -> bool:
        return any(machine.has_stuck for machine in self._machines.values())

    @property
    def running(self) -> int:
        return sum(machine.running for machine in self._active)

    @property
    def unreported(self) -> int:
        return sum(machine.unreported for machine in self._machines.values())

    def is_open(self, shard: str) -> bool:
        return bool(self._machines[shard].is_open)

    def drain(self) -> None:
        self.stopping = self._is_ending = True
        self._timer_at = 0
        for machine in self._machines.values():
            machine.drain()
            machine.wake_at = 0

    def step(self, event: m.Event, now: int) -> list[m.Command]:
        if self.finished:
            return []
        self._commands = []
        suspects = len(self._suspicion.held)
        self._take(event, now)
        if now >= self._timer_at:
            self._timer_at = NEVER
            for machine in self._machines.values():
                if machine.wake_at <= now:
                    self._step(machine, _TIMER, now)
                elif not machine.finished:
                    self._timer_at = min(self._timer_at, machine.wake_at)
        if len(self._suspicion.held) < suspects:
            self._want_all()  # Claims have passed over other suspects meanwhile.
        if self._stop_when_stuck:
            self._check_stuck(now)
        if self._waiting:
            self._start_waiting(now)
        if self._burst and not self._is_ending:
            self._check_burst(now)
        if self._is_ending:
            self.finished = all(machine.finished for machine in self._machines.values())
        else:
            self._claim(now)
        self.wake_at = self._next_wake(now)
        return self._commands

    def _take(self, event: m.Event, now: int) -> None:
        match event:
            case m.OnShard(shard, m.ClaimDone() as done):
                self._claimed(self._machines[shard], done, now)
            case m.OnShard(shard, answer):
                machine = self._machines[shard]
                self._step(machine, answer, now)  # type: ignore[arg-type]
                if type(answer) is m.MaintenanceDone:
                    self._has_worked |= answer.made_work
                    if machine.is_open and self._opening_ends_at == NEVER:
                        self._opening_ends_at = now + OPENING
            case m.Ended(outcomes):
                self._ended(outcomes, now)
            case m.Began(lease):
                self._step(self._machines[lease.shard or ""], event, now)
            case m.Children(count):
                self._children = count
            case m.Stop():
                self.stopping = True
                self._stop(event, now)

    def _step(self, machine: ShardMachine, event: m.Event, now: int, is_late: bool = False) -> None:
        for command in machine.step(event, now):
            match command:
                case m.Start(leases) if is_late:
                    self._waiting.update(dict.fromkeys(leases, now + LONGEST_WAIT))
                case m.Interrupt(leases) | m.Abandon(leases) if self._waiting:
                    begun = [lease for lease in leases if lease not in self._waiting]
                    self._commands.append(type(command)(begun))
                case m.Start() | m.Interrupt() | m.Abandon() | m.Stuck():
                    self._commands.append(command)
                case _:
                    self._commands.append(m.OnShard(machine.name, command))  # type: ignore[arg-type]
        if machine.is_active:
            self._active[machine] = None
        else:
            self._active.pop(machine, None)
        if not machine.finished:
            self._timer_at = min(self._timer_at, machine.wake_at)

    def _ended(self, outcomes: list[Outcome], now: int) -> None:
        self._has_worked = True
        by_shard: dict[str | None, list[Outcome]] = {}
        for outcome in outcomes:
            by_shard.setdefault(outcome.lease.shard, []).append(outcome)
        for shard, own in by_shard.items():
            self._step(self._machines[shard or ""], m.Ended(own), now)

    # Claims

    def _claim(self, now: int) -> None:
        opening = []
        if now < self._opening_ends_at:
            opening = [machine for machine in self._machines.values() if machine.is_open is None]
        for shares in self._shares:
            self._commands += shares.claims(self._active, opening, now, self._free_children)
        if self._isolated:  # All groups share the children.
            self._shares.append(self._shares.pop(0))

    def _free_children(self, now: int) -> int | None:
        if not self._isolated:
            return None
        return max(0, self._children - sum(each.children_taken(now) for each in self._active))

    def _claimed(self, machine: ShardMachine, done: m.ClaimDone, now: int) -> None:
        if machine.finished:
            return
        suspicion, asked = self._suspicion, done.claim.request.suspects
        is_late = not machine.is_reserved(done.claim, now)
        solo, others = suspicion.solo, bool(suspicion.held)
        self._step(machine, done, now, is_late)
        if asked == "solo":
            suspicion.solo = solo or suspicion.solo
            self._want_all()
        if is_late and (solo or (asked == "solo" and others)):
            # The other shards have not waited for this claim, and have suspects of their own.
            self._put_back([x for x in done.leases if x.suspect and x in self._waiting], now)

    def _start_waiting(self, now: int) -> None:
        waiting, started, overdue = self._waiting, [], []
        free = {shares.index: shares.free(self._active, now) for shares in self._shares}
        children = self._children - sum(each.children_taken(now) for each in self._active)
        for lease in waiting:
            free[lease.group] += 1
            children += lease.name in self._isolated
        for lease, until in waiting.items():
            needs_child = lease.name in self._isolated
            if self._is_ending or lease.stop.reason is not None:
                overdue.append(lease)
            elif free[lease.group] > 0 and (children > 0 or not needs_child):
                free[lease.group] -= 1
                children -= needs_child
                started.append(lease)
            elif until <= now:
                self._machines[lease.shard or ""].demands[lease.group].insists = True
                overdue.append(lease)
        for lease in started:
            del waiting[lease]
        if started:
            self._commands.append(m.Start(started))
        self._put_back(overdue, now)

    def _put_back(self, leases: list[HeldLease], now: int) -> None:
        for lease in leases:
            del self._waiting[lease]
        if leases:
            self._ended([Outcome(lease, JobState.PENDING, Cause.RELEASED) for lease in leases], now)

    def _want_all(self) -> None:
        for machine in self._machines.values():
            if machine.is_open:
                machine.want()
                self._active[machine] = None

    # Stopping

    def _stop(self, stop: m.Stop, now: int) -> None:
        self._is_ending = True
        for machine in self._machines.values():
            self._step(machine, stop, now)

    def _check_stuck(self, now: int) -> None:
        if stuck := [lease for machine in self._active for lease in machine.stuck]:
            self.stopping = True
            self._stop(m.Stop(), now)
            if len(stuck) == self.running:
                self._stop_when_stuck = False
                self._commands.append(m.Abandon(stuck))

    def _check_burst(self, now: int) -> None:
        if all(machine.is_idle for machine in self._machines.values()):
            if self._has_worked:  # A job may have enqueued one on another shard.
                self._has_worked = False
                self._want_all()
            else:
                self._stop(m.Stop(), now)

    def _next_wake(self, now: int) -> int:
        soon = [self._opening_ends_at, self._suspicion.head_start_ends_at, *self._waiting.values()]
        soon += [shares.wake_at for shares in self._shares]
        soon += [machine.next_lapse(now) for machine in self._active]
        return min([self._timer_at, *[at for at in soon if at > now]])
