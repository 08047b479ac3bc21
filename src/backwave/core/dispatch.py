"""How the slots of one claim are divided among a group's queues."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable

from backwave.core.groups import Strict, Weighted


class StrictDispatch:
    def __init__(self, policy: Strict) -> None:
        self._queues = policy.queues

    def plan(self, slots: int) -> list[tuple[str, int]]:
        return [(queue, slots) for queue in self._queues]

    def served(self, queue: str, taken: int, quota: int) -> None:
        """The order never changes."""


class WeightedDispatch:
    """Stride scheduling: each job moves its queue along a line, by less the more it weighs.

    The queue furthest behind goes next. One that is found dry is brought up to the others, so that
    it banks no credit while it is idle. Then it stays put, or its next turn would never come.
    """

    def __init__(self, policy: Weighted) -> None:
        unit = math.lcm(*policy.weights.values())
        self._stride = {queue: unit // weight for queue, weight in policy.weights.items()}
        self._position = dict.fromkeys(policy.weights, 0)
        self._dry: set[str] = set()
        self._found_dry: set[str] = set()

    def plan(self, slots: int) -> list[tuple[str, int]]:
        """Every queue, with a quota. Slots that one leaves pass to those after it."""
        busy = [queue for queue in self._stride if queue not in self._dry]
        front = (min if busy else max)(self._position[queue] for queue in busy or self._stride)
        for queue in self._found_dry:
            self._position[queue] = max(self._position[queue], front)
        self._found_dry.clear()
        # A dry queue is asked first for its fair share, and the busy ones count on getting it.
        fair = self._divide(slots, self._stride) if self._dry else Counter()
        quotas = {queue: quota for queue, quota in fair.items() if queue in self._dry}
        quotas |= self._divide(slots, busy)
        rest = sorted(self._stride.keys() - quotas.keys(), key=lambda q: (self._position[q], q))
        return [*quotas.items(), *((queue, 1) for queue in rest)]

    def served(self, queue: str, taken: int, quota: int) -> None:
        self._position[queue] += taken * self._stride[queue]
        if taken < quota:
            self._dry.add(queue)
            self._found_dry.add(queue)
        else:
            self._dry.discard(queue)

    def _divide(self, slots: int, queues: Iterable[str]) -> Counter[str]:
        line = sorted((self._position[queue] + self._stride[queue], queue) for queue in queues)
        if len(line) < 2:
            return Counter({queue: slots for _, queue in line})
        quotas: Counter[str] = Counter()
        for _ in range(slots):
            position, queue = line[0]
            quotas[queue] += 1
            heapq.heapreplace(line, (position + self._stride[queue], queue))
        return quotas


def dispatch_for(policy: Strict | Weighted) -> StrictDispatch | WeightedDispatch:
    return StrictDispatch(policy) if isinstance(policy, Strict) else WeightedDispatch(policy)
