"""Reading the jobs that a claim takes before a given one. No read grows with the backlog."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import NamedTuple, Protocol, TypeVar

from msgspec.json import decode, encode

from backwave.store.reader_rows import Backlog, Contender, JobRow
from backwave.store.rounds import Round
from backwave.store.sql_sections import sections

T = TypeVar("T")

MAX_AHEAD = 10_000
_KEYS_SEARCHED = 32
"""As in a claim: a fair queue's keys that have nothing due cost a read each."""


class Ahead(NamedTuple):
    jobs: int
    is_partial: bool
    """The count stopped at `MAX_AHEAD`."""

    @classmethod
    def total(cls, parts: Sequence["Ahead"]) -> "Ahead":
        jobs = sum(part.jobs for part in parts)
        return cls(min(jobs, MAX_AHEAD), jobs > MAX_AHEAD or any(x.is_partial for x in parts))


class Read(Protocol):
    def __call__(
        self, kind: type[T], sql: str, /, scan: bool = False, **values: object
    ) -> list[T]: ...


@functools.cache
def _statements(folder: str) -> dict[str, str]:
    pieces: dict[str, str] = {}
    for path in ("store/sql/spending", "store/sql/backlogs", f"{folder}/backlogs"):
        pieces |= sections(files("backwave").joinpath(f"{path}.sql"))
    return {name: sql.format(**pieces) for name, sql in pieces.items()}


class BacklogReader:
    """`reader.backlogs`. `folder` holds the store's own statements."""

    def __init__(self, read: Read, folder: str) -> None:
        self._read = read
        self._sql = _statements(folder)

    def of_queue(self, queue: str, lowest: int) -> list[Backlog]:
        """From priority `lowest` up. Plain jobs belong to none, and some may be empty."""
        return self._read(Backlog, self._sql["of_queue"], queue=queue, lowest=lowest)

    def costed(self) -> list[Backlog]:
        """Those of every queue whose jobs have a cost."""
        return self._read(Backlog, self._sql["costed"])

    def oldest(self, now: int, backlog: Backlog, most: int) -> list[Contender]:
        """Its first due jobs."""
        jobs = [job for keyless in (True, False) for job in self._part(now, backlog, keyless, most)]
        return sorted(jobs, key=lambda job: (job.due_at, job.id))[:most]

    def next_in_turn(self, now: int, backlog: Backlog) -> Contender | None:
        """The due job that a fair queue would start next. None if none was found in few looks."""
        [(stored,)] = self._read(tuple[str], self._sql["turns"], queue=backlog.queue)
        turns = decode(stored, type=dict[int, dict[str, Round]]).get(backlog.priority, {})
        own = turns.get(backlog.budgets)
        after = (own or max(turns.values(), default=Round(0, ""))).key
        if own and own.is_closed:
            if keyless := self._part(now, backlog, True, 1):
                return keyless[0]
            after = ""
        for _ in range(_KEYS_SEARCHED):
            sql, values = self._sql["next_key"], {**_where(backlog), "after": after}
            if found := self._read(tuple[str, int, str, str, int, int, str], sql, False, **values):
                after, job = found[0][0], Contender(*found[0][1:])
                if job.due_at <= now:
                    return job
            elif (keyless := self._part(now, backlog, True, 1)) or not after:
                return next(iter(keyless), None)
            else:
                after = ""
        return None

    def last_chances(self, lowest: int) -> list[Contender]:
        """Those with a cost, from priority `lowest` up."""
        return self._read(Contender, self._sql["last_chances"], lowest=lowest)

    def count(
        self,
        queue: str,
        backlogs: Iterable[Backlog],
        before: tuple[int, int],
        names: list[str],
        *,
        plain: bool,
        keyed: bool = True,
    ) -> Ahead:
        """The jobs of these wire names before a due time and id, up to `MAX_AHEAD`.

        `plain` adds those that belong to no backlog, and `keyed` those with a limit key.
        """
        kinds = (True, False) if keyed else (True,)
        parts = [(each.priority, each.budgets, keyless) for each in backlogs for keyless in kinds]
        values: dict[str, object] = {"queue": queue, "parts": encode(parts).decode()}
        wanted = {"count_plain": plain, "count_ranked": bool(parts)}
        return Ahead.total([self._count(x, before, names, values) for x in wanted if wanted[x]])

    def count_of_key(
        self, backlog: Backlog, key: str, before: tuple[int, int], names: list[str]
    ) -> Ahead:
        return self._count("count_of_key", before, names, {**_where(backlog), "key": key})

    def debounce(self, job: JobRow) -> tuple[bool, int | None]:
        """Whether a further enqueue can move the job's start, and how far if there is a bound."""
        sql = self._sql["debounce"]
        found = [] if job.attempt else self._read(tuple[int | None], sql, id=job.id)
        return (True, found[0][0]) if found else (False, None)

    def needs_schema_2(self, job: JobRow) -> bool:
        """Whether a worker of schema 1 leaves this waiting job to newer ones."""
        return bool(self._read(tuple[int], self._sql["needs_schema_2"], id=job.id))

    def spent(self, now: int) -> Counter[str]:
        """Of each budget, in its last period."""
        return Counter(dict(self._read(tuple[str, int], self._sql["spent"], now=now)))

    def frees_at(self, now: int, queue: str, key: str, per: int, allowed: int) -> int | None:
        """When at most `allowed` of a key's rate will be spent, or None if that is so now.

        For a budget, `queue` is empty and `key` is its name.
        """
        sql = self._sql["frees_at"]
        found = self._read(tuple[int], sql, now=now, queue=queue, key=key, per=per, allowed=allowed)
        return found[0][0] if found else None

    def _part(self, now: int, backlog: Backlog, keyless: bool, most: int) -> list[Contender]:
        sql = self._sql["oldest"]
        return self._read(
            Contender, sql, False, **_where(backlog), keyless=keyless, now=now, most=most
        )

    def _count(
        self, statement: str, before: tuple[int, int], names: list[str], values: dict[str, object]
    ) -> Ahead:
        values = {**values, "due_at": before[0], "id": before[1], "names": encode(names).decode()}
        sql = self._sql[statement]
        [(known, seen)] = self._read(tuple[int, int], sql, False, most=MAX_AHEAD, **values)
        return Ahead(known, seen >= MAX_AHEAD)


def _where(backlog: Backlog) -> dict[str, object]:
    return {"queue": backlog.queue, "priority": backlog.priority, "budgets": backlog.budgets}
