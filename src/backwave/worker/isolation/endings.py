"""The outcome of an attempt whose child died before it could report one."""

import math
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass

from backwave.core import messages as m
from backwave.core import verdicts
from backwave.core.attempts import HeldLease, Outcome, Stack
from backwave.core.failures import describe_stack
from backwave.core.stop_signal import StopReason
from backwave.jobs import telemetry
from backwave.jobs.current import CurrentJob
from backwave.jobs.log_filter import log_fields
from backwave.jobs.spec import JobSpec
from backwave.platforms import crash_name
from backwave.worker.attempts import log_failure, timeout_of
from backwave.worker.background_log import logger

_THREAD = re.compile(r"^(Current t|T)hread 0x([0-9a-f]+).*\n((?:  .*\n?)*)", re.MULTILINE)
_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_OURS = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CALLERS = {f"{_OURS}{name}.py" for name in ("attempts", "forked_children", "handlers")}


class HandlerCrashed(Exception):
    """The process of an isolated handler ended while the handler ran."""


class MemoryLimitExceeded(Exception):
    """An isolated handler grew by more than its `memory_limit`."""


@dataclass(eq=False)
class Assignment:
    """An attempt that a child runs, or is about to."""

    lease: HeldLease
    spec: JobSpec
    job: CurrentJob
    feed: Callable[[m.Event], None]
    began: float = 0
    memory_ceiling: float = math.inf
    kill_at: float = math.inf
    """Set once the handler has been told to stop."""
    was_delivered: bool = False


def exit_text(status: int | None) -> str:
    """To follow "the process"."""
    if status is None:
        return "closed its link to the worker"
    if (name := crash_name(status)) is None:
        return f"exited with status {status}"
    hint = ", which is also what the kernel sends when memory runs out" if name == "SIGKILL" else ""
    return f"was ended by {name}{hint}"


def stack_in(dump: str, thread: int) -> Stack:
    """Of the thread that met a fatal signal, or else of `thread`."""
    is_fatal = "Fatal Python error" in dump or "fatal exception" in dump
    threads = _THREAD.findall(dump)
    found = [lines for current, _, lines in threads if is_fatal and current != "T"]
    found += [lines for _, ident, lines in threads if int(ident, 16) == thread]
    stack: Stack = []
    for path, line, function in _FRAME.findall(found[0] if found else ""):
        if path in _CALLERS:
            break
        stack.append((path, int(line), function, None))
    return stack[::-1]


def crashed(assignment: Assignment, status: int | None, stack: Stack) -> Outcome:
    text = f"the handler's process {exit_text(status)}.{describe_stack(stack)}"
    return _failed(assignment, HandlerCrashed(text))


def outgrew(assignment: Assignment, stack: Stack) -> Outcome:
    text = (
        f"the handler grew by more than its memory_limit of {assignment.spec.memory_limit:,} bytes."
    )
    return _failed(assignment, MemoryLimitExceeded(text + describe_stack(stack)))


def killed(assignment: Assignment, stack: Stack) -> Outcome:
    """It had been told to stop."""
    lease = assignment.lease
    lease.hung_at = lease.hung_at or stack
    outcome = assignment.spec.interrupted(lease)
    if lease.stop.reason is StopReason.TIMEOUT:
        log_failure(logger, outcome, timeout_of(outcome))
    else:
        logger.warning(
            "Job %s was told to stop (%s) and did not, so its process was killed.%s",
            *(lease.title, lease.stop.reason, describe_stack(stack)),
            extra=log_fields(lease),
        )
    telemetry.record_killed(assignment.job, time.monotonic() - assignment.began, TimeoutError())
    return outcome


def _failed(assignment: Assignment, error: Exception) -> Outcome:
    outcome = verdicts.raised(assignment.lease, assignment.spec.retry, error)
    log_failure(logger, outcome, error)
    seconds = time.monotonic() - assignment.began
    telemetry.record_killed(assignment.job, seconds, type(error)(*error.args))
    return outcome
