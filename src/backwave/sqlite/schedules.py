"""Reading schedules, and writing them together with the jobs of their ticks."""

from collections.abc import Sequence

from msgspec.json import Decoder
from msgspec.structs import replace

from backwave.sqlite.enqueueing import enqueue
from backwave.sqlite.statements import Stamp, Statements, one
from backwave.store.rows import ScheduleChange, ScheduleRow
from backwave.store.scripts import Script

sql = Statements("schedules")

_rows = Decoder(list[ScheduleRow], strict=False).decode


def named(names: Sequence[str]) -> Script[list[ScheduleRow]]:
    return _rows((yield from one(sql.named(names=list(names)))))


def page(after: str, limit: int) -> Script[list[ScheduleRow]]:
    return _rows((yield from one(sql.page(after=after, limit=limit))))


def due(now: int, limit: int) -> Script[tuple[list[ScheduleRow], int | None]]:
    ((rows, next_at),) = yield sql.due(now=now, limit=limit)
    return _rows(rows), next_at


def save(stamp: Stamp, changes: list[ScheduleChange]) -> Script[dict[str, list[int]]]:
    stored = {row.name: row for row in (yield from named([c.row.name for c in changes]))}
    written: dict[str, list[int]] = {}
    rows = []
    for change in sorted(changes, key=lambda change: change.row.name):
        name = change.row.name
        if name not in written and _is_as_read(stored.get(name), change):
            ids = (yield from enqueue(stamp, change.batch)).ids if change.batch else []
            written[name] = ids
            rows.append(replace(change.row, last_job_id=ids[-1] if ids else None))
    if rows:
        yield sql.save(rows=rows)
    return written


def delete(name: str) -> Script[bool]:
    return bool((yield sql.delete(name=name)))


def _is_as_read(stored: ScheduleRow | None, change: ScheduleChange) -> bool:
    if stored is None:
        return change.row.revision == 0
    return (stored.revision, stored.passed) == (change.row.revision, change.was_passed)
