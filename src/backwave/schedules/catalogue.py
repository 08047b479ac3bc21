"""`app.schedules`. Every change is a read, then a write that lands only if nothing came between."""

import builtins
from collections.abc import Callable, Mapping
from datetime import tzinfo

from msgspec.structs import replace

from backwave.core.checks import check_count, check_text, reject_unknown_kwargs
from backwave.core.errors import NotFound, OperationRefused
from backwave.core.instants import Duration
from backwave.core.results import EnqueueResult, EnqueueStatus
from backwave.core.ticks import CatchUp, Definition, SkipReason
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call, shard_of
from backwave.jobs.options import MAX_AMOUNT
from backwave.schedules import stored
from backwave.schedules.declaring import check_name, check_size, define
from backwave.schedules.info import ScheduleInfo, describe
from backwave.store.async_wrappers import awaitable
from backwave.store.rows import ScheduleRow


class Schedules:
    """`app.schedules` adds, lists and changes schedules at run time."""

    def __init__(self, app_context: AppContext, declared: Mapping[str, Definition]) -> None:
        self._app_context = app_context
        self._definitions = declared

    @reject_unknown_kwargs
    def add(
        self,
        name: str,
        when: str | Duration,
        call: Call,
        *,
        timezone: str | tzinfo = "UTC",
        catch_up: CatchUp = "latest",
        overlap: bool = True,
    ) -> ScheduleInfo:
        """Store a schedule that any worker fires. Workers notice it within a poll interval.

        It replaces a schedule that was added under the same name, and keeps that one's pause.

        Args:
            name: Raises `OperationRefused` if the code declares a schedule of this name.
            when: See `App.schedule`.
            call: See `App.schedule`.
            timezone: See `App.schedule`.
            catch_up: See `App.schedule`.
            overlap: See `App.schedule`.
        """
        name = check_name(name)
        definition = define(name, when, call, timezone, catch_up, overlap)
        if (shard := shard_of(call)) and shard != self._app_context.shard:
            add = Schedules(self._app_context.named(shard), self._definitions).add
            return add(name, when, call, timezone=timezone, catch_up=catch_up, overlap=overlap)
        engine, budgets = self._app_context.engine, dict(self._app_context.budgets)
        if definition.options.cost:
            for each in engine.backend.reader.budgets().values():
                if each.amount or each.declared:
                    budgets[each.name] = each.amount or MAX_AMOUNT
        check_size(name, definition, engine.bounds, budgets)

        def added(read: ScheduleRow | None, now: int) -> ScheduleRow:
            if name in self._definitions or (read and read.is_declared):
                raise OperationRefused(
                    f"Schedule {name!r} is declared in code: change it there, choose another "
                    "name, or remove it first if no code declares it any more."
                )
            return stored.defined(read, name, definition, now, in_code=False)

        return self._describe(self._write(name, added))

    def get(self, name: str) -> ScheduleInfo | None:
        """The schedule of this name, if there is one."""
        row = self._read(check_name(name)) or self._unstored(name, self._app_context.now())
        return self._describe(row) if row else None

    @reject_unknown_kwargs
    def list(self, *, after: str | None = None, limit: int = 50) -> builtins.list[ScheduleInfo]:
        """Return a page of schedules, sorted by name.

        Args:
            after: For the next page, pass the last name of this one.
            limit: 50 by default, and at most `Bounds.max_page_size`.
        """
        engine, now = self._app_context.engine, self._app_context.now()
        start = check_text(after, "after") if after else ""
        limit = min(check_count(limit, "limit", most=2**63), engine.bounds.max_page_size)
        rows = {row.name: row for row in engine.backend.schedule_page(start, limit)}
        names = sorted({*rows, *(name for name in self._definitions if name > start)})[:limit]
        return [self._describe(self._existing(name, rows.get(name), now)) for name in names]

    def pause(self, name: str) -> ScheduleInfo:
        """Make no more jobs until `resume`, across restarts too. Raises `NotFound`."""

        def paused(read: ScheduleRow | None, now: int) -> ScheduleRow:
            return replace(self._existing(name, read, now), paused=True, next_at=None)

        return self._describe(self._write(check_name(name), paused))

    def resume(self, name: str) -> ScheduleInfo:
        """Go on from the next tick. Those that fell in the pause are recorded as skipped.

        It also restarts a schedule that a wrong clock took into the future. Raises `NotFound`.
        """
        keep = self._app_context.engine.bounds.max_recorded_skipped_ticks

        def resumed(read: ScheduleRow | None, now: int) -> ScheduleRow:
            row = self._existing(name, read, now)
            ahead = row.passed > now + stored.MAX_SKEW
            if not (row.paused or ahead):
                return row
            definition, row = stored.definition_of(row), _with_paused_ticks(row, now, keep)
            passed = now if ahead else max(row.passed, now)
            return stored.moved(replace(row, paused=False), definition, passed)

        return describe(self._write(check_name(name), resumed))

    def trigger(self, name: str) -> EnqueueResult:
        """Enqueue the schedule's job now, even if it is paused. Its ticks stay as they are.

        Raises `NotFound`, or `OperationRefused` if the job would break `overlap=False`.
        """
        name, backend = check_name(name), self._app_context.engine.backend
        while True:
            read, now = self._read(name), self._app_context.now()
            row = self._existing(name, read, now)
            if row.last_job_live and not stored.definition_of(row).overlap:
                raise OperationRefused(
                    f"Schedule {name!r} has overlap=False, and its job {row.last_job_id} has not "
                    "finished: wait for that job, or cancel it."
                )
            if saved := backend.save_schedules(now, [stored.change(read, row, [now], now)]):
                return EnqueueResult(
                    EnqueueStatus.OK, saved[name][0], self._app_context.chosen().shard
                )

    def remove(self, name: str) -> bool:
        """Delete a schedule, and say whether there was one. The jobs that it made stay."""
        if check_name(name) in self._definitions:
            raise OperationRefused(
                f"Schedule {name!r} is declared in code, so workers would bring it back: "
                "pause it, or delete its declaration first."
            )
        return self._app_context.engine.backend.delete_schedule(name)

    aadd = awaitable(add)
    aget = awaitable(get)
    alist = awaitable(list)
    apause = awaitable(pause)
    aresume = awaitable(resume)
    atrigger = awaitable(trigger)
    aremove = awaitable(remove)

    def _describe(self, row: ScheduleRow) -> ScheduleInfo:
        """The ticks of a pause are stored only when it ends, and are shown before."""
        keep = self._app_context.engine.bounds.max_recorded_skipped_ticks
        now = self._app_context.now()
        return describe(_with_paused_ticks(row, now, keep) if row.paused else row)

    def _read(self, name: str) -> ScheduleRow | None:
        return next(iter(self._app_context.engine.backend.schedules([name])), None)

    def _unstored(self, name: str, now: int) -> ScheduleRow | None:
        """A declared schedule as the first worker will store it."""
        if (definition := self._definitions.get(name)) is None:
            return None
        return stored.defined(None, name, definition, now, in_code=True)

    def _existing(self, name: str, read: ScheduleRow | None, now: int) -> ScheduleRow:
        if row := read or self._unstored(name, now):
            return row
        raise NotFound(f"There is no schedule {name!r}.")

    def _write(
        self, name: str, edit: Callable[[ScheduleRow | None, int], ScheduleRow]
    ) -> ScheduleRow:
        backend = self._app_context.engine.backend
        while True:
            read, now = self._read(name), self._app_context.now()
            row = edit(read, now)
            if row == read or backend.save_schedules(now, [stored.change(read, row, [], now)]):
                return row


def _with_paused_ticks(row: ScheduleRow, now: int, keep: int) -> ScheduleRow:
    ticks = stored.definition_of(row).timetable.last_ticks(row.passed, now, keep)
    return stored.with_skips(row, [(tick, SkipReason.PAUSED) for tick in ticks], keep)
