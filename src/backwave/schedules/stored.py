"""A schedule's stored row: reading it, and the rows that follow from it."""

from msgspec import json
from msgspec.structs import replace

from backwave.core.instants import MINUTE
from backwave.core.ticks import Definition, Skip, runs
from backwave.store.rows import (
    ADDED_EXTENDED,
    DECLARED_EXTENDED,
    Batch,
    ScheduleChange,
    ScheduleRow,
)

MAX_SKEW = MINUTE
"""A schedule that has passed an instant further ahead than this met a clock that was wrong."""

_definition = json.Decoder(Definition).decode
_skips = json.Decoder(list[Skip]).decode


def definition_of(row: ScheduleRow) -> Definition:
    return _definition(row.definition)


def skips_of(row: ScheduleRow) -> list[Skip]:
    return _skips(row.skipped)


def defined(
    row: ScheduleRow | None, name: str, definition: Definition, since: int, *, in_code: bool
) -> ScheduleRow:
    """`row` with this definition. A new timetable has no ticks to catch up from before `since`."""
    text = json.encode(definition).decode()
    if definition.options.is_extended:
        text, in_code = (DECLARED_EXTENDED if in_code else ADDED_EXTENDED) + text[1:], True
    if row is None:
        row = ScheduleRow(name, 0, text, in_code, False, since, None, "[]")
    elif (row.definition, row.in_code) == (text, in_code):
        return row
    same_ticks = definition_of(row).timetable == definition.timetable
    passed = row.passed if same_ticks else max(row.passed, since)
    return moved(replace(row, definition=text, in_code=in_code), definition, passed)


def moved(row: ScheduleRow, definition: Definition, passed: int) -> ScheduleRow:
    next_at = None if row.paused else definition.timetable.next_after(passed)
    return replace(row, passed=passed, next_at=next_at)


def with_skips(row: ScheduleRow, skips: list[Skip], keep: int) -> ScheduleRow:
    if not skips:
        return row
    return replace(row, skipped=json.encode([*skips_of(row), *skips][-keep:]).decode())


def change(
    read: ScheduleRow | None, row: ScheduleRow, ticks: list[int], now: int
) -> ScheduleChange:
    """Write `row` and the jobs of `ticks`, unless someone has written since `read` was read."""
    batch = Batch(runs(row.name, definition_of(row), ticks, now), len(ticks)) if ticks else None
    return ScheduleChange(row, (read or row).passed, batch)
