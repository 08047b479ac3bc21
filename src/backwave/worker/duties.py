"""Housekeeping that every worker does. Each duty is safe on all of them at once."""

from typing import Protocol

from backwave.core.instants import DAY, SECOND
from backwave.core.messages import Chore, ChoreDone
from backwave.core.states import JobState
from backwave.jobs.binding import Binding
from backwave.store.rows import Presence

BATCH = 1_000
MINUTES_KEPT = DAY
PRESENCE_INTERVAL = 10 * SECOND

_LEASE_EXPIRED = "LeaseExpired: the worker died, froze or lost the database during this attempt."


class Duty(Protocol):
    """`perform` runs on a thread of its own, and is called again soon if it raises."""

    chore: Chore

    def perform(self) -> ChoreDone: ...


class Reaping:
    def __init__(self, binding: Binding, interval: int) -> None:
        self.chore = Chore("reap", interval)
        self._binding = binding

    def perform(self) -> ChoreDone:
        engine = self._binding.engine
        detail = _LEASE_EXPIRED if engine.records_detail else None
        reaped = engine.backend.reap(self._binding.now(), BATCH, detail)
        more = reaped == BATCH
        return ChoreDone(self.chore, reaped > 0, 0 if more else None, more)


class Settling:
    def __init__(self, binding: Binding) -> None:
        self.chore = Chore("settle", None)
        self._binding = binding

    def perform(self) -> ChoreDone:
        settled = self._binding.engine.backend.settle(self._binding.now(), BATCH)
        # What is left without progress is locked by someone else, most often for an instant.
        wait = (0 if settled.progressed else SECOND // 50) if settled.remaining else None
        return ChoreDone(self.chore, settled.progressed, wait, settled.remaining)


class Purging:
    def __init__(self, binding: Binding, interval: int) -> None:
        self.chore = Chore("purge", interval)
        self._binding = binding

    def perform(self) -> ChoreDone:
        engine, now = self._binding.engine, self._binding.now()
        limit = engine.bounds.max_purge_batch
        purged = [
            engine.backend.purge(now, JobState(state), now - kept, limit)
            for state, kept in self._binding.retention._spans().items()
        ]
        more = engine.backend.tidy(now, now - MINUTES_KEPT, limit) or limit in purged
        return ChoreDone(self.chore, wait=0 if more else None)


class Announcing:
    def __init__(self, binding: Binding, presence: Presence) -> None:
        self.chore = Chore("announce", PRESENCE_INTERVAL)
        self._binding = binding
        self._presence = presence

    def perform(self) -> ChoreDone:
        expires_at = self._binding.now() + 3 * PRESENCE_INTERVAL
        self._binding.engine.backend.announce(self._presence, expires_at)
        return ChoreDone(self.chore)
