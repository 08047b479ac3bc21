"""A job's states, the legal moves between them, and why a move happens."""

from enum import StrEnum


class JobState(StrEnum):
    """Where a job is in its life."""

    PENDING = "pending"
    """The job waits for its due time, a worker, a limit or a signal."""
    AWAITING_PARENTS = "awaiting_parents"
    """The job waits for its parents to finish."""
    LEASED = "leased"
    """A worker is running the job."""
    SUCCEEDED = "succeeded"
    """The handler returned."""
    DEAD_LETTERED = "dead_lettered"
    """The job failed, and runs again only if an operator retries it."""
    CANCELLED = "cancelled"
    """An operator cancelled the job, it expired, or one of its parents failed."""

    @property
    def is_final(self) -> bool:
        """Whether only an operator's retry can move the job on."""
        return self in FINAL


class Cause(StrEnum):
    """Why a transition happened, where the states alone do not say."""

    ERROR = "error"
    """The handler raised an exception."""
    TIMEOUT = "timeout"
    """The handler ran past its timeout."""
    LEASE_EXPIRED = "lease_expired"
    """The worker stopped renewing the lease, usually because it died."""
    SNOOZE = "snooze"
    """The handler raised `Snooze`."""
    RELEASED = "released"
    """The worker gave the job back, for example at shutdown."""
    PARENT_FAILED = "parent_failed"
    """A parent was dead-lettered or cancelled."""
    OPERATOR = "operator"
    """Someone cancelled or retried the job."""
    EXPIRED = "expired"
    """The job reached its expiry."""
    SUSPENDED = "suspended"
    """The handler began to wait for a time, a signal or its children."""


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
