"""Dividing a group's free slots among the shards that want them."""

from collections.abc import Callable, Collection, Iterator, Sequence

from backwave.core import messages as m
from backwave.core.groups import WorkerGroup
from backwave.core.instants import SECOND
from backwave.core.sharded.shard import QUICK, Demand, ShardMachine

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
        """A share is kept for each shard that is `opening`, or whose claim is about to return."""
        group = self.index
        ready = [machine.demands[group] for machine in active if machine.can_claim(group, now)]
        while ready and (free := self.free(active, now)) > 0:
            claiming = [each.demands[group] for each in active if each.reserving(group, now)]
            rivals = [*dict.fromkeys([*ready, *claiming, *(x.demands[group] for x in opening)])]
            rivals.sort(key=lambda each: (max(each.used, self._least_used), each.claimed_at))
            held = [x.machine.holding(group) + x.machine.reserving(group, now) for x in rivals]
            shares = dict(zip(rivals, level(held, free), strict=True))
            quick = [each for each in rivals if self._is_quick(each, now)]
            if len(quick) > 1:
                pooled = sum(shares.pop(each) for each in quick)
                if sum(x in claiming for x in quick) < self._pumps and not self._waits(quick, now):
                    shares[next((each for each in quick if each in ready), quick[0])] = pooled
            takers = [each for each in rivals if shares.get(each) and each in ready]
            if not takers:
                return
            demand, machine = takers[0], takers[0].machine
            most = shares[demand]
            if not machine.has_backlog(group):
                most = min(most, 1 if demand.is_slow else self._poll_size)
            children = free_children(now)
            share_of_children = children and -(-children // len(takers))
            if call := machine.claim(group, now, most, share_of_children):
                demand.used, demand.claimed_at = max(demand.used, self._least_used), now
                self._least_used = max(self._least_used, demand.used - self.concurrency * QUICK)
                yield m.OnShard(machine.name, call)
            if not (call and machine.can_claim(group, now)):
                ready.remove(demand)

    def _waits(self, quick: list[Demand], now: int) -> bool:
        for each in quick:
            ends_by = each.started_at + _MOMENT
            if each.ran_for < _MOMENT and now < ends_by and each.machine.holding(self.index):
                self.wake_at = ends_by
                return True
        return False

    def _is_quick(self, demand: Demand, now: int) -> bool:
        machine = demand.machine
        return machine.has_backlog(self.index) and machine.is_quick(self.index, now)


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
