"""What the monitor shows of a job's checkpoints, signals and children."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from backwave.core.states import JobState


class CheckpointState(StrEnum):
    """How far a step or a wait has come."""

    DONE = "done"
    """The step's result is stored, or the wait is over."""
    WAITING = "waiting"
    """The job is suspended on this wait."""
    TIMED_OUT = "timed_out"
    """The `receive` reached its deadline without a signal."""
    FAILED = "failed"
    """A gather whose children had all finished, and not all succeeded."""
    ABANDONED = "abandoned"
    """A wait that was still open when its job ended. A retry takes it up again."""


class CheckpointInfo(Struct, frozen=True, kw_only=True):
    """One step or wait of a job."""

    key: str
    kind: Literal["step", "sleep", "receive", "gather"]
    state: CheckpointState
    at: datetime
    """When the step was stored, or the wait first reached."""
    attempt: int | None
    """The attempt that stored it, or that last waited for it. None for a gather that failed."""
    value: Any
    """A step's result or the signal that was received, as plain JSON data."""
    value_omitted: bool
    """The value is too large for a list: ask for this checkpoint by its key."""
    deadline: datetime | None
    children: int | None
    """How many jobs a gather started."""
    counts: dict[JobState, int] | None
    """Those of them that are still stored, by state."""


class SignalInfo(Struct, frozen=True, kw_only=True):
    """A signal that a job was sent."""

    name: str
    at: datetime
    value: Any
    """As plain JSON data."""
    value_omitted: bool
    """The value is too large for a list: ask for this signal by its name."""
    received: bool
    """False if the job has not reached its `receive`, or that had timed out."""


class GatherInfo(Struct, frozen=True, kw_only=True):
    """One `gather` in a tree."""

    key: str
    size: int
    """How many jobs it started."""
    counts: dict[JobState, int]
    """Those of them that are still stored, by state."""
    children: tuple["TreeNode", ...]
    """The first few, in the order of their calls."""


class TreeNode(Struct, frozen=True, kw_only=True):
    """One job in a tree, with what it has gathered."""

    id: int
    name: str
    queue: str
    state: JobState
    gathers: tuple[GatherInfo, ...]
