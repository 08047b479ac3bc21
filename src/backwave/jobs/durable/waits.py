"""Waiting for a time, a signal or children, without holding a worker."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any, Protocol

from backwave.core.enqueue_status import EnqueueStatus
from backwave.core.instants import Duration, as_datetime, instant, span
from backwave.jobs.call import Call
from backwave.jobs.durable.children import Outputs, batch_of, failure_of
from backwave.jobs.durable.errors import CheckpointError
from backwave.jobs.durable.journal import Journal, inside
from backwave.jobs.durable.types import read, reader_of
from backwave.store.base import is_in_atomic_block
from backwave.store.durable import END_OF_TIME, CheckpointRow, Kind, Waited
from backwave.store.rows import Batch

_NOT_YET: Any = object()


class Wait(Protocol):
    kind: Kind
    key: str

    def look(self, journal: Journal, row: CheckpointRow | None) -> Any:
        """What the handler gets, or `_NOT_YET`. It may block on the store."""


def run(journal: Journal, wait: Wait) -> Any:
    _refuse_inside_a_step(wait)
    if is_in_atomic_block(journal.app_context.store):
        raise CheckpointError(
            f"The {wait.kind} {wait.key!r} is inside `atomic()`, which waiting would roll back: "
            "wait before the block, or after."
        )
    journal.load()
    row = journal.begin(wait.key, wait.kind)
    try:
        result = wait.look(journal, row)
    finally:
        journal.end()
    while result is _NOT_YET:
        # Blocking a loop would also stop the steps that this waits for.
        journal.suspend(at_once=_is_on_a_loop()).result()
    return result


async def arun(journal: Journal, wait: Wait) -> Any:
    _refuse_inside_a_step(wait)
    if not journal.is_loaded:
        await asyncio.to_thread(journal.load)
    row = journal.begin(wait.key, wait.kind)
    try:
        if row is not None and row.kind is not Kind.GATHER and _needs_no_store(row):
            result = wait.look(journal, row)
        else:
            result = await asyncio.to_thread(wait.look, journal, row)
    finally:
        journal.end()
    while result is _NOT_YET:
        await asyncio.wrap_future(journal.suspend())
    return result


class Sleep:
    kind = Kind.SLEEP

    def __init__(self, key: str, until: Duration | datetime) -> None:
        self.key = key
        self._deadline = _deadline(until, f"The length of sleep {key!r}")

    def look(self, journal: Journal, row: CheckpointRow | None) -> Any:
        if row is None or row.state == "waiting":
            row = _row(_reach(journal, self, self._deadline(journal.app_context.now())))
        return _NOT_YET if row.state == "waiting" else None


class Receive:
    kind = Kind.RECEIVE

    def __init__(self, key: str, type_: Any, timeout: Duration | datetime | None) -> None:
        self.key = key
        self._deadline = None if timeout is None else _deadline(timeout, "timeout")
        if isinstance(type_, int | float | timedelta | datetime):
            raise CheckpointError(
                f"The second argument of receive is the type of signal {key!r}: to set a "
                "deadline, write timeout=."
            )
        try:
            self._reader = reader_of(type_)
        except TypeError as error:
            raise CheckpointError(f"Signal {key!r} could not be read from JSON: {error}.") from None

    def look(self, journal: Journal, row: CheckpointRow | None) -> Any:
        if row is None or (row.state == "waiting" and not row.has_signal):
            deadline = self._deadline(journal.app_context.now()) if self._deadline else None
            row = _row(_reach(journal, self, deadline))
        if row.state == "timed_out":
            at = as_datetime(row.deadline or 0)
            raise TimeoutError(f"No signal {self.key!r} had come by {at:%Y-%m-%d %H:%M:%S} UTC.")
        if not row.has_signal:
            return _NOT_YET
        stored = journal.value_of(row)
        try:
            return read(self._reader, stored)
        except Exception as error:
            raise CheckpointError(
                f"Signal {self.key!r} of job {journal.lease.id} has the wrong type ({error}): "
                "fix it with admin.replace_signal or `backwave signal --replace`, then retry "
                "the job."
            ) from None


class Gather:
    kind = Kind.GATHER

    def __init__(self, key: str, calls: Iterable[Call], return_exceptions: bool) -> None:
        self.key = key
        self._calls = calls
        self._return_exceptions = return_exceptions

    def look(self, journal: Journal, row: CheckpointRow | None) -> Any:
        if row is None or row.state == "waiting":
            waited = _reach(journal, self, None, None if row else self._calls)
            row = _row(waited)
            if waited.failed_child is None and row.state == "waiting":
                return _NOT_YET
            if waited.failed_child is not None and not self._return_exceptions:
                raise failure_of(journal, row, waited.failed_child)
        return Outputs(journal, row)


def _reach(
    journal: Journal, wait: Wait, deadline: int | None, calls: Iterable[Call] | None = None
) -> Waited:
    now, backend = journal.app_context.now, journal.engine.backend
    with journal.watched(wait.kind, wait.key):
        children: Batch | None = None if calls is None else batch_of(journal, wait.key, calls)
        waited = journal.patiently(
            lambda: backend.wait(now(), journal.holder, wait.key, wait.kind, deadline, children)
        )
        if waited.verdict == "stale":
            raise journal.stale()
        if waited.verdict == "cancelled":
            journal.suspend(at_once=True)  # The store cancels such a job when it is put back.
        if waited.verdict == "over_budget":
            advice = EnqueueStatus.COST_OVER_BUDGET.advice
            raise CheckpointError(f"A child of {wait.key!r} was refused, so none starts: {advice}")
    return waited


def _row(waited: Waited) -> CheckpointRow:
    assert waited.row is not None
    return waited.row


def _needs_no_store(row: CheckpointRow) -> bool:
    return row.value is not None if row.has_signal else row.state != "waiting"


def _deadline(until: Duration | datetime, what: str) -> Callable[[int], int]:
    """From the instant at which the wait is first reached to that at which it ends."""
    if isinstance(until, datetime):
        at = min(instant(until, what, CheckpointError), END_OF_TIME)
        return lambda now: at
    length = span(until, what, CheckpointError)
    return lambda now: now + length


def _refuse_inside_a_step(wait: Wait) -> None:
    if (step := inside.get()) is not None:
        raise CheckpointError(
            f"The {wait.kind} {wait.key!r} is inside checkpoint {step!r}, which would run again "
            "after the wait: wait before the checkpoint, or after."
        )


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
