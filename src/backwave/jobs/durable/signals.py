"""Sending a job a value that it may be waiting for."""

import asyncio
import functools
import time
from enum import StrEnum

from msgspec import Struct

from backwave.core.checks import check_text
from backwave.core.errors import InvalidArguments, NotFound
from backwave.core.results import JobId, job_id_of
from backwave.jobs import routing
from backwave.jobs.app_context import AppContext
from backwave.jobs.destination import Destination
from backwave.jobs.durable.types import encode_value
from backwave.store.base import ambient_transaction, on_ambient_transaction
from backwave.store.contract import KeyBusy
from backwave.store.durable import Sent

_PAUSE = 0.05


class SignalStatus(StrEnum):
    """What became of a signal."""

    OK = "ok"
    """The signal was stored."""
    DUPLICATE = "duplicate"
    """The job already has a signal of that name, and keeps it."""
    FINISHED = "finished"
    """The job has ended, so nothing was stored."""


class SignalResult(Struct, frozen=True, repr_omit_defaults=True):
    """What `app.signal` returns. It is true only when the signal was stored."""

    status: SignalStatus
    shard: str | None = None

    def __bool__(self) -> bool:
        return self.status is SignalStatus.OK


def encode_signal(app_context: AppContext, name: str, value: object) -> tuple[str, str]:
    name = check_text(name, "A signal's name")
    limit = app_context.engine.bounds.max_payload_bytes
    return name, encode_value(value, f"Signal {name!r}", limit)


def send(app_context: AppContext, job: JobId, name: str, value: object, tx: object) -> SignalResult:
    to = _destination(app_context, job, tx)
    return routing.send(app_context, to, functools.partial(_send, job, name, value))


async def asend(
    app_context: AppContext, job: JobId, name: str, value: object, tx: object
) -> SignalResult:
    to = _destination(app_context, job, tx)
    return await routing.asend(app_context, to, functools.partial(_asend, job, name, value))


def _destination(app_context: AppContext, job: JobId, tx: object) -> Destination:
    return Destination(tx, getattr(job, "shard", None) if app_context.shards else None)


def _send(
    job: JobId, name: str, value: object, app_context: AppContext, tx: object
) -> SignalResult:
    engine, signal = app_context.engine, _Signal(app_context, job, name, value)
    if tx is None:
        tx = ambient_transaction(app_context.store)
    if tx is not None and (tx := engine.joined(tx)) is not None:
        return signal.result(signal.send_on(tx))
    while (sent := signal.try_to_send()) is None:
        time.sleep(_PAUSE)
    return signal.result(sent)


async def _asend(
    job: JobId, name: str, value: object, app_context: AppContext, tx: object
) -> SignalResult:
    engine, signal = app_context.engine, _Signal(app_context, job, name, value)
    if tx is not None and (tx := engine.joined(tx)) is not None:
        script = engine.raw_backend.enlist_signal(*signal.fields())
        return signal.result(await engine.arun_on(tx, script))
    if tx is None and (sent := await on_ambient_transaction(app_context.store, signal.send_on)):
        return signal.result(sent)
    while (sent := await asyncio.to_thread(signal.try_to_send)) is None:
        await asyncio.sleep(_PAUSE)
    return signal.result(sent)


class _Signal:
    def __init__(self, app_context: AppContext, job: JobId, name: str, value: object) -> None:
        self._app_context = app_context
        self._job_id = job_id_of(job)
        self._given_id = self._job_id or job
        self._name, self._value = encode_signal(app_context, name, value)
        self._most = app_context.engine.bounds.max_signals_per_job

    def fields(self) -> tuple[int, int, str, str, int]:
        return self._app_context.now(), self._job_id, self._name, self._value, self._most

    def send_on(self, tx: object) -> Sent:
        engine = self._app_context.engine
        return engine.run_on(tx, engine.raw_backend.enlist_signal(*self.fields()))

    def try_to_send(self) -> Sent | None:
        """None while an open transaction has sent the same, and may yet roll back."""
        try:
            return self._app_context.engine.backend.signal(*self.fields())
        except KeyBusy:
            return None

    def result(self, sent: Sent) -> SignalResult:
        if sent == "unknown":
            raise NotFound(f"There is no job {self._given_id!s:.40}. It may have been purged.")
        if sent == "too_many":
            raise InvalidArguments(
                f"Job {self._job_id} has {self._most:,} signals, which is max_signals_per_job: "
                "send it fewer, or raise the bound."
            )
        return SignalResult(SignalStatus(sent), self._app_context.shard)
