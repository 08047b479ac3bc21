"""Turning the way that a handler ended into the outcome of its attempt."""

import logging
from contextlib import suppress

from backwave.core.attempts import HeldLease, Outcome, of_shard
from backwave.core.errors import JobOutputTooLarge
from backwave.core.failures import describe, describe_stack
from backwave.core.handler_exceptions import (
    ParentOutputsUnavailable,
    PermanentFailure,
    RetryAfter,
    Snooze,
)
from backwave.core.instants import SECOND, span
from backwave.core.retry import Retry, default_delay, retry_delay
from backwave.core.states import Cause, JobState
from backwave.core.stop_signal import StopReason

logger = logging.getLogger("backwave")

_AFTER_OUTAGE = 5 * SECOND


def raised(lease: HeldLease, retry: Retry, error: BaseException) -> Outcome:
    signal = _unwrapped(error)
    kind = type(signal)  # `isinstance` would ask the exception itself, which may raise.
    delay = _asked_delay(signal)
    if issubclass(kind, Snooze) and delay is not None:
        return Outcome(lease, JobState.PENDING, Cause.SNOOZE, delay=delay)
    if kind is ParentOutputsUnavailable:
        logger.warning(
            "%s The job%s is put back, with no failure counted.", signal, of_shard(lease.shard)
        )
        return Outcome(lease, JobState.PENDING, Cause.RELEASED, delay=_AFTER_OUTAGE)
    if issubclass(kind, PermanentFailure | JobOutputTooLarge):
        return Outcome(lease, JobState.DEAD_LETTERED, Cause.ERROR, detail=describe(signal))
    return _failed(lease, retry, Cause.ERROR, describe(error), delay)


def _unwrapped(error: BaseException) -> BaseException:
    """The lone exception in a group, as a task group wraps it."""
    members = vars(BaseExceptionGroup)["exceptions"].__get__
    while issubclass(type(error), BaseExceptionGroup) and len(members(error)) == 1:
        [error] = members(error)
    return error


def _asked_delay(signal: BaseException) -> int | None:
    try:
        return span(signal.delay, "delay") if isinstance(signal, Snooze | RetryAfter) else None
    except BaseException:
        return None  # A subclass that set no usable delay is an ordinary failure.


def interrupted(lease: HeldLease, retry: Retry, timeout: float | None) -> Outcome:
    """A handler that was told to stop may have stopped half-way, so its return is not a success."""
    if lease.stop.reason is StopReason.TIMEOUT:
        detail = f"TimeoutError: the handler timed out after {timeout:g} s."
        return _failed(lease, retry, Cause.TIMEOUT, detail + describe_stack(lease.hung_at))
    if lease.stop.reason is StopReason.CANCELLED:
        return Outcome(lease, JobState.CANCELLED, Cause.OPERATOR)
    if lease.stop.reason is StopReason.SUSPENDED:
        return Outcome(lease, JobState.PENDING, Cause.SUSPENDED)
    return Outcome(lease, JobState.PENDING, Cause.RELEASED)


def completed_in(lease: HeldLease, retry: Retry) -> Outcome:
    """The fence discards this outcome if the handler's transaction committed, as it should have."""
    detail = "RolledBack: the transaction that was given to complete_in did not commit."
    return _failed(lease, retry, Cause.ERROR, detail)


def _failed(
    lease: HeldLease, retry: Retry, cause: Cause, detail: str, delay: int | None = None
) -> Outcome:
    failures = lease.failures + 1
    if failures >= retry.max_attempts:
        return Outcome(lease, JobState.DEAD_LETTERED, cause, detail=detail)
    if delay is None:
        try:
            delay = retry_delay(retry, failures, lease.id)
        except BaseException:
            with suppress(BaseException):  # The outcome must be stored even if logging fails.
                logger.exception(
                    "The backoff of job %r failed, so the default is used.", lease.name
                )
            delay = default_delay(failures, lease.id)
    return Outcome(lease, JobState.PENDING, cause, detail=detail, delay=delay)
