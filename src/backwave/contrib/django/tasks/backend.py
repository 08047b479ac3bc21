"""Enqueueing tasks, and reading their results."""

from __future__ import annotations

import json
from typing import Any

from django.utils import timezone

from backwave.app import app_context_of
from backwave.contrib.django.tasks import declaring, results
from backwave.contrib.django.tasks.api import (
    BaseTaskBackend,
    base,
    exceptions,
    normalize_json,
    signals,
)
from backwave.core.checks import nearest
from backwave.core.errors import ConfigurationError, InvalidArguments
from backwave.core.instants import as_datetime
from backwave.core.retry import Retry

_JOB_OPTIONS = ("timeout", "isolate", "memory_limit")
_OPTIONS = ("max_attempts", "backoff", "shard", *_JOB_OPTIONS)


class TaskBackend(BaseTaskBackend):
    """Runs each task as a job of the project's app, whose wire name is the task's dotted path.

    `OPTIONS` may set `max_attempts` (1, as tasks expect no retry), and `backoff`, `timeout`,
    `isolate` and `memory_limit` as for a job. With shards, `shard` sends every task to that one.
    """

    supports_defer = True
    supports_async_task = True
    supports_get_result = True
    supports_priority = True

    def __init__(self, alias: str, params: dict[str, Any]) -> None:
        super().__init__(alias, params)
        for name in self.options:
            if name not in _OPTIONS:
                advice = nearest(name.lower(), _OPTIONS)
                raise ConfigurationError(f"TASKS[{alias!r}] has no option {name!r}: {advice}")
        self._retry = Retry(self.options.get("max_attempts", 1), self.options.get("backoff"))

    def validate_task(self, task: base.Task[Any, Any]) -> None:
        """Django calls this as it declares a task, which is how a worker comes to know it."""
        super().validate_task(task)
        options = {name: self.options[name] for name in _JOB_OPTIONS if name in self.options}
        declaring.declare(task, type(self), self._retry, options)

    def enqueue(self, task: base.Task[Any, Any], args: Any, kwargs: Any) -> base.TaskResult[Any]:
        """Store the task, as part of the open `atomic()` block if there is one."""
        self.validate_task(task)
        due_at = task.run_after
        if due_at and timezone.is_naive(due_at):
            due_at = timezone.make_aware(due_at)
        args, kwargs = json.loads(json.dumps(normalize_json([args, kwargs])))  # Keys become text.
        priority = int(task.priority)
        job = declaring.job_of(task).using(queue=task.queue_name, due_at=due_at, priority=priority)
        now = as_datetime(app_context_of(declaring.host()).now())
        # A lease has no priority, so store it in the payload for the running task's result.
        job = job.using(shard=self.options.get("shard"))
        stored = job.enqueue(args, kwargs, *([priority] if priority else []))
        result = results.new(task, stored.shard, stored.raise_for_status(), args, kwargs, now)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> base.TaskResult[Any]:
        """The result as it stands, until the app's retention purges the job."""
        app, (shard, _, job_id) = declaring.host(), str(result_id).rpartition(":")
        if bool(shard) != bool(app.shards) or (shard and shard not in app.shards):
            raise exceptions.TaskResultDoesNotExist(result_id)
        monitor = app.shard(shard).monitor if shard else app.monitor
        try:
            job = monitor.job(int(job_id))
        except (InvalidArguments, TypeError, ValueError):
            job = None
        if job is None:
            raise exceptions.TaskResultDoesNotExist(result_id)
        if (task := declaring.task_named(job.name)) is None:
            raise exceptions.TaskResultDoesNotExist(
                f"Job {job.id} is {job.name!r}, and this process has declared no such task."
            )
        return results.stored(task, job, monitor.history(job.id) if job.attempt else [])
