"""One attempt's view of its job's checkpoints, and what its steps and waits have under way."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack, nullcontext
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

from backwave.core.attempts import HeldLease
from backwave.core.checks import check_text
from backwave.core.errors import StaleLease, StoreUnavailable
from backwave.core.stop_signal import StopReason
from backwave.jobs.app_context import AppContext
from backwave.jobs.durable.errors import CheckpointError, Suspended
from backwave.store.durable import CheckpointRow, Holder, Kind

T = TypeVar("T")

Watcher: TypeAlias = Callable[[Kind, str], AbstractContextManager[object]]

inside: ContextVar[str | None] = ContextVar("backwave.checkpoint", default=None)
"""The key of the checkpoint whose function is running."""

_UNWATCHED = nullcontext()
_PAUSES = (0.05, 0.1, 0.25, 0.5, *[1.0] * 60)
_CALLS = {Kind.STEP: "checkpoint"}


class Journal:
    """Any of the handler's threads and tasks may use it."""

    def __init__(self, lease: HeldLease, app_context: AppContext, worker: str) -> None:
        self.lease = lease
        self.app_context = app_context
        self.engine = app_context.engine
        self.holder = Holder(lease.id, lease.attempt, worker)
        self.is_loaded = lease.attempt == 1
        self.watchers: list[Watcher] = []
        """Each surrounds every step and wait that is not replayed, up to its commit."""
        self.trace_context: Callable[[], str | None] | None = None
        """Gives what to store with children, so that their spans link to their gather's."""
        self._rows: dict[str, CheckpointRow] = {}
        self._used: set[str] = set()
        self._count = 0
        self._under_way = 0
        self._when_idle: list[Future[None]] = []
        self._is_stale = False
        self._lock = threading.Lock()
        self._loading = threading.Lock()

    def load(self) -> None:
        """Read what earlier attempts stored."""
        with self._loading:
            if not self.is_loaded:
                rows = self.patiently(lambda: self.engine.backend.checkpoints(self.lease.id))
                self._rows, self._count = {row.key: row for row in rows}, len(rows)
                self.is_loaded = True

    def begin(self, key: str, kind: Kind) -> CheckpointRow | None:
        """Take the key for this attempt, and give what is stored under it. Pair it with `end`."""
        check_text(key, "A checkpoint's key", error=CheckpointError)
        with self._lock:
            self.check_running()
            if self.lease.completing:
                raise CheckpointError(f"{key!r} comes after complete_in, which has ended the job.")
            if key in self._used:
                raise CheckpointError(
                    f"The key {key!r} was used twice in one run of job {self.lease.id}: give each "
                    'checkpoint and wait its own, as in f"page-{number}".'
                )
            if (row := self._rows.get(key)) is None:
                if self._count >= (most := self.engine.bounds.max_checkpoints_per_job):
                    raise CheckpointError(
                        f"Job {self.lease.id} has {most:,} checkpoints, which is "
                        "max_checkpoints_per_job: go on in another job, or raise the bound."
                    )
                self._count += 1
            elif row.kind is not kind:
                raise CheckpointError(
                    f"Job {self.lease.id} stored {key!r} as a {_CALLS.get(row.kind, row.kind)}, "
                    f"and it is now a {_CALLS.get(kind, kind)}: give that a new key."
                )
            self._used.add(key)
            self._under_way += 1
        return row

    def forget(self, key: str) -> None:
        """Nothing was stored under a new key, so the handler may try it again."""
        with self._lock:
            self._used.remove(key)
            self._count -= 1

    def end(self) -> None:
        with self._lock:
            self._under_way -= 1
            if self._under_way or not self._when_idle:
                return
            waiting, self._when_idle = self._when_idle, []
        for future in waiting:
            future.set_result(None)

    def suspend(self, at_once: bool = False) -> Future[None]:
        """Raise `Suspended`, or else give a future for when to try again.

        Steps that run beside the wait are stored first, or their work would be done again.
        """
        with self._lock:
            if self._under_way and not at_once:
                self._when_idle.append(future := Future[None]())
                future.set_running_or_notify_cancel()
                return future
            self.lease.stop.send(StopReason.SUSPENDED)
        raise Suspended

    def check_running(self) -> None:
        reason = self.lease.stop.reason
        if self._is_stale or reason is StopReason.LEASE_LOST:
            raise self.stale()
        if reason is not None:
            raise Suspended

    def stale(self) -> StaleLease:
        """The fence has refused a write, so no further step may start."""
        self._is_stale = True
        return StaleLease(
            f"Attempt {self.lease.attempt} at job {self.lease.id} no longer holds its lease, so it "
            "can store nothing more: another attempt does the work."
        )

    def value_of(self, row: CheckpointRow) -> str:
        """A large value is read only when it is needed."""
        if row.value is None:
            found = self.patiently(lambda: self.engine.backend.checkpoints(self.lease.id, row.key))
            if not found or found[0].value is None:
                raise self.stale()  # The job has ended, and was purged or started over.
            return found[0].value
        return row.value

    def patiently(self, call: Callable[[], T]) -> T:
        """Retry through an outage while the lease lasts, so that finished work is not lost."""
        for pause in _PAUSES:
            try:
                return call()
            except StoreUnavailable:
                self.check_running()
                time.sleep(pause)
        return call()

    def watched(self, kind: Kind, key: str) -> AbstractContextManager[object]:
        if not self.watchers:
            return _UNWATCHED
        with ExitStack() as stack:
            for watcher in self.watchers:
                stack.enter_context(watcher(kind, key))
            return stack.pop_all()
