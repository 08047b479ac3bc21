"""The running job, as its handler sees it."""

import asyncio
import math
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NamedTuple, TypeAlias

from backwave.core.attempts import HeldLease
from backwave.core.errors import BackwaveError, InvalidArguments
from backwave.core.handler_exceptions import on_signal
from backwave.core.instants import as_datetime, optional_datetime
from backwave.core.plain_codec import decode_context, encode_progress
from backwave.core.records import Extras
from backwave.core.stop_signal import StopReason
from backwave.jobs.app_context import AppContext
from backwave.jobs.durable.api import Durable
from backwave.jobs.durable.errors import Suspended
from backwave.jobs.parent_outputs import read_parent_outputs

_NO_EXTRAS = Extras(None, None, None, None, None)


class CurrentJob(Durable):
    """The running attempt at a job, as `current_job()` returns it."""

    __slots__ = ()

    def __init__(self, lease: HeldLease, app_context: AppContext, worker: str) -> None:
        self._lease = lease
        self._app_context = app_context
        self._worker = worker

    def __repr__(self) -> str:
        return f"<job {self.id} {self.name!r}, attempt {self.attempt}>"

    @property
    def id(self) -> int:
        """The job's id, the same on every attempt."""
        return self._lease.id

    @property
    def name(self) -> str:
        """The wire name."""
        return self._lease.name

    @property
    def queue(self) -> str:
        """The queue that it was claimed from."""
        return self._lease.queue

    @property
    def shard(self) -> str | None:
        """The shard that it was claimed from. None for an app with one store."""
        return self._app_context.shard

    @property
    def attempt(self) -> int:
        """The number of this attempt, from 1. A run after a snooze or a wait counts too."""
        return self._lease.attempt

    @property
    def failures(self) -> int:
        """How many attempts have failed so far. This is what `max_attempts` limits."""
        return self._lease.failures

    @property
    def enqueued_at(self) -> datetime:
        """When it was enqueued, in UTC."""
        return as_datetime(self._lease.enqueued_at)

    @property
    def scheduled_for(self) -> datetime | None:
        """The tick of the schedule that enqueued the job, or None. A retry keeps it."""
        return optional_datetime((self._lease.extras or _NO_EXTRAS).scheduled_for)

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags that it was enqueued with."""
        return (self._lease.extras or _NO_EXTRAS).tags or ()

    @property
    def context(self) -> dict[str, Any]:
        """What the app's `context` function returned at the enqueue."""
        return decode_context((self._lease.extras or _NO_EXTRAS).context)

    @property
    def cancelled(self) -> bool:
        """Whether the handler should stop, after a cancel, timeout, shutdown or lost lease."""
        return self._lease.stop.reason is not None

    @property
    def parent_outputs(self) -> dict[int, Any]:
        """The output of each parent that succeeded, by its id, as its handler's return type.

        The first use reads them from the store. Raises `NotFound` if a parent has been purged.
        """
        lease, app_context = self._lease, self._app_context
        if lease.parent_outputs is None:
            parents = (lease.extras or _NO_EXTRAS).parents or ()
            lease.parent_outputs = read_parent_outputs(app_context.engine, lease.id, parents)
        decode = app_context.decode_output
        return {job_id: decode(*got) for job_id, got in lease.parent_outputs.items()}

    async def aparent_outputs(self) -> dict[int, Any]:
        """The async form of `parent_outputs`."""
        return await asyncio.to_thread(lambda: self.parent_outputs)

    def progress(self, done: float, total: float | None = None) -> None:
        """Report how far the work has come. It does no I/O: the next heartbeat stores it."""
        for value in (done, 0 if total is None else total):
            if not isinstance(value, int | float) or not abs(value) < 2**63 or math.isnan(value):
                raise InvalidArguments(f"progress takes finite numbers, not {value!r:.50}.")
        self._lease.progress = encode_progress(done, total)

    def complete_in(self, tx: object, output: object = None) -> None:
        """Write this job's success on `tx`, so that it commits with the handler's own writes.

        Raises `StaleLease` if the job is no longer this attempt's: roll back then. What the
        handler returns afterwards is ignored, and if `tx` does not commit, the attempt has failed.
        """
        app_context = self._unless_suspended()
        app_context.engine.complete(app_context.now(), self._worker, self._lease, output, tx)

    async def acomplete_in(self, tx: object, output: object = None) -> None:
        """The async form of `complete_in`, for an async connection or session."""
        app_context = self._unless_suspended()
        await app_context.engine.acomplete(app_context.now(), self._worker, self._lease, output, tx)

    def _run_step(self, tx: object, key: str, fn: Any, args: Any, kwargs: Any) -> Any:
        """A thread of the handler's own starts with no current job, and `fn` may ask for it."""
        token = running.set(self)
        try:
            return super()._run_step(tx, key, fn, args, kwargs)
        finally:
            running.reset(token)

    def _unless_suspended(self) -> AppContext:
        if self._lease.stop.reason is StopReason.SUSPENDED:
            raise Suspended
        return self._app_context


class Attempt(NamedTuple):
    """What is behind a `CurrentJob`."""

    lease: HeldLease
    app_context: AppContext
    worker: str


def attempt_of(job: CurrentJob) -> Attempt:
    return Attempt(job._lease, job._app_context, job._worker)  # noqa: SLF001


Around: TypeAlias = Callable[
    [CurrentJob], AbstractContextManager[object] | AbstractAsyncContextManager[object]
]
"""An `around_job` hook."""

running: ContextVar[CurrentJob] = ContextVar("backwave.current_job")


def _note_signal(signal: Exception) -> None:
    if job := running.get(None):
        attempt_of(job).lease.signal = signal


on_signal.append(_note_signal)


def current_job() -> CurrentJob:
    """Return the job that this thread or task is running. Raises `LookupError` outside a job."""
    try:
        return running.get()
    except LookupError:
        raise NoCurrentJob(
            "current_job() works only inside a handler that a worker or a Harness runs."
        ) from None


class NoCurrentJob(BackwaveError, LookupError, RuntimeError):
    """`current_job()` was called where no job is running."""
