"""The task that turns due ticks into jobs. Every worker runs it, and one write wins each tick."""

import heapq
import logging
from collections.abc import Mapping

from msgspec import ValidationError
from msgspec.structs import replace

from backwave.core.attempts import of_shard
from backwave.core.errors import ConfigurationError
from backwave.core.instants import MINUTE, NEVER, as_datetime
from backwave.core.messages import MaintenanceDone, MaintenanceSpec
from backwave.core.ticks import Definition, SkipReason, decide
from backwave.jobs.app_context import AppContext
from backwave.schedules import stored
from backwave.store.rows import ScheduleChange, ScheduleRow

BATCH = 100
_CLOCK_SAMPLE = 10

logger = logging.getLogger("backwave")


class Ticking:
    """Declared schedules wait in a heap, and the others in the store's index of next ticks.

    Only a worker that declares a schedule fires it, by its own definition. So two versions of an
    app never delete or undo each other's schedules: they share how far each one has passed.
    """

    def __init__(
        self, app_context: AppContext, declared: Mapping[str, Definition], interval: int
    ) -> None:
        self.spec = MaintenanceSpec("schedules", interval, polls=True)
        self._app_context = app_context
        self._declared = declared
        self._up_since = self._last_run_at = app_context.now()
        self._since = dict.fromkeys(declared, self._up_since)
        self._heap = sorted((-NEVER, name) for name in declared)
        self._must_check_clock = True
        self._warned: set[str] = set()

    def perform(self) -> MaintenanceDone:
        backend, now = self._app_context.engine.backend, self._app_context.now()
        self._notice_changes(now)
        added, next_added = backend.due_schedules(now, BATCH)
        if self._must_check_clock and next_added is not None:
            # A schedule that a wrong clock took ahead is never due, so it has to be looked for.
            for row in backend.schedule_page("", _CLOCK_SAMPLE):
                self._warn_if_ahead(row, now)
        self._must_check_clock = False

        names: list[str] = []
        while self._heap and self._heap[0][0] <= now and len(names) < BATCH:
            names.append(heapq.heappop(self._heap)[1])
        unsettled = set(names)
        try:
            read = {row.name: row for row in backend.schedules(names)} if names else {}
            wanted = [self._tick_declared(name, read.get(name), now) for name in names]
            wanted += [self._tick_added(row, now) for row in added if row.name not in unsettled]
            changes = [change for change in wanted if change]
            saved = backend.save_schedules(now, changes) if changes else {}
            unsettled = {change.row.name for change in changes} - saved.keys()
        finally:
            for name in names:
                self._queue(name, now, again=name in unsettled)

        next_at = min(
            NEVER if next_added is None else next_added,
            self._heap[0][0] if self._heap else NEVER,
            *(change.row.next_at or NEVER for change in changes if not change.row.is_declared),
        )
        more = bool(unsettled) or len(added) == BATCH or next_at <= now
        wait = None if next_at == NEVER else max(0, next_at - self._app_context.now())
        return MaintenanceDone(self.spec, any(saved.values()), 0 if more else wait, more)

    def _notice_changes(self, now: int) -> None:
        if now < self._last_run_at - stored.MAX_SKEW:
            logger.warning(
                "The clock stepped back from %s to %s. Schedules that ticked in between wait.",
                as_datetime(self._last_run_at),
                as_datetime(now),
            )
            self._heap = sorted((-NEVER, name) for name in self._since)
            self._up_since = min(self._up_since, now)
            self._since = {name: min(since, now) for name, since in self._since.items()}
            self._must_check_clock = True
            self._warned.clear()
        self._last_run_at = now
        if len(self._declared) > len(self._since):
            for name in self._declared.keys() - self._since.keys():
                self._since[name] = now
                heapq.heappush(self._heap, (-NEVER, name))

    def _queue(self, name: str, now: int, *, again: bool) -> None:
        if again:
            heapq.heappush(self._heap, (-NEVER, name))
            return
        # All ticks so far are settled, so even if the row is removed, none is fired again.
        self._since[name] = now
        # A paused schedule is read at each of its ticks too: that is how a resume is noticed.
        if (at := self._declared[name].timetable.next_after(now)) is not None:
            heapq.heappush(self._heap, (at, name))

    def _tick_declared(
        self, name: str, read: ScheduleRow | None, now: int
    ) -> ScheduleChange | None:
        definition = self._declared[name]
        row = stored.defined(read, name, definition, self._since[name], in_code=True)
        self._warn_if_ahead(row, now)
        return self._tick(read, row, definition, now)

    def _tick_added(self, row: ScheduleRow, now: int) -> ScheduleChange | None:
        try:
            return self._tick(row, row, stored.definition_of(row), now)
        except (ConfigurationError, ValidationError) as error:
            # For example, this host lacks its zone. Postpone it, so that it hides no other
            # schedule.
            if row.name not in self._warned:
                self._warned.add(row.name)
                logger.error("This worker cannot fire schedule %s. %s", self._title(row), error)
            return stored.change(row, replace(row, next_at=now + MINUTE), [], now)

    def _tick(
        self, read: ScheduleRow | None, row: ScheduleRow, definition: Definition, now: int
    ) -> ScheduleChange | None:
        ticks: list[int] = []
        if not row.paused:
            keep = self._app_context.engine.bounds.max_recorded_skipped_ticks
            decision = decide(
                definition,
                row.passed,
                now,
                up_since=self._up_since,
                busy=row.last_job_live,
                keep=keep,
            )
            ticks = decision.run
            row = stored.moved(row, definition, decision.passed)
            row = stored.with_skips(row, decision.skipped, keep)
            if missed := [at for at, reason in decision.skipped if reason is SkipReason.MISSED]:
                logger.info(
                    "Schedule %s skips ticks up to %s.", self._title(row), as_datetime(missed[-1])
                )
        return None if row == read else stored.change(read, row, ticks, now)

    def _title(self, row: ScheduleRow) -> str:
        return f"{row.name!r}{of_shard(self._app_context.shard)}"

    def _warn_if_ahead(self, row: ScheduleRow, now: int) -> None:
        if row.passed > now + stored.MAX_SKEW and row.name not in self._warned:
            self._warned.add(row.name)
            logger.warning(
                "Schedule %s has already passed %s, but the clock says %s: it stepped back, or "
                "another host's is ahead. No tick repeats, so the schedule waits until then. "
                "Resume it to go on from the present.",
                self._title(row),
                as_datetime(row.passed),
                as_datetime(now),
            )
