"""Reading a store for its monitor and admin. A reader takes no lock, and writes nothing.

The SQL here and in `sql/` runs on both stores. It has `:name` placeholders, and `backwave.` where
the schema or the prefix goes. A store's own reader adds what the dialects cannot share.
"""

import copy
import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, ClassVar, Literal, TypeAlias, TypeVar

import msgspec

from backwave.core.errors import NotFound
from backwave.core.failures import WILDCARD
from backwave.core.results import EnqueueResult, JobId, job_id_of
from backwave.core.states import FINAL, JobState
from backwave.core.views import StepInfo
from backwave.store import listing
from backwave.store.filters import EVERY_STATE, Match
from backwave.store.reader_backlogs import BacklogReader
from backwave.store.reader_durable import DurableReader
from backwave.store.reader_rows import (
    ActivityRow,
    BudgetSettings,
    ClaimObstacles,
    Cohort,
    Dependencies,
    Depth,
    JobRow,
    KeyRow,
    QueueSettings,
    Running,
    StepCount,
    Total,
)
from backwave.store.rows import EXPIRED, LISTED_LENGTH, Entry, Presence
from backwave.store.sql_sections import sections

T = TypeVar("T")
_Values: TypeAlias = Mapping[str, object]

NEWEST = 2**63 - 1
"""As `before`, this starts a listing at its top."""
FIRST_WINDOW, MAX_WINDOW = 500, 32_000
"""In entries of a tag."""

_JOB_COLUMNS = ", ".join(JobRow.__struct_fields__)


@functools.cache
def statement(name: str, folder: str = "store/sql") -> str:
    return files("backwave").joinpath(f"{folder}/{name}.sql").read_text(encoding="utf-8")


class Reader(ABC):
    _FOLDER: ClassVar[str]
    """Where the store's own statements are."""
    _AMONG: ClassVar[str]
    """Makes `id <this>` look up each row of the subquery `{}` by key."""
    _IDS: ClassVar[str]
    """Selects the ids in the JSON array `:ids`."""
    _LISTED_ID: ClassVar[str]
    """The id as the indexes that end in it hold it."""
    _EXPIRIES: ClassVar[str]
    """A table with the `expires_at` of every waiting job, and an index on it."""
    _STATES: ClassVar[str]
    """Selects an observer's states as a list."""
    _CUT_OUTPUT: ClassVar[str] = f"substr(output, 1, {LISTED_LENGTH + 1})"

    @abstractmethod
    def _query(self, sql: str, values: _Values, scan: bool) -> list[tuple[Any, ...]]:
        """Run one statement. It may read a whole table only if `scan` says that it means to."""

    @abstractmethod
    def _list(self, stored: Any) -> Any:
        """A column that holds a list, or null."""

    @abstractmethod
    def history(self, job_id: int) -> tuple[str, str, list[Entry]] | None:
        """A job's wire name, queue and transitions."""

    @abstractmethod
    def workers(self, now: int) -> list[Presence]:
        """Those that are alive."""

    # Jobs

    def jobs(self, ids: Iterable[int], whole: bool = False) -> list[JobRow]:
        """Those of the jobs that exist, newest first."""
        return self._job_rows(self._IDS, {"ids": _json(ids)}, whole)

    def existing(self, job: JobId) -> JobRow:
        for row in self.jobs([job_id_of(job)]):
            return row
        shown = job.job_id if isinstance(job, EnqueueResult) else job
        raise NotFound(f"There is no job {shown}: check the id, or it may have been purged.")

    def states(self, ids: Iterable[int]) -> dict[int, JobState]:
        sql = f"SELECT id, state FROM backwave.job_rows WHERE id {self._AMONG.format(self._IDS)}"
        return dict(self._read(tuple[int, JobState], sql, ids=_json(ids)))

    def final(self, ids: Iterable[int]) -> dict[int, bool]:
        """Whether each of the jobs that exist is final."""
        return {job_id: state in FINAL for job_id, state in self.states(ids).items()}

    def page(self, match: Match, before: int, limit: int, whole: bool = False) -> list[JobRow]:
        return self._newest(match, before, limit, functools.partial(self._job_rows, whole=whole))

    def ids(self, match: Match, before: int, limit: int) -> list[int]:
        """Like `page`, without reading the jobs."""
        rows = self._newest(match, before, limit, functools.partial(self._query, scan=False))
        return [job_id for (job_id,) in rows]

    def _newest(
        self, match: Match, before: int, limit: int, read: Callable[[str, _Values], list[T]]
    ) -> list[T]:
        found: list[T] = []
        for sql, values in self._searches(match, {**_values(match), "floor": 0, "before": before}):
            found += read(sql, {**values, "limit": limit - len(found)})
            if len(found) == limit:
                break
        return found

    def _searches(self, match: Match, values: _Values) -> Iterator[tuple[str, _Values]]:
        """Queries for ids that between them cover the match, each older than the last."""
        if not match.states:
            return
        if match.tag is None:
            yield listing.by_kind(match, statement("merge", self._FOLDER), self._LISTED_ID), values
        elif match.states == EVERY_STATE:
            yield listing.by_tag(match), values
        else:
            yield from self._windows(match, values)

    def _windows(self, match: Match, rest: _Values) -> Iterator[tuple[str, _Values]]:
        """No index holds both tag and state, so each window of ids starts from the rarer one.

        Only that side pays a lookup for each job, and no job below the page's last window is read.
        """
        candidates = listing.candidates(match, statement("within", self._FOLDER), self._LISTED_ID)
        by_state = listing.by_candidate(match, candidates)
        reach = statement("reach").format(tagged=listing.tagged(match))

        def fewer_than(most: int, window: _Values) -> bool:
            sql = f"SELECT count(*) FROM ({candidates} LIMIT :most) counted"
            return self._read(tuple[int], sql, False, **window, most=most)[0][0] < most

        size = FIRST_WINDOW
        while not fewer_than(FIRST_WINDOW, rest):
            [(tagged, oldest, newest)] = self._read(
                tuple[int, int, int], reach, False, **rest, most=size
            )
            window = {**rest, "floor": oldest, "before": newest + 1}
            yield by_state if fewer_than(tagged, window) else listing.by_tag(match), window
            if tagged < size:
                return
            rest, size = {**rest, "before": oldest}, min(2 * size, MAX_WINDOW)
        yield by_state, rest

    def _job_rows(self, ids: str, values: _Values, whole: bool) -> list[JobRow]:
        cut = f"substr(payload, 1, {LISTED_LENGTH + 1}), {self._CUT_OUTPUT}"
        columns = _JOB_COLUMNS if whole else _JOB_COLUMNS.replace("payload, output", cut)
        sql = f"SELECT {columns} FROM backwave.job_rows WHERE id {self._AMONG.format(ids)}"
        found = [
            (*row[:10], self._list(row[10]), self._list(row[11]), *row[12:])
            for row in self._query(f"{sql} ORDER BY id DESC", values, False)
        ]
        return msgspec.convert(found, list[JobRow], strict=False)

    def dependents(
        self, how: Literal["cancelled_with", "retried_with"], ids: Iterable[int]
    ) -> list[tuple[int, int]]:
        """Pairs of one of the jobs, and a job that its cancel or its retry passes on to."""
        sql = sections(files("backwave").joinpath("store/sql/dependents.sql"))[how]
        sql = sql.format(among_ids=self._AMONG.format(self._IDS))
        return self._query(sql, {"ids": _json(ids)}, False)

    def dependencies(self, ids: Iterable[int]) -> list[Dependencies]:
        sql = (
            "SELECT id, parents, despite_parents, expires_at FROM backwave.job_rows "
            f"WHERE id {self._AMONG.format(self._IDS)}"
        )
        found = self._query(sql, {"ids": _json(ids)}, False)
        rows = [(job_id, self._list(parents), *rest) for job_id, parents, *rest in found]
        return msgspec.convert(rows, list[Dependencies], strict=False)

    def surroundings(self, now: int, job: JobRow, rules: QueueSettings) -> ClaimObstacles:
        return self._read(
            ClaimObstacles,
            statement("surroundings").format(listed_id=self._LISTED_ID),
            **msgspec.structs.asdict(job),
            window_start=now - (rules.rate_per or 0),
        )[0]

    @property
    def backlogs(self) -> BacklogReader:
        return BacklogReader(self._read, self._FOLDER)

    @property
    def durable(self) -> DurableReader:
        return DurableReader(self._read, self._AMONG.format(self._IDS), self._LISTED_ID)

    # Counts

    def counts(self, match: Match) -> dict[JobState, int]:
        """By state, for the match's wire name, queue and tag. Nothing else of it is applied."""
        if match.tag is not None:
            pieces = {"kind": listing.kind(match), "live_state": listing.STATE_OF_STAGE}
            sql = statement("counts_of_tag").format(**pieces)
            found = self._read(tuple[JobState, int], sql, **_values(match))
            return dict.fromkeys(JobState, 0) | dict(found)
        unfinished = "true" if match.states - FINAL else "false"
        sql = statement("counts").format(kind=listing.kind(match), unfinished=unfinished)
        [row] = self._read(tuple[int, ...], sql, scan=True, **_values(match))
        return dict(zip(JobState, row, strict=True))

    def totals(self) -> list[Total]:
        return self._read(Total, statement("totals"), scan=True)

    def depths(self, now: int) -> list[Depth]:
        return self._read(Depth, statement("depths", self._FOLDER), scan=True, now=now)

    def cohorts(self, now: int) -> list[Cohort]:
        return self._read(Cohort, statement("cohorts", self._FOLDER), scan=True, now=now)

    def keys(self, now: int, queue: str, key: str | None, limit: int) -> list[KeyRow]:
        """The longest wait first."""
        sql = statement("keys")
        return self._read(KeyRow, sql, True, now=now, queue=queue, key=key or "", limit=limit)

    def id_range(self) -> tuple[int, int]:
        """The lowest and the highest id of the stored jobs, or zeros."""
        ends = (f"coalesce((SELECT {end}(id) FROM backwave.jobs), 0)" for end in ("min", "max"))
        return self._read(tuple[int, int], f"SELECT {', '.join(ends)}")[0]

    def unfinished_kinds(self) -> list[tuple[str, str]]:
        """The pairs of wire name and queue that unfinished jobs have."""
        return self._read(tuple[str, str], "SELECT DISTINCT name, queue FROM backwave.live", True)

    def rules(self) -> dict[str, QueueSettings]:
        sql = f"SELECT {', '.join(QueueSettings.__struct_fields__)} FROM backwave.queues"
        return {rules.name: rules for rules in self._read(QueueSettings, sql, scan=True)}

    def budgets(self) -> dict[str, BudgetSettings]:
        sql = f"SELECT {', '.join(BudgetSettings.__struct_fields__)} FROM backwave.budgets"
        return {budget.name: budget for budget in self._read(BudgetSettings, sql, scan=True)}

    def next_expiry(self, now: int) -> int | None:
        """No waiting job expires after `now` and before this."""
        sql = f"SELECT min(expires_at) FROM {self._EXPIRIES} WHERE expires_at > :now"
        return self._read(tuple[int | None], sql, now=now)[0][0]

    def running(self) -> dict[str, list[Running]]:
        """By worker."""
        sql = (
            "SELECT worker, queue, name, count(*) FROM backwave.live WHERE stage = 'leased' "
            "GROUP BY worker, queue, name"
        )
        found: dict[str, list[Running]] = {}
        for row in self._read(Running, sql):
            found.setdefault(row.worker, []).append(row)
        return found

    def activity(self, queue: str | None, since: int, step: int) -> list[ActivityRow]:
        sql = statement("activity").format(kind=listing.kind(Match(queue=queue)))
        return self._read(ActivityRow, sql, scan=True, queue=queue, since=since, step=step)

    def errors(self, match: Match, limit: int) -> list[tuple[str, str, str, int, int, int]]:
        """Wire name, error, example, count, last instant and last id, for the largest groups."""
        kind = listing.kind(match)
        if match.tag is not None:
            kind += " AND (SELECT true FROM backwave.tags WHERE tag = :tag AND job_id = f.id)"
        sql = statement("errors").format(kind=kind, pattern=listing.ERROR_PATTERN)
        return self._read(tuple[str, str, str, int, int, int], sql, **_values(match), limit=limit)

    def expired(self, since: int) -> dict[str, int]:
        """How many jobs of each queue have expired since then."""
        return dict(self._read(tuple[str, int], statement("expired"), since=since, error=EXPIRED))

    def observers(self) -> list[tuple[str, list[JobState], int, int]]:
        """Name, states, backlog and most tries."""
        sql = statement("observers").format(states=self._STATES)
        return [
            (name, [JobState(state) for state in self._list(states)], backlog, tries)
            for name, states, backlog, tries in self._query(sql, {}, True)
        ]

    # Workflows

    def workflows(self, first: int, before: int, limit: int) -> list[StepCount]:
        """For the newest `limit` workflows from id `first` on, newest first."""
        sql = statement("workflows").format(live_state=listing.STATE_OF_STAGE)
        return self._read(StepCount, sql, first=first, before=before, limit=limit)

    def steps(self, workflow_id: int) -> list[StepInfo]:
        sql = (
            "SELECT id, name, queue, state, parents FROM backwave.job_rows "
            "WHERE workflow_id = :id ORDER BY id + 0"
        )
        return [
            StepInfo(job_id, name, queue, JobState(state), tuple(self._list(parents) or ()))
            for job_id, name, queue, state, parents in self._query(sql, {"id": workflow_id}, False)
        ]

    def _read(self, kind: type[T], sql: str, /, scan: bool = False, **values: object) -> list[T]:
        rows: Sequence[object] = self._query(sql, values, scan)
        return [msgspec.convert(row, kind, strict=False) for row in rows]


def _values(match: Match) -> dict[str, Any]:
    start = (match.error or "").partition(WILDCARD)[0]
    named = {"queue": match.queue, "name": match.name, "tag": match.tag}
    return {**named, "error": match.error, "error_start": start}


def _json(ids: Iterable[int]) -> str:
    return msgspec.json.encode(list(ids)).decode()


def query_of(reader: Reader) -> Callable[..., Any]:
    """The one call through which it reaches its database."""
    return reader._query  # noqa: SLF001


def reading_through(reader: Reader, query: Callable[..., Any]) -> Reader:
    """A copy that makes `query` in place of that call."""
    vars(other := copy.copy(reader))["_query"] = query
    return other
