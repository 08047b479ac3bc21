"""A job and its history, as Django's `TaskResult`."""

from __future__ import annotations

import copy
import re
import sys
import traceback
from datetime import datetime
from typing import Any, TypeVar

from django.conf import settings
from django.utils import timezone

from backwave.contrib.django.tasks.api import base
from backwave.core.states import FAILURES, Cause, JobState
from backwave.core.views import JobInfo, Transition
from backwave.jobs.current import CurrentJob, attempt_of

T = TypeVar("T")

_Status = base.TaskResultStatus
_STATUS = {
    JobState.LEASED: _Status.RUNNING,
    JobState.SUCCEEDED: _Status.SUCCESSFUL,
    JobState.DEAD_LETTERED: _Status.FAILED,
    JobState.CANCELLED: _Status.FAILED,
}
_CLASS_NOTE = re.compile(r"\n[ |]*Exception class: (\S+)")
_UNRAISED: dict[Cause | None, str] = {
    Cause.TIMEOUT: "builtins.TimeoutError",
    Cause.LEASE_EXPIRED: "backwave.StaleLease",
}
_UNKNOWN_WORKER = "unknown"


class _Error(base.TaskError):
    __slots__ = ()

    @property
    def exception_class(self) -> type[BaseException]:
        """Only from a module that is loaded already, since the path comes from the database."""
        found: Any = None
        parts = self.exception_class_path.split(".")
        for count, part in enumerate(parts, 1):
            module = sys.modules.get(".".join(parts[:count]))
            found = getattr(found, "__dict__", {}).get(part) if module is None else module
        if isinstance(found, type) and issubclass(found, BaseException):
            return found
        raise ValueError(
            f"{self.exception_class_path!r} is not an exception that this process has imported: "
            "import its module first, or read exception_class_path."
        )


def noted(error: BaseException) -> base.TaskError:
    """Failure detail names a class without its module, so a note on the exception adds that."""
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    found = _Error(exception_class_path=path, traceback="".join(traceback.format_exception(error)))
    if (note := f"Exception class: {path}") not in getattr(error, "__notes__", ()):
        error.add_note(note)
    return found


def new(
    task: base.Task[Any, Any],
    shard: str | None,
    job_id: int,
    args: Any,
    kwargs: Any,
    enqueued_at: datetime,
) -> base.TaskResult[Any]:
    return base.TaskResult(
        task=task,
        id=str(job_id) if shard is None else f"{shard}:{job_id}",
        status=_Status.READY,
        enqueued_at=_local(enqueued_at),
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def running(
    task: base.Task[Any, Any],
    job: CurrentJob,
    args: Any,
    kwargs: Any,
    priority: int,
    history: list[Transition],
    now: datetime,
) -> base.TaskResult[Any]:
    task = _with(copy.copy(task), queue_name=job.queue, priority=priority)
    result = new(task, job.shard, job.id, args, kwargs, job.enqueued_at)
    worker = attempt_of(job).worker
    return _attempted(_with(result, status=_Status.RUNNING), history, job.attempt, worker, now)


def finish(result: base.TaskResult[Any], status: _Status, at: datetime, value: Any = None) -> None:
    _with(result, status=status, finished_at=_local(at), _return_value=value)


def stored(
    task: base.Task[Any, Any], job: JobInfo, history: list[Transition]
) -> base.TaskResult[Any]:
    # Not `using`, which would refuse a queue that has since left the settings.
    deferred = not job.attempt and job.due_at > job.enqueued_at
    run_after = _local(job.due_at) if deferred else None
    task = _with(copy.copy(task), queue_name=job.queue, run_after=run_after, priority=job.priority)
    args, kwargs = job.arguments.get("args", []), job.arguments.get("kwargs", {})
    result = new(task, job.shard, job.id, args, kwargs, job.enqueued_at)
    _attempted(result, history, job.attempt, job.worker, job.started_at)
    _with(result, status=_STATUS.get(job.state, _Status.READY))
    if job.finished_at:
        finish(result, result.status, job.finished_at, job.output)
    if job.state is JobState.CANCELLED:
        result.errors.append(_error("concurrent.futures.CancelledError", "The job was cancelled."))
    elif job.state is JobState.DEAD_LETTERED and not result.errors:
        result.errors.append(_error("builtins.Exception", ""))  # The store keeps no history.
    return result


def _attempted(
    result: base.TaskResult[Any],
    history: list[Transition],
    attempts: int,
    worker: str | None,
    last_at: datetime | None,
) -> base.TaskResult[Any]:
    claims = [step.at for step in history if step.state is JobState.LEASED]
    earlier = [_UNKNOWN_WORKER] * (attempts - 1)
    return _with(
        result,
        started_at=_local(min(claims, default=last_at)),
        last_attempted_at=_local(last_at or max(claims, default=None)),
        worker_ids=[*earlier, worker or _UNKNOWN_WORKER] if attempts else [],
        errors=[_failure(step) for step in history if step.cause in FAILURES],
    )


def _failure(step: Transition) -> base.TaskError:
    detail = step.detail or ""
    paths = _CLASS_NOTE.findall(detail) or [_UNRAISED.get(step.cause, "builtins.Exception")]
    start = max(detail.find("Traceback (most recent call last):"), 0)
    return _error(paths[-1], _CLASS_NOTE.sub("", detail[detail.rfind("\n", 0, start) + 1 :]) + "\n")


def _error(path: str, text: str) -> base.TaskError:
    return _Error(exception_class_path=path, traceback=text)


def _local(at: datetime | None) -> datetime | None:
    return at if at is None or settings.USE_TZ else timezone.make_naive(at)


def _with(frozen: T, **fields: object) -> T:
    """Django's own backends change these frozen records in the same way."""
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
    return frozen
