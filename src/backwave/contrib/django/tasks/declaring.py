"""The tasks that this process's own code has declared. No other can run here."""

from __future__ import annotations

import functools
import importlib
from contextlib import suppress
from typing import Any

from backwave.app import App, declarations_of
from backwave.contrib.django import project
from backwave.contrib.django.tasks.api import base, exceptions, task_backends
from backwave.contrib.django.tasks.running import run
from backwave.core.retry import Retry
from backwave.jobs.job import Job
from backwave.jobs.registry import Jobs, jobs_in

_jobs = Jobs()
_tasks: dict[str, base.Task[Any, Any]] = {}


def declare(task: base.Task[Any, Any], sender: type, retry: Retry, options: dict[str, Any]) -> None:
    name = task.module_path

    def handler(args: list[Any], kwargs: dict[str, Any], priority: int = 0) -> Any:
        return run(_tasks[name], args, kwargs, priority, sender, retry)

    if _tasks.setdefault(name, task) is task and name not in jobs_in(_jobs):
        _jobs.job(name, queue=task.queue_name, retry=retry, **options)(handler)
    elif _tasks[name].func is not task.func:  # Its module was reloaded.
        _tasks[name] = task


def task_named(name: str) -> base.Task[Any, Any] | None:
    return _tasks.get(name)


@functools.cache
def host() -> App:
    """The app that runs the tasks. `override_settings` may bring the backend in late."""
    (app := project.the_app()).include(_jobs)
    return app


def job_of(task: base.Task[Any, Any]) -> Job[..., Any]:
    return jobs_in(_jobs)[task.module_path]


def discover_tasks(aliases: list[str]) -> None:
    for name in project.modules_named("tasks"):
        importlib.import_module(name)
    for alias in aliases:
        declarations_of(host()).queues.extend(sorted(task_backends[alias].queues))
        # Another backend's task may be sent here, with `using(backend=...)`.
        for task in project.members("tasks", base.Task).values():
            with suppress(exceptions.TaskException):
                task.using(backend=alias)
