"""Running one handler, inside the app's hooks, to the outcome of its attempt."""

import inspect
import logging
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack
from typing import Any, Protocol

from backwave.core import verdicts
from backwave.core.errors import InvalidArguments, StaleLease
from backwave.core.failures import storable
from backwave.core.handler_exceptions import PermanentFailure
from backwave.core.instants import SECOND
from backwave.core.records import Lease, Outcome, StopReason
from backwave.core.states import FAILURES, JobState
from backwave.jobs import telemetry
from backwave.jobs.app_context import AppContext
from backwave.jobs.current import CurrentJob, log_fields, running
from backwave.jobs.job import Job
from backwave.store.outcome_groups import encode_output
from backwave.worker.hooks import ReraiseHandlerError, held_open

logger = logging.getLogger("backwave")

_SUCCEEDED = JobState.SUCCEEDED


class WaitFor(Protocol):
    """Blocks a thread on an awaitable that runs on the handlers' loop, as part of `lease`'s job."""

    def __call__(self, awaitable: Awaitable[Any], lease: Lease | None = None, /) -> Any: ...


class Attempts:
    """Both ways to run a handler set a context variable, so give each a context of its own."""

    def __init__(
        self,
        app_context: AppContext,
        worker: str,
        wait_for: WaitFor,
        on_failure: Callable[[BaseException], None] | None = None,
    ) -> None:
        self._app_context = app_context
        self._worker = worker
        self._wait_for = wait_for
        self._on_failure = on_failure
        self._bounds = app_context.engine.bounds
        self._hooks = [*telemetry.hooks(), *app_context.store._hooks, *app_context.around]

    def run_plain(self, job: Job[..., Any], lease: Lease) -> Outcome:
        current = CurrentJob(lease, self._app_context, self._worker)
        running.set(current)
        try:
            if lease.stop_reason is not None:
                return self._judge(job, current, None, None)
            if not self._hooks:
                return self._judge(job, current, self._call_plain(job, current), None)
            with ReraiseHandlerError() as raised, ExitStack() as stack:
                for hook in self._hooks:
                    if not isinstance(around := hook(current), AbstractContextManager):
                        around = held_open(around, self._wait_for)
                    stack.enter_context(around)
                with raised.noted():
                    output = self._call_plain(job, current)
            return self._judge(job, current, output, None)
        except BaseException as error:
            return self._judge(job, current, None, error)

    async def run_async(self, job: Job[..., Any], lease: Lease) -> Outcome:
        current = CurrentJob(lease, self._app_context, self._worker)
        running.set(current)
        try:
            if lease.stop_reason is not None:
                return self._judge(job, current, None, None)
            if self._hooks:
                output = await self._call_hooked(job, current)
            else:
                args, kwargs = job._codec.decode(lease.payload)
                if (output := await job._function(*args, **kwargs)) is not None:
                    output = self._encode(current, output)
            if lease.stop_reason is None and not lease.completing and current._pretended is None:
                return Outcome(lease, _SUCCEEDED, None, output)
            return self._judge(job, current, output, None)
        except BaseException as error:
            return self._judge(job, current, None, error)

    def _call_plain(self, job: Job[..., Any], current: CurrentJob) -> str | None:
        args, kwargs = job._codec.decode(current._lease.payload)
        result = job._function(*args, **kwargs)
        if result is not None and inspect.isawaitable(result):  # A decorator hid an `async def`.
            result = self._wait_for(result, current._lease)
        return self._encode(current, result)

    async def _call_hooked(self, job: Job[..., Any], current: CurrentJob) -> str | None:
        with ReraiseHandlerError() as raised:
            async with AsyncExitStack() as stack:
                for hook in self._hooks:
                    if isinstance(around := hook(current), AbstractContextManager):
                        stack.enter_context(around)
                    else:
                        await stack.enter_async_context(around)
                with raised.noted():
                    args, kwargs = job._codec.decode(current._lease.payload)
                    output = self._encode(current, await job._function(*args, **kwargs))
        return output

    def _encode(self, current: CurrentJob, result: object) -> str | None:
        lease = current._lease
        if lease.completing or current._pretended is not None:
            return None
        try:
            return encode_output(lease.id, result, self._bounds)
        except InvalidArguments as error:
            # The work is done, and doing it again would end the same way.
            raise PermanentFailure(str(error)) from None

    def _judge(
        self,
        job: Job[..., Any],
        current: CurrentJob,
        output: str | None,
        error: BaseException | None,
    ) -> Outcome:
        lease = current._lease
        if lease.stop_reason is not None:
            outcome = job._interrupted(lease)
            error = (
                TimeoutError(outcome.detail) if lease.stop_reason is StopReason.TIMEOUT else None
            )
        elif error is not None:
            outcome = verdicts.raised(lease, job._retry, error)
        elif lease.completing:
            return verdicts.completed_in(lease, job._retry)
        else:
            pretended = current._pretended
            return Outcome(lease, _SUCCEEDED, None, pretended.output if pretended else output)
        if error is not None and outcome.cause in FAILURES:
            _log(outcome, error)
            if self._on_failure:
                self._on_failure(error)
        return outcome


def _log(outcome: Outcome, error: BaseException) -> None:
    lease = outcome.lease
    if isinstance(error, StaleLease):
        level, fate = logging.WARNING, "had lost its lease"
    elif outcome.state is JobState.DEAD_LETTERED:
        level, fate = logging.ERROR, "failed, and is dead-lettered"
    else:
        seconds = round((outcome.delay or 0) / SECOND, 1)
        level, fate = logging.WARNING, f"failed, and runs again in {seconds:,g} s"
    # A log's encoder would refuse a lone surrogate, and with it the whole record.
    escaped = storable(outcome.detail or "")
    is_clean = escaped == outcome.detail
    try:
        logger.log(
            level,
            "Attempt %d at job %d (%r) %s.%s",
            *(lease.attempt, lease.id, lease.name, fate, "" if is_clean else f"\n{escaped}"),
            exc_info=error if is_clean else None,
            extra=log_fields(lease),
        )
    except Exception:
        pass  # Formatting runs the exception's own code, and the outcome must land regardless.
