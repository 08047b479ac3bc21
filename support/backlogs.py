"""Queues in which a claim's cost must not follow their size. Tests count it, benchmarks time it."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from backwave import JobState, Store
from backwave.core.enqueues import JobGroup, Options, Origin
from backwave.core.instants import DAY, SECOND
from backwave.core.records import Claimed, Claimer, ClaimRequest, Lease, QueueQuota, Suspects
from backwave.store.rows import Batch, OutcomeGroup, QueueChanges

CLAIM = 10
"""How many jobs a measured claim takes."""

_BATCH = 1_000
# A long name makes index entries wide, so that stepping over a few thousand shows in the buffers.
_QUEUE = "q" * 60
_CLAIMER = Claimer("worker", {"job": 3})
_COST = (("tokens", 1),)
_FAIR: QueueChanges = {"fair": True}
_KEY_RATE: QueueChanges = {"key_rate": 1, "key_rate_per": DAY}


@dataclass(frozen=True)
class Situation:
    """What a queue holds. `options` are those of its job number `n`."""

    label: str
    options: Callable[[int], dict[str, Any]]
    rules: QueueChanges = field(default_factory=QueueChanges)
    budget: int | None = None
    held: bool = False
    """The jobs cannot start, so a claim has to find others behind them."""
    copies: int = 1


SITUATIONS = {
    "backlog": Situation("due jobs", lambda n: {}),
    "priorities": Situation("due jobs of 7 priorities", lambda n: {"priority": n % 7 - 3}),
    "costs": Situation("due jobs with a cost", lambda n: {"cost": _COST}, budget=10**9),
    "fair-backlog": Situation(
        "due jobs of 3 keys, fair", lambda n: {"limit_key": str(n % 3)}, _FAIR
    ),
    "fair-keys": Situation("keys, fair", lambda n: {"limit_key": str(n)}, _FAIR),
    "limited-keys": Situation(
        "keys with a limit and a rate",
        lambda n: {"limit_key": str(n)},
        {"key_limit": 1, **_KEY_RATE},
    ),
    "key-limit": Situation(
        "jobs held by a key limit", lambda n: {"limit_key": "busy"}, {"key_limit": 1}, held=True
    ),
    "key-rates": Situation(
        "keys held by their rates", lambda n: {"limit_key": str(n)}, _KEY_RATE, held=True, copies=2
    ),
    "fair-key-rates": Situation(
        "keys held by their rates, fair",
        lambda n: {"limit_key": str(n)},
        _FAIR | _KEY_RATE,
        held=True,
        copies=2,
    ),
    "budget": Situation("jobs held by a budget", lambda n: {"cost": _COST}, budget=1, held=True),
    "fair-budget": Situation(
        "keys held by a budget, fair",
        lambda n: {"cost": _COST, "limit_key": str(n)},
        _FAIR,
        budget=1,
        held=True,
    ),
    "fair-not-due": Situation(
        "keys not yet due, fair", lambda n: {"limit_key": str(n), "delay": DAY}, _FAIR, held=True
    ),
    "priority-not-due": Situation(
        "jobs of a higher priority not yet due", lambda n: {"priority": 5, "delay": DAY}, held=True
    ),
}


class WrongClaim(Exception):
    """A claim took other jobs than it had to, so its cost means nothing."""


class Backlog:
    """A queue of an empty store, driven through the store's contract on a clock of its own."""

    def __init__(self, store: Store, situation: Situation) -> None:
        self._backend, self._situation = store._engine.backend, situation
        self._now = 1_800_000_000 * SECOND
        self._numbers = itertools.count()
        self._size = 0
        self._backend.change_queue(self._now, _QUEUE, situation.rules)
        if situation.budget:
            budget = {"amount": situation.budget, "per": DAY}
            self._backend.change_budget(self._now, "tokens", budget)

    def grow(self, size: int) -> None:
        """Add jobs up to `size`. Claims step over those that are held once, and do so here."""
        situation = self._situation
        for first in range(self._size, size, _BATCH):
            self._add(map(situation.options, self._next(min(_BATCH, size - first))))
        self._size = size
        while situation.held:
            self._add([{}], copies=1)  # A claim need not look at a queue that has nothing due.
            claimed = self._claim(_BATCH)
            # The first job of all keeps running, which saturates its key.
            self._finish([lease for lease in claimed.leases if lease.id != 1])
            if len(claimed.leases) < _BATCH and not claimed.again:
                break

    def measure(self, cost_of: Callable[[Callable[[], None]], Any]) -> Any:
        """What `cost_of` says of one claim. The queue keeps its size."""
        situation, numbers, leases = self._situation, self._next(CLAIM), []
        if situation.held:
            free = self._add(({"limit_key": f"free {n}"} for n in numbers), copies=1)
        else:
            self._add(map(situation.options, numbers))
        # With slots to spare, a claim also has to find that there is no more, and when there is.
        slots = 2 * CLAIM if situation.held else CLAIM
        cost = cost_of(lambda: leases.extend(self._claim(slots).leases))
        taken = sorted(lease.id for lease in leases)
        if len(taken) != CLAIM or (situation.held and taken != free):
            raise WrongClaim(f"among {self._size:,} {situation.label}, a claim took {taken}")
        self._finish(leases)
        return cost

    def _next(self, count: int) -> list[int]:
        return list(itertools.islice(self._numbers, count))

    def _add(self, jobs: Iterable[dict[str, Any]], copies: int | None = None) -> list[int]:
        payloads = ["{}"] * (copies or self._situation.copies)
        options = (Options(**{"name": "job", "queue": _QUEUE} | each) for each in jobs)
        groups = [JobGroup(each, Origin(self._now), payloads) for each in options]
        batch = Batch(groups, len(groups) * len(payloads))
        return list(self._backend.enqueue(self._now, batch).ids)

    def _claim(self, slots: int) -> Claimed:
        self._now += 1_000
        request = ClaimRequest(1, DAY, slots, [QueueQuota(_QUEUE, slots)], Suspects.PROBE)
        return self._backend.claim(self._now, _CLAIMER, request)

    def _finish(self, leases: list[Lease]) -> None:
        if ids := sorted(lease.id for lease in leases):
            outcomes = OutcomeGroup(JobState.SUCCEEDED, None, 0, ids, [1] * len(ids), {})
            self._backend.report(self._now, _CLAIMER.worker, [outcomes])
