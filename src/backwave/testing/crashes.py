"""Ending an attempt just after a checkpoint, as the death of its worker would."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import NamedTuple

from backwave.core.attempts import HeldLease
from backwave.core.errors import ConfigurationError
from backwave.core.stop_signal import StopReason
from backwave.jobs.current import Attempt, CurrentJob, attempt_of, running
from backwave.jobs.durable.api import journal_of
from backwave.store.durable import Kind


class Crashed(BaseException):
    """The handler's worker is dead, as far as the store can tell."""


class _Wanted(NamedTuple):
    key: str | None
    job: str | int | None
    """A wire name or an id."""
    shard: str | None

    def __str__(self) -> str:
        step = "any checkpoint" if self.key is None else repr(self.key)
        return step if self.job is None else f"{step} of job {self.job!r}"


class Crashes:
    def __init__(self) -> None:
        self._wanted: list[_Wanted] = []
        self._dead: set[HeldLease] = set()
        self._unexpired: list[Attempt] = []
        self._lock = threading.Lock()

    def add(self, key: str | None, job: str | int | None, shard: str | None) -> None:
        self._wanted.append(_Wanted(key, job, shard))

    def around(self, job: CurrentJob) -> AbstractContextManager[None]:
        """An `around_job` hook."""
        journal_of(job).watchers.append(partial(self._watch, attempt_of(job)))
        return nullcontext()

    def refuse_the_dead(self) -> None:
        """Python cannot end a handler that catches `Crashed`, but it can be kept from the store."""
        if (job := running.get(None)) and attempt_of(job).lease in self._dead:
            raise Crashed

    def expire(self) -> list[HeldLease]:
        """End the leases of crashed attempts now, for the reaper to find, and return them."""
        ended = []
        for attempt in [*self._unexpired]:
            lease, app_context, worker = attempt
            answer = app_context.engine.backend.heartbeat(
                app_context.now(), worker, {lease.id: lease.attempt}, 0, {}
            )
            if answer.renewed or answer.stale:  # If not, a transaction has the job locked.
                self._unexpired.remove(attempt)
                ended.append(lease)
        return ended

    def call_off(self) -> None:
        self._wanted.clear()

    def check_all_happened(self) -> None:
        """A test whose crash never came has proved nothing."""
        if self._wanted:
            raise ConfigurationError(
                f"The crash after {self._wanted[0]} never happened: check the key, and call "
                "crash_after before the run that stores it."
            )

    @contextmanager
    def _watch(self, attempt: Attempt, kind: Kind, key: str) -> Iterator[None]:
        yield
        lease = attempt.lease
        with self._lock:
            if lease not in self._dead:
                if (wanted := self._wanted_of(lease, key)) is None:
                    return
                self._wanted.remove(wanted)
                self._dead.add(lease)
                self._unexpired.append(attempt)
                lease.stop.send(StopReason.LEASE_LOST)
        raise Crashed

    def _wanted_of(self, lease: HeldLease, key: str) -> _Wanted | None:
        jobs = None, lease.name, lease.id
        here = (x for x in self._wanted if x.shard in (None, lease.shard))
        return next((x for x in here if x.key in (None, key) and x.job in jobs), None)
