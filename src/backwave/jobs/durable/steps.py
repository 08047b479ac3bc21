"""Running a step once: its result is stored, and later attempts get that."""

import asyncio
import inspect
import uuid
from collections.abc import Callable
from typing import Any

from backwave.core.attempts import HeldLease
from backwave.core.codec import TooLarge
from backwave.core.conversion import Reader
from backwave.core.errors import InvalidArguments, StoreUnavailable
from backwave.jobs.durable.errors import CheckpointError
from backwave.jobs.durable.journal import Journal, inside
from backwave.jobs.durable.types import encode_value, read, result_reader
from backwave.store.base import is_in_atomic_block
from backwave.store.durable import Kind, StepResult
from backwave.store.scripts import Script

_STEP = Kind.STEP
_NAMESPACE = uuid.UUID("6f0c3c5e-5b0e-4b8e-9d53-0b6a1f6c2d47")


def run(
    journal: Journal,
    tx: object,
    key: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    reader, engine = result_reader(key, function), journal.engine
    if tx is None and is_in_atomic_block(journal.app_context.store):
        raise CheckpointError(
            f"Checkpoint {key!r} is inside `atomic()`, which may yet roll back: move it out of the "
            "block, or commit it with the block by using `checkpoint_in(connection, ...)`."
        )
    if not journal.is_loaded:
        journal.load()
    if tx is not None and (tx := engine.joined(tx)) is not None:
        engine.run_on(tx, _nothing())
    row = journal.begin(key, _STEP)
    try:
        if row is not None:
            return _replayed(key, reader, journal.value_of(row))
        with journal.watched(_STEP, key):
            token = inside.set(key)
            try:
                step, value = _storable(journal, key, reader, function(*args, **kwargs))
            except BaseException:
                journal.forget(key)
                raise
            finally:
                inside.reset(token)
            if not (_save(journal, step) if tx is None else engine.run_on(tx, _on(journal, step))):
                raise journal.stale()
        return value
    finally:
        journal.end()


async def arun(
    journal: Journal,
    tx: object,
    key: str,
    function: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    reader, engine = result_reader(key, function), journal.engine
    if not journal.is_loaded:
        await asyncio.to_thread(journal.load)
    if tx is not None and (tx := engine.joined(tx)) is not None:
        await engine.arun_on(tx, _nothing())
    row = journal.begin(key, _STEP)
    try:
        if row is not None:
            stored = row.value or await asyncio.to_thread(journal.value_of, row)
            return _replayed(key, reader, stored)
        with journal.watched(_STEP, key):
            token = inside.set(key)
            try:
                if inspect.isawaitable(result := function(*args, **kwargs)):
                    result = await result
                step, value = _storable(journal, key, reader, result)
            except BaseException:
                journal.forget(key)
                raise
            finally:
                inside.reset(token)
            if tx is not None:
                is_stored = await engine.arun_on(tx, _on(journal, step))
            else:
                try:
                    is_stored = await engine.saver.asave(journal.app_context.now(), step)
                except StoreUnavailable:
                    is_stored = await asyncio.to_thread(_save, journal, step)
            if not is_stored:
                raise journal.stale()
        return value
    finally:
        journal.end()


def checkpoint_id(lease: HeldLease) -> str:
    if (key := inside.get()) is None:
        raise CheckpointError("checkpoint_id has a value only inside a checkpoint's function.")
    # Including the time keeps two databases that call one provider from sharing ids.
    return str(uuid.uuid5(_NAMESPACE, f"{lease.id}/{lease.enqueued_at}/{key}"))


def _storable(journal: Journal, key: str, reader: Reader, result: object) -> tuple[StepResult, Any]:
    """What to store, and the result as every attempt will get it."""
    if inspect.iscoroutine(result):
        result.close()
        raise CheckpointError(f"The function of checkpoint {key!r} is async: use `acheckpoint`.")
    journal.check_running()  # A step that was told to stop may have done so half-way.
    most = journal.engine.bounds.max_checkpoint_bytes
    try:
        stored = encode_value(result, "it", most)
        value = read(reader, stored)
    except TooLarge as refusal:
        raise CheckpointError(
            f"The result of checkpoint {key!r} is {refusal.size} bytes, but max_checkpoint_bytes "
            f"is {most}: return a reference to the data, or raise the bound."
        ) from None
    except InvalidArguments as error:
        raise CheckpointError(f"Checkpoint {key!r} has a result, but {error}") from None
    except Exception as error:
        raise CheckpointError(
            f"The result of checkpoint {key!r} does not fit its function's return annotation "
            f"({error}): change one of them."
        ) from None
    holder = journal.holder
    return StepResult(holder.job_id, holder.attempt, holder.worker, key, stored), value


def _replayed(key: str, reader: Reader, stored: str) -> Any:
    try:
        return read(reader, stored)
    except Exception as error:
        raise CheckpointError(
            f"The stored result of checkpoint {key!r} does not fit its function's return "
            f"annotation ({error}): give it a new key, or retry the job from that checkpoint."
        ) from None


def _save(journal: Journal, step: StepResult) -> bool:
    return journal.patiently(lambda: journal.engine.saver.save(journal.app_context.now(), step))


def _on(journal: Journal, step: StepResult) -> Script[bool]:
    journal.lease.enlisted = True
    return journal.engine.backend.enlist_checkpoint(journal.app_context.now(), step)


def _nothing() -> Script[None]:
    """Running this refuses an unusable `tx` before the step has written on it."""
    yield from ()
