"""Declaring jobs, with an app or apart from one."""

import inspect
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, ParamSpec, TypeVar, cast

from backwave.core.checks import reject_unknown_kwargs
from backwave.core.errors import ConfigurationError
from backwave.core.instants import Duration
from backwave.core.retry import Retry
from backwave.jobs.job import Job, spec_of
from backwave.jobs.spec import checked_spec

P = ParamSpec("P")
R = TypeVar("R")


class Jobs:
    """Declares jobs in a module that does not import the app. `app.include(jobs)` adds them."""

    def __init__(self) -> None:
        self._jobs: dict[str, Job[..., Any]] = {}
        self._includers: list[Jobs] = []

    @reject_unknown_kwargs
    def job(
        self,
        name: str,
        *,
        queue: str = "default",
        retry: Retry = Retry(),
        timeout: Duration | None = None,
        priority: int | None = None,
        store_output: bool = True,
        isolate: bool = False,
        memory_limit: int | None = None,
        kill_grace: Duration = 1,
    ) -> Callable[[Callable[P, R]], Job[P, R]]:
        """Declare the decorated function as a job's handler.

        An `async def` runs on the worker's event loop, and a plain `def` in a thread. An invalid
        option raises `ConfigurationError`.

        Args:
            name: The wire name, under which jobs are stored. It must be unique in the app. You can
                rename or move the function without affecting stored jobs.
            queue: The queue in which the jobs wait, `"default"` by default.
            retry: How often a job may fail before it is dead-lettered, and how long it waits after
                each failure. The default is 20 attempts over more than a day.
            timeout: The longest that one attempt may run, in seconds or as a `timedelta`. By
                default, there is no limit. An attempt that runs longer is told to stop, and counts
                as a failure.
            priority: From -100 to 100, and 0 by default. In a queue, the highest starts first.
            store_output: By default, the handler's return value is stored, and one that is too
                large or has no JSON form dead-letters the job. With `False`, it is dropped.
            isolate: With `True`, the handler runs in a child process of the worker. That is killed
                if it outlasts a timeout, a cancel or a lost lease, and a crash fails only this job.
            memory_limit: By how many bytes an attempt may grow, with the processes that it starts.
                Past that it is killed, and counts as a failure. This implies `isolate=True`.
            kill_grace: How long an isolated handler that was told to stop has before it is killed.
                The default is a second.
        """
        if callable(name):
            raise ConfigurationError(
                'A job needs a wire name, under which its calls are stored: write @app.job("name").'
            )

        def declare(function: Callable[P, R]) -> Job[P, R]:
            frame = cast(FrameType, cast(FrameType, inspect.currentframe()).f_back)
            nearby = {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)
            handler = spec_of(function).function if isinstance(function, Job) else function
            spec = checked_spec(
                handler,
                name=name,
                queue=queue,
                retry=retry,
                timeout=timeout,
                priority=priority,
                store_output=store_output,
                isolate=isolate,
                memory_limit=memory_limit,
                kill_grace=kill_grace,
            )
            job: Job[P, R] = Job(spec, nearby)
            self._add(job)
            return job

        return declare

    def include(self, jobs: "Jobs") -> None:
        """Add the jobs that are declared on `jobs`, now or later."""
        if not isinstance(jobs, Jobs):
            raise ConfigurationError(f"include takes a Jobs(), not {type(jobs).__name__}.")
        for job in list(jobs._jobs.values()):
            self._add(job)
        if self not in jobs._includers and self is not jobs:
            jobs._includers.append(self)

    def _add(self, job: Job[..., Any]) -> None:
        known = job.name in self._jobs
        if self._jobs.setdefault(job.name, job) is not job:
            raise ConfigurationError(f"Two jobs are named {job.name!r}: rename one of them.")
        if not known:
            for includer in self._includers:
                includer._add(job)


def jobs_in(jobs: Jobs) -> Mapping[str, Job[..., Any]]:
    """Return the declared jobs by wire name."""
    return jobs._jobs


def is_included(jobs: Jobs) -> bool:
    return bool(jobs._includers)
