"""A job's states, the legal moves between them, and why a move happens."""

from enum import StrEnum


class JobState(StrEnum):
    """Where a job is in its life."""

    PENDING = "pending"
    AWAITING_PARENTS = "awaiting_parents"
    LEASED = "leased"
    SUCCEEDED = "succeeded"
    DEAD_LETTERED = "dead_lettered"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        """Whether only an operator's retry can move the job on."""
        return self in FINAL


class Cause(StrEnum):
    """Why a transition happened, where the states alone do not say."""

    ERROR = "error"
    TIMEOUT = "timeout"
    LEASE_EXPIRED = "lease_expired"
    SNOOZE = "snooze"
    RELEASED = "released"
    PARENT_FAILED = "parent_failed"
    OPERATOR = "operator"
    EXPIRED = "expired"
    SUSPENDED = "suspended"


FINAL = frozenset({JobState.SUCCEEDED, JobState.DEAD_LETTERED, JobState.CANCELLED})

FAILURES = frozenset({Cause.ERROR, Cause.TIMEOUT, Cause.LEASE_EXPIRED})
"""The causes that spend one of `max_attempts`."""

_WAITING = frozenset({JobState.PENDING, JobState.AWAITING_PARENTS})

LEGAL: dict[JobState | None, frozenset[JobState]] = {
    None: _WAITING,
    JobState.AWAITING_PARENTS: frozenset({JobState.PENDING, JobState.CANCELLED}),
    JobState.PENDING: frozenset({JobState.LEASED, JobState.CANCELLED}),
    JobState.LEASED: FINAL | {JobState.PENDING},
    JobState.SUCCEEDED: frozenset(),
    JobState.DEAD_LETTERED: _WAITING,
    JobState.CANCELLED: _WAITING,
}
"""The states that may follow each state in a job's history. `None` is before the enqueue."""


class Stage(StrEnum):
    """Where a store keeps an unfinished job. The first four all show as `pending`."""

    READY = "ready"
    PARKED = "parked"
    """Its `limit_key` was saturated, so claims step over it at no cost."""
    BEHIND = "behind"
    """It does not hold its `order_key` yet."""
    LAST_CHANCE = "last_chance"
    """Its last lease expired and it has one attempt left, so it runs apart from other suspects."""
    AWAITING_PARENTS = "awaiting_parents"
    LEASED = "leased"
