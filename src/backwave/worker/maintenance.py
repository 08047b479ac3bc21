"""Housekeeping that every worker does. Each task is safe on all of them at once."""

from typing import Protocol

from backwave.core.instants import DAY, SECOND
from backwave.core.messages import MaintenanceDone, MaintenanceSpec
from backwave.core.settings import retention_spans
from backwave.core.states import JobState
from backwave.jobs.app_context import AppContext
from backwave.store.rows import Presence

BATCH = 1_000
MINUTES_KEPT = DAY
PRESENCE_INTERVAL = 10 * SECOND

_PURGE_ORDER = (JobState.DEAD_LETTERED, JobState.CANCELLED, JobState.SUCCEEDED)
"""A dead letter keeps the jobs that it cancelled, and both keep their parents."""

_LEASE_EXPIRED = "LeaseExpired: the worker died, froze or lost the database during this attempt."


class MaintenanceTask(Protocol):
    """`perform` runs on a thread of its own, and is called again soon if it raises."""

    spec: MaintenanceSpec

    def perform(self) -> MaintenanceDone: ...


class Reaping:
    def __init__(self, app_context: AppContext, interval: int) -> None:
        self.spec = MaintenanceSpec("reap", interval, polls=True)
        self._app_context = app_context

    def perform(self) -> MaintenanceDone:
        engine = self._app_context.engine
        detail = _LEASE_EXPIRED if engine.records_detail else None
        reaped = engine.backend.reap(self._app_context.now(), BATCH, detail)
        more = reaped == BATCH
        return MaintenanceDone(self.spec, reaped > 0, 0 if more else None, more)


class Settling:
    def __init__(self, app_context: AppContext) -> None:
        self.spec = MaintenanceSpec("settle", None)
        self._app_context = app_context

    def perform(self) -> MaintenanceDone:
        settled = self._app_context.engine.backend.settle(self._app_context.now(), BATCH)
        # If there was no progress, someone else has locked the rest, usually for a moment.
        wait = (0 if settled.progressed else SECOND // 50) if settled.remaining else None
        return MaintenanceDone(self.spec, settled.progressed, wait, settled.remaining)


class Purging:
    def __init__(self, app_context: AppContext, interval: int) -> None:
        self.spec = MaintenanceSpec("purge", interval)
        self._app_context = app_context

    def perform(self) -> MaintenanceDone:
        engine, now = self._app_context.engine, self._app_context.now()
        limit = engine.bounds.max_purge_batch
        spans = retention_spans(self._app_context.retention)
        cutoffs = {state: now - spans[state] for state in _PURGE_ORDER}
        purged = [engine.backend.purge(now, state, cutoffs, limit) for state in cutoffs]
        actions_before = now - max(DAY, *spans.values())
        more = engine.backend.tidy(now, now - MINUTES_KEPT, limit, actions_before)
        return MaintenanceDone(self.spec, wait=0 if more or limit in purged else None)


class Announcing:
    def __init__(self, app_context: AppContext, presence: Presence) -> None:
        self.spec = MaintenanceSpec("announce", PRESENCE_INTERVAL)
        self._app_context = app_context
        self._presence = presence

    def perform(self) -> MaintenanceDone:
        expires_at = self._app_context.now() + 3 * PRESENCE_INTERVAL
        self._app_context.engine.backend.announce(self._presence, expires_at)
        return MaintenanceDone(self.spec)
