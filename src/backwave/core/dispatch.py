"""How the slots of one claim are divided among a group's queues."""

import heapq
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

from backwave.core.groups import Strict, Weighted
from backwave.core.queue_patterns import QueuePatterns


class StrictDispatch:
    is_partial = False

    def __init__(self, policy: Strict) -> None:
        self._queues = policy.queues

    def plan(self, slots: int) -> list[tuple[str, int]]:
        return [(queue, slots) for queue in self._queues]

    def served(self, queue: str, taken: int, quota: int) -> None:
        """The order never changes."""


class WeightedDispatch:
    """Stride scheduling: each job advances its queue, by a smaller step the more the queue weighs.

    The queue that is furthest behind goes next. A queue that is found empty is moved up to the
    others, so that it saves no credit while it is idle. It is moved only once, or its next turn
    would never come.
    """

    is_partial = False

    def __init__(self, weights: Mapping[str, int]) -> None:
        self._unit = 2 * math.lcm(*weights.values())
        self._stride = {queue: self._unit // weight for queue, weight in weights.items()}
        self._position = dict.fromkeys(weights, 0)
        self._dry: set[str] = set()
        self._found_dry: set[str] = set()

    @property
    def is_dry(self) -> bool:
        return len(self._dry) == len(self._stride)

    def replace_queues(self, weights: Mapping[str, int]) -> None:
        """A new queue starts just after the next in line, so new queues cannot starve that one."""
        stayers = [queue for queue in weights if queue in self._stride]
        start = self._front(stayers) + 1 if stayers else 0
        self._stride = {queue: self._unit // weight for queue, weight in weights.items()}
        self._position = {queue: self._position.get(queue, start) for queue in weights}
        self._dry.intersection_update(weights)
        self._found_dry.intersection_update(weights)

    def _front(self, queues: Collection[str]) -> int:
        busy = [queue for queue in queues if queue not in self._dry]
        return (min if busy else max)((self._position[q] for q in busy or queues), default=0)

    def plan(self, slots: int) -> list[tuple[str, int]]:
        """Every queue, with a quota. Slots that one leaves pass to those after it."""
        busy = [queue for queue in self._stride if queue not in self._dry]
        if self._found_dry:
            front = self._front(self._stride)
            for queue in self._found_dry:
                self._position[queue] = max(self._position[queue], front)
            self._found_dry.clear()
        # Ask an empty queue first for its fair share. The busy ones expect to get that share.
        fair = self._divide(slots, self._stride) if self._dry else Counter()
        quotas = {queue: quota for queue, quota in fair.items() if queue in self._dry}
        quotas |= self._divide(slots, busy)
        rest = sorted(self._stride.keys() - quotas.keys(), key=lambda q: (self._position[q], q))
        return [*quotas.items(), *((queue, 1) for queue in rest)]

    def served(self, queue: str, taken: int, quota: int) -> None:
        if queue not in self._stride:  # It was replaced while its claim was under way.
            return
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


class WeightedPatternDispatch(WeightedDispatch):
    def __init__(self, policy: Weighted, patterns: QueuePatterns) -> None:
        super().__init__(policy.weights)
        self._weights = policy.weights
        self._patterns = patterns
        self.replace_queues({})
        self.found([])

    def found(self, existing: Iterable[str]) -> None:
        entries = self._patterns.resolve(existing).items()
        self.replace_queues({q: self._weights[entry] for entry, queues in entries for q in queues})


class StrictPatternDispatch:
    """Each entry is a rank, whose queues take turns.

    Slots that their shares leave over must not pass to a lower rank, because one of them may have
    more jobs. So a plan ends with the first rank that has several queues, and `is_partial` says
    that more ranks follow.
    """

    def __init__(self, policy: Strict, patterns: QueuePatterns) -> None:
        self.is_partial = False
        self._patterns = patterns
        self._ranks = {entry: WeightedDispatch({}) for entry in policy.queues}
        self.found([])

    def found(self, existing: Iterable[str]) -> None:
        self._rank_of: dict[str, WeightedDispatch] = {}
        for entry, queues in self._patterns.resolve(existing).items():
            self._ranks[entry].replace_queues(dict.fromkeys(queues, 1))
            self._rank_of |= dict.fromkeys(queues, self._ranks[entry])

    def plan(self, slots: int) -> list[tuple[str, int]]:
        quotas: list[tuple[str, int]] = []
        for rank in self._ranks.values():
            shares = rank.plan(slots)
            self.is_partial = len(shares) > 1 and not rank.is_dry
            if self.is_partial:
                return quotas + shares
            quotas += [(queue, slots) for queue, _ in shares]
        return quotas

    def served(self, queue: str, taken: int, quota: int) -> None:
        if rank := self._rank_of.get(queue):
            rank.served(queue, taken, quota)


PatternDispatch: TypeAlias = StrictPatternDispatch | WeightedPatternDispatch


def dispatch_for(policy: Strict | Weighted) -> StrictDispatch | WeightedDispatch | PatternDispatch:
    patterns = QueuePatterns(policy.queues)
    is_plain = not any("*" in entry for entry in policy.queues)
    if isinstance(policy, Strict):
        return StrictDispatch(policy) if is_plain else StrictPatternDispatch(policy, patterns)
    return (
        WeightedDispatch(policy.weights) if is_plain else WeightedPatternDispatch(policy, patterns)
    )
