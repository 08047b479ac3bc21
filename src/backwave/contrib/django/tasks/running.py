"""One attempt at a task, with the signals that Django promises."""

from __future__ import annotations

from typing import Any

from backwave.contrib.django.tasks import results
from backwave.contrib.django.tasks.api import base, normalize_json, signals
from backwave.core.errors import JobOutputTooLarge
from backwave.core.handler_exceptions import PermanentFailure, Snooze
from backwave.core.instants import as_datetime
from backwave.core.retry import Retry
from backwave.core.stop_signal import StopReason
from backwave.jobs.current import attempt_of, current_job
from backwave.monitor import Monitor
from backwave.store.outcome_groups import encode_output


def run(
    task: base.Task[Any, Any],
    args: list[Any],
    kwargs: dict[str, Any],
    priority: int,
    sender: type,
    retry: Retry,
) -> Any:
    """An async task gets a loop of its own from Django, and its ORM calls come to this thread."""
    job = current_job()
    app_context = attempt_of(job).app_context
    history = Monitor(app_context).history(job.id) if job.attempt > 1 else []
    result = results.running(
        task, job, args, kwargs, priority, history, as_datetime(app_context.now())
    )
    signals.task_started.send_robust(sender, task_result=result)
    context = [base.TaskContext(task_result=result)] if task.takes_context else []
    try:
        value = normalize_json(task.call(*context, *args, **kwargs))
        # An output that cannot be stored must fail before a signal says that the task worked.
        encode_output(job.id, value, app_context.engine.bounds)
    except Snooze:
        raise
    except BaseException as error:
        if attempt_of(job).lease.stop.reason is StopReason.SUSPENDED:
            raise  # It waits, and will run again.
        result.errors.append(results.noted(error))
        is_last = job.failures + 1 >= retry.max_attempts
        if is_last or isinstance(error, PermanentFailure | JobOutputTooLarge):
            results.finish(result, base.TaskResultStatus.FAILED, as_datetime(app_context.now()))
            signals.task_finished.send_robust(sender, task_result=result)
        raise
    if not job.cancelled:  # Else the attempt does not count, whatever it returns.
        results.finish(
            result, base.TaskResultStatus.SUCCESSFUL, as_datetime(app_context.now()), value
        )
        signals.task_finished.send_robust(sender, task_result=result)
    return value
