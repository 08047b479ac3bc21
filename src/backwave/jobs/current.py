"""The running job, as its handler sees it."""

import logging
import math
from contextvars import ContextVar
from datetime import datetime
from typing import Any

import msgspec

from backwave.core.errors import BackwaveError, InvalidArguments, StaleLease
from backwave.core.instants import as_datetime, optional_datetime
from backwave.core.records import Extras, Lease
from backwave.jobs.app_context import AppContext
from backwave.jobs.enqueueing import enlists
from backwave.store.handles import arun_enlisted, run_enlisted
from backwave.store.outcome_groups import encode_output
from backwave.store.rows import Note
from backwave.store.scripts import Script

_NO_EXTRAS = Extras(None, None, None, None, None)


class CurrentJob:
    """One attempt at a job."""

    __slots__ = ("_app_context", "_lease", "_pretended", "_worker")

    def __init__(self, lease: Lease, app_context: AppContext, worker: str) -> None:
        self._lease = lease
        self._app_context = app_context
        self._worker = worker
        self._pretended: Note | None = None
        """What `complete_in` would have written, had the test harness not ignored its `tx`."""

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
    def attempt(self) -> int:
        """How many times it has been claimed, from 1."""
        return self._lease.attempt

    @property
    def failures(self) -> int:
        """How many of `max_attempts` it has spent so far."""
        return self._lease.failures

    @property
    def enqueued_at(self) -> datetime:
        """When it was enqueued, in UTC."""
        return as_datetime(self._lease.enqueued_at)

    @property
    def scheduled_for(self) -> datetime | None:
        """The tick of the schedule that made it, the same on every retry."""
        return optional_datetime((self._lease.extras or _NO_EXTRAS).scheduled_for)

    @property
    def tags(self) -> tuple[str, ...]:
        """The tags that it was enqueued with."""
        return (self._lease.extras or _NO_EXTRAS).tags or ()

    @property
    def context(self) -> dict[str, Any]:
        """What the app's `context` function returned at the enqueue."""
        context = (self._lease.extras or _NO_EXTRAS).context
        return msgspec.json.decode(context or "{}", type=dict[str, Any])

    @property
    def cancelled(self) -> bool:
        """Whether to stop now: for an operator, a timeout, a shutdown or a lost lease."""
        return self._lease.stop_reason is not None

    @property
    def parent_outputs(self) -> dict[int, Any]:
        """The output of each parent that succeeded, by its id, as its handler's return type."""
        decode = self._app_context.decode_output
        return {job_id: decode(*got) for job_id, got in (self._lease.parent_outputs or {}).items()}

    def progress(self, done: float, total: float | None = None) -> None:
        """Say how far the work has come. It does no I/O: the next heartbeat carries it."""
        for value in (done, 0 if total is None else total):
            if not isinstance(value, int | float) or not abs(value) < 2**63 or math.isnan(value):
                raise InvalidArguments(f"progress takes finite numbers, not {value!r:.50}.")
        self._lease.progress = f"[{done + 0},{'null' if total is None else total + 0}]"

    def complete_in(self, tx: object, output: object = None) -> None:
        """Write this job's success on `tx`, so that it commits with the handler's own writes.

        Raises `StaleLease` if the job is no longer this attempt's: roll back then. What the
        handler returns afterwards is ignored, and if `tx` does not commit, the attempt has failed.
        """
        if script := self._completion(output):
            run_enlisted(script, tx, self._app_context.engine.backend.dialect)

    async def acomplete_in(self, tx: object, output: object = None) -> None:
        """Like `complete_in`, on an async connection or session."""
        if script := self._completion(output):
            await arun_enlisted(script, tx, self._app_context.engine.backend.dialect)

    def _completion(self, output: object) -> Script[None] | None:
        engine = self._app_context.engine
        encoded = encode_output(self.id, output, engine.bounds)
        note = Note(output=encoded, progress=self._lease.progress)
        if enlists(engine):
            return self._complete(note)
        self._pretended = note
        return None

    def _complete(self, note: Note) -> Script[None]:
        lease, app_context = self._lease, self._app_context
        # Set first: from the write on, a heartbeat may find the job gone, which is no lost lease.
        before, lease.completing = lease.completing, True
        script = app_context.engine.backend.complete(
            app_context.now(), self._worker, lease.id, lease.attempt, note
        )
        try:
            if not (yield from script):
                raise StaleLease(
                    f"Attempt {lease.attempt} at job {lease.id} no longer holds its lease, so it "
                    "cannot complete: roll back, as another attempt does the work."
                )
        except BackwaveError:
            lease.completing = before
            raise


running: ContextVar[CurrentJob] = ContextVar("backwave.current_job")


def current_job() -> CurrentJob:
    """The job whose handler is running in this thread or task."""
    try:
        return running.get()
    except LookupError:
        raise NoCurrentJob(
            "current_job() works only inside a handler that a worker or a Harness runs."
        ) from None


class NoCurrentJob(BackwaveError, LookupError, RuntimeError):
    """`current_job()` was called where no job is running."""


class JobLogFilter(logging.Filter):
    """Gives each log record `job_id`, `job_name` and `job_attempt`: None outside a handler."""

    def filter(self, record: logging.LogRecord) -> bool:
        job = running.get(None)
        for name, value in log_fields(job._lease if job else None).items():
            record.__dict__.setdefault(name, value)
        return True


def log_fields(lease: Lease | None) -> dict[str, object]:
    return {
        "job_id": lease and lease.id,
        "job_name": lease and lease.name,
        "job_attempt": lease and lease.attempt,
    }
