"""What an enqueue answers."""

from enum import StrEnum
from typing import TypeAlias

from msgspec import Struct

from backwave.core.errors import EnqueueRejected, InvalidArguments


class EnqueueStatus(StrEnum):
    """Whether a job was stored, and if not, why."""

    OK = "ok"
    DUPLICATE = "duplicate"
    UNKNOWN_PARENT = "unknown_parent"
    PAYLOAD_TOO_LARGE = "payload_too_large"
    WIRE_NAME_TOO_LONG = "wire_name_too_long"
    TOO_MANY_PARENTS = "too_many_parents"

    @property
    def advice(self) -> str:
        """What the status means, and what to do about it."""
        return _ADVICE[self]


_ADVICE = {
    EnqueueStatus.OK: "it was stored.",
    EnqueueStatus.DUPLICATE: "another job holds its key.",
    EnqueueStatus.UNKNOWN_PARENT: (
        "a parent does not exist, was purged, or is not visible to this transaction."
    ),
    EnqueueStatus.PAYLOAD_TOO_LARGE: (
        "its arguments exceed max_payload_bytes; pass a reference to the data, or raise the bound."
    ),
    EnqueueStatus.WIRE_NAME_TOO_LONG: (
        "its wire name exceeds max_wire_name_length; shorten it, or raise the bound."
    ),
    EnqueueStatus.TOO_MANY_PARENTS: (
        "it has more than max_parents parents; fan in by stages, or raise the bound."
    ),
}


class EnqueueResult(Struct, frozen=True, gc=False):
    """The answer to one enqueue. It is true only when the job was stored."""

    status: EnqueueStatus
    job_id: int | None = None
    """The new job's id, or the first job's for a duplicate."""

    def __bool__(self) -> bool:
        return self.status is EnqueueStatus.OK

    def raise_for_status(self) -> int:
        """Return the job's id, or raise `EnqueueRejected` when there is none."""
        if self.job_id is None:
            raise EnqueueRejected(self.status)
        return self.job_id


JobId: TypeAlias = int | EnqueueResult


def job_id_of(job: JobId) -> int:
    """The id as a store takes it. One that no job can have becomes 0, which none has either."""
    if isinstance(job, EnqueueResult):
        return job.raise_for_status()
    if not isinstance(job, int) or isinstance(job, bool):
        raise InvalidArguments(f"A job id is an int or an EnqueueResult, not {type(job).__name__}.")
    return int(job) if 0 < job < 2**63 else 0
