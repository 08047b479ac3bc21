"""The rows that a reader returns. Instants are microseconds."""

from msgspec import Struct
from msgspec.json import decode

from backwave.core.states import JobState, Stage


class JobRow(Struct, frozen=True, array_like=True):
    """A row of the view `job_rows`. The payload, output, context, progress and cost are JSON."""

    id: int
    name: str
    queue: str
    state: JobState
    stage: Stage | None
    attempt: int
    failures: int
    payload: str
    output: str | None
    error: str | None
    tags: tuple[str, ...] | None
    parents: tuple[int, ...] | None
    despite_parents: bool | None
    context: str | None
    progress: str | None
    enqueued_at: int
    due_at: int
    scheduled_for: int | None
    started_at: int | None
    finished_at: int | None
    worker: str | None
    lease_expires: int | None
    cancel_requested: bool
    workflow_id: int | None
    unique_key: str | None
    limit_key: str | None
    order_key: str | None
    priority: int
    expires_at: int | None
    cost: str | None
    spawner: int | None


class QueueSettings(Struct, frozen=True, array_like=True):
    """A queue's settings."""

    name: str
    paused: bool = False
    job_limit: int | None = None
    key_limit: int | None = None
    rate: int | None = None
    rate_per: int | None = None
    key_rate: int | None = None
    key_rate_per: int | None = None
    fair: bool = False
    declared: str | None = None


class BudgetSettings(Struct, frozen=True, array_like=True):
    """A budget. One that has been lifted has no amount."""

    name: str
    amount: int | None = None
    per: int | None = None
    declared: str | None = None


class Depth(Struct, frozen=True, array_like=True):
    """The unfinished jobs of one queue and stage."""

    queue: str
    stage: Stage
    jobs: int
    due: int
    first_due_at: int


class Cohort(Depth, frozen=True, array_like=True):
    """Those of a `Depth` that have one wire name, and draw on the same budgets.

    Of leased jobs, `due` counts the expired leases, and `first_due_at` is the earliest start.
    """

    name: str
    budgets: str
    first_id: int | None
    """The lowest of those that `due` counts."""


class Running(Struct, frozen=True, array_like=True):
    """The jobs of one queue and wire name that a worker holds."""

    worker: str
    queue: str
    name: str
    jobs: int


class KeyRow(Struct, frozen=True, array_like=True):
    """The unfinished jobs of one queue and limit key."""

    key: str | None
    waiting: int
    due: int
    running: int
    first_due_at: int | None


class Dependencies(Struct, frozen=True, array_like=True):
    """What decides whether a job can be retried."""

    id: int
    parents: tuple[int, ...] | None
    despite_parents: bool | None
    expires_at: int | None


class Total(Struct, frozen=True, array_like=True):
    """The finished jobs of one wire name, queue and state."""

    name: str
    queue: str
    state: JobState
    jobs: int


class StepCount(Struct, frozen=True, array_like=True):
    """The steps of one workflow that are in one state."""

    workflow_id: int
    name: str
    enqueued_at: int
    state: JobState
    steps: int


class ActivityRow(Struct, frozen=True, array_like=True):
    """A stretch of time, with the sums of its tallies. `waited` is in milliseconds."""

    at: int
    succeeded: int = 0
    dead_lettered: int = 0
    cancelled: int = 0
    attempts: int = 0
    failures: int = 0
    waited: int = 0


class ClaimObstacles(Struct, frozen=True, array_like=True):
    """What stands between one job and a claim."""

    running: int
    running_with_key: int
    order_head: int | None
    """The job that holds its order key, or else is first in line for it."""
    started: int
    """The claims inside the rate's window."""
    first_start: int | None


class Backlog(Struct, frozen=True, array_like=True):
    """The ready jobs of one queue and priority whose costs name the same budgets."""

    queue: str
    priority: int
    budgets: str
    """Their names as a JSON array, as the store wrote it, or empty."""

    @property
    def names(self) -> set[str]:
        return decode(self.budgets or "[]", type=set[str])

    def holds(self, job: JobRow) -> bool:
        names = decode(job.cost or "{}").keys()
        return (self.queue, self.priority) == (job.queue, job.priority) and self.names == names


class Contender(Struct, frozen=True, array_like=True):
    """A waiting job with a cost, which is JSON."""

    id: int
    name: str
    queue: str
    priority: int
    due_at: int
    cost: str
