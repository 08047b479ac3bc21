"""The result of an enqueue."""

from typing import TypeAlias

from msgspec import Struct

from backwave.core.enqueue_status import EnqueueStatus as EnqueueStatus
from backwave.core.errors import EnqueueRejected, InvalidArguments


class EnqueueResult(Struct, frozen=True, gc=False):
    """What an enqueue returns. It is true only when the job was stored, and works as a job id."""

    status: EnqueueStatus
    job_id: int | None = None
    """The new job's id, or the first job's for a duplicate."""
    shard: str | None = None
    """None for an app with one store. An id means something only within its shard."""

    def __repr__(self) -> str:
        shard = "" if self.shard is None else f", shard={self.shard!r}"
        return f"EnqueueResult(status={self.status!r}, job_id={self.job_id!r}{shard})"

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
