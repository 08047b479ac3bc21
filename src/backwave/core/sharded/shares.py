"""Dividing a group's free slots among the shards that want them."""

from collections.abc import Callable, Collection, Iterator, Sequence

from backwave.core import messages as m
from backwave.core.groups import WorkerGroup
from backwave.core.instants import SECOND
from backwave.core.sharded.shard import QUICK, Demand, ShardMachine

_ROUND = SECOND // 10
"""In this time each quick shard has a turn. Claims in a row find the same caches warm."""

_MOMENT = SECOND // 500
"""Slots whose jobs are expected to end this soon are waited for, to make one claim of two."""


class Shares:
    """Slots go to whoever holds fewest. Shards whose jobs are over at once pool theirs instead, and
    take turns with them all, since a claim of a few jobs costs nearly as much as one of many."""

    def __init__(self, index: int, group: WorkerGroup, shards: int) -> None:
        self.concurrency = group.concurrency
        self.index = index
        self._pumps = group.pumps
        self._poll_size = max(1, group.concurrency // shards)
        self.wake_at = 0
        self._turn: Demand | None = None
        self._turn_ends_at = 0
        self._least_used = 0
        """No shard counts as having used less, so an idle one saves up only a little."""

    def free(self, active: Collection[ShardMachine], now: int) -> int:
        free, group = self.concurrency, self.index
        for machine in active:
            free -= machine.holding(group) + machine.reserving(group, now)
        return free

    def claims(
        self,
        active: Collection[ShardMachine],
        opening: Collection[ShardMachine],
        now: int,
        free_children: Callable[[int], int | None],
    ) -> Iterator[m.OnShard]:
        group, passed = self.index, list[Demand]()
        while (free := self.free(active, now)) > 0:
            ready = [x.demands[group] for x in active if x.can_claim(group, now)]
            if passed:
                ready = [each for each in ready if each not in passed]
            claiming = [x.demands[group] for x in active if x.reserving(group, now)]
            waiting = [*claiming, *(x.demands[group] for x in opening)]
            if not (ready and (shares := self._divide(free, ready, waiting, now))):
                return
            demand, most = shares[0]
            machine = demand.machine
            if not machine.has_backlog(group):
                most = min(most, 1 if demand.is_slow else self._poll_size)
            children = free_children(now)
            if call := machine.claim(group, now, most, children and -(-children // len(shares))):
                demand.used, demand.claimed_at = max(demand.used, self._least_used), now
                self._least_used = max(self._least_used, demand.used - self.concurrency * QUICK)
                yield m.OnShard(machine.name, call)
            else:
                passed.append(demand)

    def _divide(
        self, free: int, ready: list[Demand], waiting: list[Demand], now: int
    ) -> list[tuple[Demand, int]]:
        """The shares of those that are `ready`, in order. A share is kept for the `waiting` too."""
        group, rivals = self.index, [*dict.fromkeys(ready + waiting)]
        quick = [each for each in rivals if each.machine.is_quick(group, now)]
        if len(quick) == len(rivals):
            shares, pooled = {}, free
        else:
            rivals.sort(key=self._rank)
            held = [x.machine.holding(group) + x.machine.reserving(group, now) for x in rivals]
            shares = dict(zip(rivals, level(held, free), strict=True))
            pooled = sum(shares.pop(each) for each in quick)
            if len(rivals) > 1:
                shares = {x: n for x, n in shares.items() if n and not self._gathers(x, n, now)}
        if len(quick) == 1:
            shares[quick[0]] = pooled
        elif pooled and (turn := self._whose_turn(quick, ready, now)):
            shares[turn] = pooled
        return [(each, shares[each]) for each in rivals if shares.get(each) and each in ready]

    def _whose_turn(self, quick: list[Demand], ready: list[Demand], now: int) -> Demand | None:
        """None while the slots had better gather."""
        in_flight = sum(bool(each.machine.reserving(self.index, now)) for each in quick)
        if in_flight >= self._pumps or self._waits(quick, now):
            return None
        if now >= self._turn_ends_at or self._turn not in quick or self._turn not in ready:
            self._turn = min((x for x in quick if x in ready), key=self._rank, default=None)
            self._turn_ends_at = now + _ROUND // len(quick)
        return self._turn

    def _rank(self, demand: Demand) -> tuple[int, int]:
        return max(demand.used, self._least_used), demand.claimed_at

    def _waits(self, quick: list[Demand], now: int) -> bool:
        for each in quick:
            ends_by = each.started_at + _MOMENT
            if each.ran_for < _MOMENT and now < ends_by and each.machine.holding(self.index):
                self._wake_by(ends_by, now)
                return True
        return False

    def _gathers(self, demand: Demand, share: int, now: int) -> bool:
        if (until := demand.machine.gathers_until(self.index, now, share)) > now:
            self._wake_by(until, now)
        return until > now

    def _wake_by(self, at: int, now: int) -> None:
        self.wake_at = min(self.wake_at, at) if self.wake_at > now else at


def level(held: Sequence[int], free: int) -> list[int]:
    """What each gets of `free`, so that the smallest holdings rise evenly. Ties go to the first."""
    total = count = 0
    for amount in sorted(held):
        if amount * count - total > free:
            break
        total, count = total + amount, count + 1
    height, left = divmod(total + free, count)
    shares = []
    for amount in held:
        extra = int(left > 0 and amount <= height)
        left -= extra
        shares.append(max(0, height - amount) + extra)
    return shares
