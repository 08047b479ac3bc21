"""The part of the store contract for checkpoints, waits, signals and a job's children."""

from enum import StrEnum
from typing import Literal, Protocol, TypeAlias

from msgspec import Struct

from backwave.core.states import JobState
from backwave.store.rows import Batch
from backwave.store.scripts import Script

END_OF_TIME = 253_370_764_800_000_000
"""When a job that waits with no deadline is due: the start of the year 9999."""

Sent: TypeAlias = Literal["ok", "duplicate", "finished", "unknown", "too_many"]


class Kind(StrEnum):
    STEP = "step"
    SLEEP = "sleep"
    RECEIVE = "receive"
    GATHER = "gather"


class Holder(Struct, frozen=True, gc=False):
    """The attempt that writes. A write lands only while that holds its job's lease."""

    job_id: int
    attempt: int
    worker: str


class StepResult(Struct, frozen=True, array_like=True, gc=False):
    job_id: int
    attempt: int
    worker: str
    key: str
    value: str


class CheckpointRow(Struct, frozen=True, array_like=True):
    id: int
    """It rises in the order in which they were stored, and names a gather."""
    key: str
    kind: Kind
    state: Literal["done", "waiting", "timed_out"]
    """A wait stays "waiting" until a `wait` call finds it over. So does a gather with a failure."""
    at: int
    attempt: int
    """The attempt that stored it, or that last waited for it. 0 for a gather that failed."""
    deadline: int | None
    children: int | None
    value: str | None
    """JSON: a step's result, or a wait's signal. In a list of rows, a large one is left out."""
    signalled_at: int | None

    @property
    def has_signal(self) -> bool:
        """Whether its signal came in time."""
        if self.signalled_at is None or self.state == "timed_out":
            return False
        return self.state == "done" or self.deadline is None or self.signalled_at <= self.deadline


class Waited(Struct, frozen=True, array_like=True):
    verdict: Literal["ok", "stale", "cancelled", "over_budget"]
    """Anything but "ok" means that nothing was written."""
    row: CheckpointRow | None = None
    failed_child: int | None = None
    """The first, once all the children of a gather have finished."""


class ChildRow(Struct, frozen=True, array_like=True):
    id: int
    name: str
    state: JobState | None
    """None if it is unfinished, as after an operator's retry."""
    output: str | None
    error: str | None


class Checkpointing(Protocol):
    def checkpoints(self, job_id: int, key: str | None = None) -> list[CheckpointRow]:
        """All of a job's, oldest first, or the one with this key."""

    def save_checkpoints(self, now: int, steps: list[StepResult]) -> list[int]:
        """Returns the positions of those that the fence refused. Sending one again does no harm."""

    def enlist_checkpoint(self, now: int, step: StepResult) -> Script[bool]:
        """The same on the handler's transaction. False if the fence refused it."""

    def wait(
        self,
        now: int,
        holder: Holder,
        key: str,
        kind: Kind,
        deadline: int | None,
        children: Batch | None,
    ) -> Waited:
        """Store a wait if it is new, with its children, and see whether it is over.

        If it is not, the attempt may end with `Cause.SUSPENDED`. The job is then due at the first
        deadline of the waits that the attempt left open, or as soon as one of them is over.
        """

    def children(
        self, job_id: int, gather: int, after: int, skip: int, limit: int
    ) -> list[ChildRow]:
        """A gather's children after an id, less the first `skip`. Large outputs shorten a page."""

    def signal(self, now: int, job_id: int, name: str, value: str, most: int) -> Sent:
        """Raises `KeyBusy` while an open transaction has sent the job a signal of that name."""

    def enlist_signal(
        self, now: int, job_id: int, name: str, value: str, most: int
    ) -> Script[Sent]:
        """The same on the caller's transaction."""

    def replace_signal(self, job_id: int, name: str, value: str) -> bool: ...

    def restart(self, now: int, job_id: int, key: str) -> list[int]:
        """`retry`, without this checkpoint, those after it and the signals that they received."""
