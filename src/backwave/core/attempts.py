"""What a worker keeps about an attempt, from its claim to its outcome."""

from itertools import starmap
from typing import TypeAlias

from msgspec import Struct, field
from msgspec.structs import astuple

from backwave.core.records import Lease
from backwave.core.states import Cause, JobState
from backwave.core.stop_signal import StopSignal

Stack: TypeAlias = list[tuple[str, int, str, None]]
"""As `traceback.format_list` takes it, with the lines of source left for that to read."""


class HeldLease(Lease, gc=True):
    """A lease, with what changes while a worker holds it. No store sees these fields."""

    stop: StopSignal = field(default_factory=StopSignal)
    parent_outputs: dict[int, tuple[str, str | None]] | None = None
    """Maps each parent's id to its wire name and output, once the handler has asked for them."""
    group: int = 0
    expires: int = 0
    """When the lease ends by the worker's timer. It is never later than the store's expiry."""
    progress: str | None = None
    progress_sent: str | None = None
    completing: bool = False
    """Whether `complete_in` wrote the outcome on a transaction of the handler's."""
    enlisted: bool = False
    """Whether a transaction of the handler's may still lock the job's row."""
    signal: Exception | None = None
    """The last `Snooze`, `RetryAfter` or `PermanentFailure` that the handler made."""
    hung_at: Stack | None = None
    """Where the handler was at its timeout."""
    shard: str | None = None

    @property
    def title(self) -> str:
        """To follow the word "job" in a message."""
        return f"{self.id} ({self.name!r}){of_shard(self.shard)}"


def of_shard(shard: str | None) -> str:
    """To follow an id or a name in a message, since each shard has its own."""
    return "" if shard is None else f" of shard {shard!r}"


def hold(leases: list[Lease]) -> list[HeldLease]:
    return list(starmap(HeldLease, map(astuple, leases)))


class Outcome(Struct):
    """How an attempt ended. `PENDING` puts the job back, after `delay` or else in its old place."""

    lease: HeldLease
    state: JobState
    cause: Cause | None = None
    output: str | None = None
    detail: str | None = None
    delay: int | None = None
