"""What a seed decides before its run starts.

Each seed switches on a subset of the faults and features. A run with all of them at once would
seldom get deep into any, and some promises hold only while no fault interferes.
"""

from dataclasses import dataclass
from enum import Flag, auto
from random import Random
from typing import TypeVar

from backwave import Bounds, Retention, Retry, Strict, Weighted, WorkerGroup
from simulation.timeline import SECOND

QUEUES = ("a", "b", "c")
BUDGETS = ("tokens", "calls")
LARGEST_COST = 5

F = TypeVar("F", bound=Flag)


class Fault(Flag):
    CRASHES = auto()
    FREEZES = auto()
    SKEW = auto()
    STORE_ERRORS = auto()
    OUTAGES = auto()
    SLOW_CALLS = auto()
    KILLERS = auto()
    """Jobs that kill the process that runs them."""
    BAD_HINTS = auto()
    SHUTDOWNS = auto()
    FORGERIES = auto()
    """Writes about an attempt, under another name, for another attempt, or too late."""


HARMLESS = Fault.BAD_HINTS | Fault.SHUTDOWNS | Fault.FORGERIES
"""The faults that must never cost a lease."""


class Feature(Flag):
    NONE = 0
    FAILURES = auto()
    TIMEOUTS = auto()
    DELAYS = auto()
    PARENTS = auto()
    KEYS = auto()
    ORDER_KEYS = auto()
    LIMITS = auto()
    SCHEDULES = auto()
    CANCELS = auto()
    RETRIES = auto()
    PURGING = auto()
    OBSERVERS = auto()
    COMPLETE_IN = auto()
    PRIORITIES = auto()
    FAIRNESS = auto()
    KEY_RATES = auto()
    BUDGETS = auto()
    DEBOUNCE = auto()
    EXPIRY = auto()
    DURABLE = auto()
    """Checkpoints, waits, signals and gathers."""


@dataclass(frozen=True)
class Kind:
    """A wire name's declaration."""

    retry: Retry
    is_async: bool
    timeout: int | None = None


KINDS = {
    "quick": Kind(Retry(4), is_async=True),
    "plain": Kind(Retry(3, backoff=0.3), is_async=False),
    "frail": Kind(Retry(2, backoff=0), is_async=True),
    "once": Kind(Retry(1), is_async=True),
    "timed": Kind(Retry(3, backoff=lambda failures: failures / 4), is_async=True, timeout=SECOND),
    "timed-plain": Kind(Retry(2, backoff=0.5), is_async=False, timeout=SECOND),
    "story": Kind(Retry(3, backoff=0.3), is_async=False),
    "new": Kind(Retry(1), is_async=False),  # Only the first host declares it.
}


@dataclass(frozen=True)
class Scenario:
    faults: Fault
    features: Feature
    storm: int
    """How long faults are injected and jobs are enqueued."""
    jobs: int
    rush: int
    """How many times faster than evenly they are enqueued. Order matters only in a backlog."""
    groups: list[list[WorkerGroup]]
    """For each host. The first serves every queue."""
    bounds: Bounds
    retention: dict[str, int]

    @property
    def keeps_leases(self) -> bool:
        return self.faults in HARMLESS

    @property
    def is_durable(self) -> bool:
        return Feature.DURABLE in self.features

    @property
    def app_retention(self) -> Retention:
        return Retention(**{state: kept / SECOND for state, kept in self.retention.items()})


def draw(random: Random, without: Feature) -> Scenario:
    faults = _some(random, Fault, random.choice((0.25, 0.5, 0.8)))
    if random.random() < 0.15:
        faults &= HARMLESS
    features = _some(random, Feature, random.choice((0.5, 0.8))) & ~without
    kept = (0, 1, 4) if Feature.PURGING in features else (3_600,)
    return Scenario(
        faults,
        features,
        storm=random.randint(4, 9) * SECOND,
        jobs=random.randint(12, 36),
        rush=random.choice((1, 8)),
        groups=[_groups(random, host == 0) for host in range(random.choice((1, 2, 2, 3, 3, 4)))],
        bounds=Bounds(
            max_claim_batch=random.choice((1, 3, 1_000, 1_000)),
            max_transitions_per_job=random.choice((2, 5, 64)),
            max_failure_detail_bytes=48,
            max_output_bytes=64,
        ),
        retention={
            state: random.choice(kept) * SECOND
            for state in ("succeeded", "dead_lettered", "cancelled")
        },
    )


def _some(random: Random, flags: type[F], chance: float) -> F:
    return flags(sum(flag.value for flag in flags if random.random() < chance))


def _groups(random: Random, serves_all: bool) -> list[WorkerGroup]:
    queues = random.sample(QUEUES, 3 if serves_all else random.randint(1, 3))
    quotas = [queues] if random.random() < 0.7 else [queues[:2], queues[-1:]]
    return [
        WorkerGroup(
            f"group-{number}",
            Strict(*served)
            if random.random() < 0.5
            else Weighted({queue: random.randint(1, 5) for queue in served}),
            concurrency=random.choice((1, 2, 4, 8)),
            lease=random.choice((2, 3)),
            poll_interval=random.choice((0.5, 1, 2)),
            grace=random.choice((0, 0.5, 4)),
            pumps=random.choice((1, 1, 2, 3)),
        )
        for number, served in enumerate(quotas)
    ]
