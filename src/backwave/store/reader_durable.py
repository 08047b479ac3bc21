"""Reading a job's waits, signals and children."""

import functools
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files

from msgspec import Struct
from msgspec.json import encode

from backwave.core.states import JobState
from backwave.store.durable import END_OF_TIME, CheckpointRow
from backwave.store.listing import STATE_OF_STAGE
from backwave.store.reader_backlogs import Read
from backwave.store.reader_rows import JobRow
from backwave.store.sql_sections import sections

_CHILD_STATE = (
    "coalesce((SELECT CAST(state AS text) FROM backwave.finished WHERE id = c.id), "
    f"(SELECT {STATE_OF_STAGE} FROM backwave.live WHERE id = c.id))"
)


class SignalRow(Struct, frozen=True, array_like=True):
    name: str
    at: int
    value: str | None
    """JSON. In a list of rows, a large one is left out."""


class GatherRow(Struct, frozen=True, array_like=True):
    id: int
    job_id: int
    key: str
    size: int


class MemberRow(Struct, frozen=True, array_like=True):
    """A job of a tree."""

    id: int
    name: str
    queue: str
    state: JobState


@functools.cache
def _statements(among_ids: str, listed_id: str) -> dict[str, str]:
    return {
        name: sql.format(among_ids=among_ids, listed_id=listed_id, child_state=_CHILD_STATE)
        for name, sql in sections(files("backwave").joinpath("store/sql/durable.sql")).items()
    }


class DurableReader:
    """`reader.durable`. A gather is named by the id of its checkpoint."""

    def __init__(self, read: Read, among_ids: str, listed_id: str) -> None:
        self._read = read
        self._sql = _statements(among_ids, listed_id)

    def suspending_waits(self, job: JobRow) -> list[CheckpointRow]:
        """Oldest first, and without values. Empty if it is something else that delays the job."""
        if not job.attempt:
            return []
        rows = self._read(CheckpointRow, self._sql["open_waits"], job=job.id, attempt=job.attempt)
        deadlines = [END_OF_TIME if row.deadline is None else row.deadline for row in rows]
        # An attempt that failed can leave waits open too, but it is then due after its backoff.
        is_suspended = min(deadlines, default=None) == job.due_at
        return sorted(rows, key=lambda row: row.id) if is_suspended else []

    def signals(self, job_id: int, name: str | None) -> list[SignalRow]:
        """All of a job's, oldest first, or the one with this name."""
        sql = self._sql["signals" if name is None else "signal"]
        rows = self._read(SignalRow, sql, job=job_id, name=name)
        return sorted(rows, key=lambda row: (row.at, row.name))

    def unawaited_signals(self, job_id: int) -> list[str]:
        """The names of the job's signals that no `receive` has asked for."""
        found = self._read(tuple[str], self._sql["unawaited_signals"], job=job_id)
        return [name for (name,) in found]

    def gathers(self, job_ids: Iterable[int]) -> list[GatherRow]:
        """Oldest first."""
        rows = self._read(GatherRow, self._sql["gathers"], ids=_json(job_ids))
        return sorted(rows, key=lambda row: row.id)

    def counts(self, job_ids: Iterable[int]) -> dict[int, dict[JobState, int]]:
        """The children of each gather of these jobs, by state. Any other gather has zeros."""
        return self._counts("counts", ids=_json(job_ids))

    def counts_of_gather(self, job_id: int, gather: int) -> dict[JobState, int]:
        return self._counts("counts_of_gather", job=job_id, gather=gather)[gather]

    def children(
        self, job_id: int, gather: int, limit: int, after: int = 0, state: JobState | None = None
    ) -> list[int]:
        """Their ids, in the order of their calls."""
        values = {"job": job_id, "gather": gather, "after": after, "state": str(state or "")}
        found = self._read(tuple[int], self._sql["children"], False, **values, limit=limit)
        return [child for (child,) in found]

    def gather_of(self, job_id: int) -> int | None:
        found = self._read(tuple[int], self._sql["gather_of"], job=job_id)
        return found[0][0] if found else None

    def members(self, job_ids: Iterable[int]) -> list[MemberRow]:
        return self._read(MemberRow, self._sql["members"], ids=_json(job_ids))

    def _counts(self, name: str, **values: object) -> dict[int, dict[JobState, int]]:
        counts: dict[int, dict[JobState, int]] = defaultdict(lambda: dict.fromkeys(JobState, 0))
        for gather, state, jobs in self._read(
            tuple[int, JobState, int], self._sql[name], False, **values
        ):
            counts[gather][state] = jobs
        return counts


def _json(ids: Iterable[int]) -> str:
    return encode(list(ids)).decode()
