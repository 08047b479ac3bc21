"""Running one handler, inside the app's hooks, to the outcome of its attempt."""

import inspect
import logging
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, suppress

from backwave.core import verdicts
from backwave.core.attempts import HeldLease, Outcome
from backwave.core.errors import StaleLease
from backwave.core.failures import UNREADABLE, storable, traceback_of
from backwave.core.instants import SECOND
from backwave.core.states import FAILURES, JobState
from backwave.core.stop_signal import StopReason
from backwave.jobs import telemetry
from backwave.jobs.current import CurrentJob, running
from backwave.jobs.log_filter import log_fields
from backwave.jobs.spec import JobSpec
from backwave.store import forks
from backwave.store.base import hooks_of
from backwave.worker.forked_children import call_app, end_child
from backwave.worker.hooks import ReraiseHandlerError, held_open
from backwave.worker.outputs import Outputs
from backwave.worker.plan import Plan, WaitFor
from backwave.worker.stacks import drop_worker_frames

logger = logging.getLogger("backwave")

_SUCCEEDED = JobState.SUCCEEDED


class Attempts:
    """Both ways to run a handler set a context variable, so give each a context of its own.

    A child that a handler forks ends where the handler does, and leaves the hooks to its parent.
    """

    def __init__(self, plan: Plan, wait_for: WaitFor) -> None:
        self._app_context = app_context = plan.app_context
        self._worker = plan.claimer.worker
        self._wait_for = wait_for
        self._encode = Outputs(app_context.engine).encode
        self._hooks = [*telemetry.hooks(), *hooks_of(app_context.store), *plan.around]

    def run_plain(self, spec: JobSpec, lease: HeldLease) -> Outcome:
        current = CurrentJob(lease, self._app_context, self._worker)
        running.set(current)
        try:
            if lease.stop.reason is not None:
                return self._judge(spec, lease, None, None)
            if self._hooks:
                output = self._call_plain_hooked(spec, lease, current)
            else:
                output = self._call_plain(spec, lease)
            if lease.stop.reason is None and not lease.completing and lease.signal is None:
                return Outcome(lease, _SUCCEEDED, None, output)
            return self._judge(spec, lease, output, None)
        except BaseException as error:
            return self._judge(spec, lease, None, error)

    async def run_async(self, spec: JobSpec, lease: HeldLease) -> Outcome:
        current = CurrentJob(lease, self._app_context, self._worker)
        running.set(current)
        try:
            if lease.stop.reason is not None:
                return self._judge(spec, lease, None, None)
            if self._hooks:
                output = await self._call_hooked(spec, lease, current)
            else:
                output = await self._call_async(spec, lease)
            if lease.stop.reason is None and not lease.completing and lease.signal is None:
                return Outcome(lease, _SUCCEEDED, None, output)
            return self._judge(spec, lease, output, None)
        except BaseException as error:
            return self._judge(spec, lease, None, error)

    def _call_plain(self, spec: JobSpec, lease: HeldLease) -> str | None:
        args, kwargs = spec.codec.decode(lease.payload)
        result = call_app(spec.function, args, kwargs)
        if result is not None and inspect.isawaitable(result):  # A decorator hid an `async def`.
            result = self._wait_for(result, lease)
        return None if result is None else self._encode(spec, lease, result)

    def _call_plain_hooked(
        self, spec: JobSpec, lease: HeldLease, current: CurrentJob
    ) -> str | None:
        with ReraiseHandlerError() as raised, ExitStack() as stack:
            for hook in self._hooks:
                if not isinstance(around := hook(current), AbstractContextManager):
                    around = held_open(around, self._wait_for)
                stack.enter_context(around)
            with raised.noted():
                output = self._call_plain(spec, lease)
        return output

    async def _call_async(self, spec: JobSpec, lease: HeldLease) -> str | None:
        args, kwargs = spec.codec.decode(lease.payload)
        depth = forks.depth
        try:
            result = await spec.function(*args, **kwargs)
        except BaseException as error:
            if forks.depth != depth:
                end_child(error)
            raise
        if forks.depth != depth:
            end_child(None)
        return None if result is None else self._encode(spec, lease, result)

    async def _call_hooked(
        self, spec: JobSpec, lease: HeldLease, current: CurrentJob
    ) -> str | None:
        with ReraiseHandlerError() as raised:
            async with AsyncExitStack() as stack:
                for hook in self._hooks:
                    if isinstance(around := hook(current), AbstractContextManager):
                        stack.enter_context(around)
                    else:
                        await stack.enter_async_context(around)
                with raised.noted():
                    output = await self._call_async(spec, lease)
        return output

    def _judge(
        self, spec: JobSpec, lease: HeldLease, output: str | None, error: BaseException | None
    ) -> Outcome:
        if lease.stop.reason is not None:
            outcome = spec.interrupted(lease)
            error = timeout_of(outcome) if lease.stop.reason is StopReason.TIMEOUT else None
        elif error is not None:
            lease.signal = None  # Its traceback leads back to the lease.
            drop_worker_frames(error)
            outcome = verdicts.raised(lease, spec.retry, error)
        elif lease.completing:
            return verdicts.completed_in(lease, spec.retry)
        else:
            if lease.signal is not None:
                _log_swallowed(lease, lease.signal)
            return Outcome(lease, _SUCCEEDED, None, output)
        if error is not None and outcome.cause in FAILURES:
            self._note_failure(outcome, error)
        return outcome

    def _note_failure(self, outcome: Outcome, error: BaseException) -> None:
        log_failure(logger, outcome, error)


def timeout_of(outcome: Outcome) -> TimeoutError:
    return TimeoutError((outcome.detail or "").removeprefix("TimeoutError: "))


def _log_swallowed(lease: HeldLease, signal: Exception) -> None:
    if traceback_of(signal) is not None:  # Otherwise it was never raised.
        with suppress(BaseException):
            logger.warning(
                "Job %s raised %s but caught it again, and so succeeds. If you did not mean "
                "that, raise it outside the `try`, or re-raise it in the `except`.",
                *(lease.title, type(signal).__name__),
                extra=log_fields(lease),
            )


def log_failure(logger: logging.Logger, outcome: Outcome, error: BaseException) -> None:
    lease = outcome.lease
    if issubclass(type(error), StaleLease):
        level, fate = logging.WARNING, "had lost its lease"
    elif outcome.state is JobState.DEAD_LETTERED:
        level, fate = logging.ERROR, "failed, and is dead-lettered"
    else:
        seconds = round((outcome.delay or 0) / SECOND, 1)
        level, fate = logging.WARNING, f"failed, and runs again in {seconds:,g} s"
    # A log's encoder would refuse a lone surrogate, and with it the whole record.
    escaped = storable(outcome.detail or "")
    is_clean = escaped == outcome.detail and not escaped.endswith(UNREADABLE)
    try:
        logger.log(
            level,
            "Attempt %d at job %s %s.%s",
            *(lease.attempt, lease.title, fate, "" if is_clean else f"\n{escaped}"),
            exc_info=(type(error), error, traceback_of(error)) if is_clean else None,
            extra=log_fields(lease),
        )
    except BaseException:
        # Formatting runs the exception's own code, and the outcome must be stored even if that
        # fails.
        pass
