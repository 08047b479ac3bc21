"""What is shown of a schedule."""

from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct

from backwave.core.instants import as_datetime, as_timedelta, optional_datetime
from backwave.core.plain_codec import decode_plain
from backwave.core.ticks import CatchUp, SkipReason
from backwave.core.timetable import Cron
from backwave.schedules.stored import definition_of, skips_of
from backwave.store.rows import ScheduleRow


class SkippedTick(Struct, frozen=True):
    """A tick that made no job."""

    at: datetime
    reason: SkipReason


class ScheduleInfo(Struct, frozen=True, kw_only=True):
    """A schedule as it stood when it was read."""

    name: str
    when: str | timedelta
    """The cron line, or the interval."""
    timezone: str
    explanation: str
    """`when` in English, such as "At 02:30 every day"."""
    job: str
    """The wire name of what it enqueues."""
    queue: str
    arguments: dict[str, Any]
    priority: int = 0
    cost: dict[str, int] = {}
    expires_in: timedelta | None = None
    """How long after its tick a job may still start."""
    catch_up: CatchUp
    overlap: bool
    in_code: bool
    """Whether `app.schedule` declared it. If so, only workers that declare it fire it."""
    paused: bool
    next_tick: datetime | None
    """None while it is paused. It stays in the past while no worker fires the schedule."""
    last_job_id: int | None
    skipped: tuple[SkippedTick, ...]
    """Oldest first, and at most `Bounds.max_recorded_skipped_ticks`."""


def describe(row: ScheduleRow) -> ScheduleInfo:
    definition = definition_of(row)
    table, options = definition.timetable, definition.options
    return ScheduleInfo(
        name=row.name,
        when=table.line if isinstance(table, Cron) else as_timedelta(table.length),
        timezone=table.timezone if isinstance(table, Cron) else "UTC",
        explanation=table.explain(),
        job=options.name,
        queue=options.queue,
        arguments=decode_plain(definition.payload),
        priority=options.priority,
        cost=dict(options.cost),
        expires_in=None if options.expires_in is None else as_timedelta(options.expires_in),
        catch_up=definition.catch_up,
        overlap=definition.overlap,
        in_code=row.is_declared,
        paused=row.paused,
        next_tick=optional_datetime(row.next_at),
        last_job_id=row.last_job_id,
        skipped=tuple(SkippedTick(as_datetime(at), reason) for at, reason in skips_of(row)),
    )
