"""What a backend is given and gives back, once bounds and the history policy have been applied."""

from typing import TypeAlias, TypedDict

from msgspec import Struct
from msgspec.structs import force_setattr

from backwave.core.enqueues import JobGroup, WorkflowHead
from backwave.core.states import Cause, JobState

UNKNOWN_PARENT = -1
OVER_BUDGET = -2
UNSEEN_HOLDER = 0

EXPIRED = "Expired: it could not start in time."
SUSPENDED = "Suspended until its wait is over."
"""As a transition's detail, each stands for a cause that schema version 1 cannot read."""

ADDED_EXTENDED, DECLARED_EXTENDED = '{"added": true,', '{"added": false,'
"""How a schedule's definition starts if its call has an option that schema version 1 lacks.

Both kinds are stored as `in_code`, because a worker of that version fires only those that it
declares, and would drop the option from any other.
"""

Cutoffs: TypeAlias = dict[JobState, int]
"""For each final state, the instant by which a job must have finished to have expired."""

LISTED_LENGTH = 2_000
"""Unless jobs are read `whole`, a longer payload or output is cut one character past this."""


class Recording(Struct, frozen=True):
    """How much history a backend writes."""

    keep: int
    """Transitions kept for a job. Zero records none."""
    detail: bool


class Batch(Struct):
    """Jobs that are written in one transaction. `size` counts the payloads of all its runs."""

    runs: list[JobGroup]
    size: int
    workflow: WorkflowHead | None = None


class Admitted(Struct, array_like=True):
    """A batch's answer, by each job's position in it."""

    ids: list[int]
    """Ascending. A job that was refused has one too, which is never used."""
    verdicts: list[int | None] | None = None
    """At a run's first position: None, a refusal, `UNSEEN_HOLDER` or its key's holder."""
    earlier_steps: list[int] | None = None
    """The steps of an earlier workflow with the same key, or `[UNSEEN_HOLDER]`."""


class Note(Struct, omit_defaults=True, gc=False):
    """What one outcome has that the others of its `OutcomeGroup` may not."""

    output: str | None = None
    detail: str | None = None
    error: str | None = None
    progress: str | None = None
    delay: int | None = None


class OutcomeGroup(Struct):
    """Outcomes that share a state and a cause. `ids` is sorted, and `attempts` runs beside it."""

    state: JobState
    cause: Cause | None
    spent: int
    """One if these outcomes count as failures, else zero."""
    ids: list[int]
    attempts: list[int]
    notes: dict[int, Note]


class QueueChanges(TypedDict, total=False):
    paused: bool
    job_limit: int | None
    key_limit: int | None
    rate: int | None
    rate_per: int | None
    key_rate: int | None
    key_rate_per: int | None
    fair: bool
    declared: str | None
    """The settings that an app last declared. A backend does not look inside."""
    expected: dict[str, object]
    """Nothing is changed unless these columns still have these values."""


class BudgetChanges(TypedDict, total=False):
    amount: int | None
    """None lifts the budget."""
    per: int | None
    declared: str | None
    expected: dict[str, object]


class ScheduleRow(Struct, frozen=True, array_like=True):
    """A stored schedule. A backend looks only at the start of `definition`."""

    name: str
    revision: int
    """Zero for one that is not stored yet."""
    definition: str
    in_code: bool
    """It is declared in code, or else is `ADDED_EXTENDED`."""
    paused: bool
    passed: int
    """Every tick up to here has been run or skipped."""
    next_at: int | None
    skipped: str
    last_job_id: int | None = None
    last_job_live: bool = False

    @property
    def is_declared(self) -> bool:
        return self.in_code and not self.definition.startswith(ADDED_EXTENDED)


class ScheduleChange(Struct, frozen=True):
    """Write `row` and enqueue `batch`, if the stored revision and `passed` are still as read."""

    row: ScheduleRow
    """With the revision that was read. The backend raises it, and sets `last_job_id`."""
    was_passed: int
    batch: Batch | None = None


class Entry(Struct, frozen=True, array_like=True):
    """A transition as it is stored."""

    at: int
    state: JobState
    attempt: int
    cause: Cause | None
    detail: str | None

    def __post_init__(self) -> None:
        if self.cause is None and self.detail == EXPIRED:
            force_setattr(self, "cause", Cause.EXPIRED)
        elif self.cause is Cause.SNOOZE and self.detail == SUSPENDED:
            force_setattr(self, "cause", Cause.SUSPENDED)


class Delivery(Struct, frozen=True, array_like=True):
    id: int
    tries: int
    """Counting this one."""
    job_id: int
    name: str
    queue: str
    entry: Entry


class GroupPresence(Struct, frozen=True):
    name: str
    queues: tuple[str, ...]
    concurrency: int
    patterns: tuple[str, ...] = ()
    """For the further queues that it serves: anchored regular expressions that both stores read."""


class Presence(Struct, frozen=True):
    """What a worker says of itself. It is stored as JSON, and does not change while it runs."""

    id: str
    host: str
    pid: int
    started_at: int
    groups: tuple[GroupPresence, ...]
    names: tuple[str, ...]
    """The wire names that it can run."""
    schedules: tuple[str, ...]
    """The schedules that its code declares."""
    limits: tuple[str, ...] = ()
    """The fingerprints of the queues and budgets that its code declares."""
    isolated: tuple[str, ...] = ()
    """The wire names that it runs in child processes, of which it keeps `children`."""
    children: int = 0
    schema: int = 1
    """The version that its release needs. Those of version 1 do not say."""
