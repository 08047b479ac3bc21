"""A declared job, as an application calls and enqueues it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from backwave.core.enqueues import Options
from backwave.core.errors import ConfigurationError
from backwave.core.results import EnqueueResult
from backwave.core.weighing import CEILING
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call
from backwave.jobs.destination import redirected
from backwave.jobs.enqueueing import asubmit, submit
from backwave.jobs.options import Using, changed, take_parents
from backwave.jobs.spec import JobSpec

P = ParamSpec("P")
R = TypeVar("R")


class Enqueuer(Generic[P, R]):
    """A job with some options chosen, as `using` returns it."""

    def __init__(self, job: Job[P, R], options: Options, tx: object) -> None:
        self._job = job
        self._options = options
        self._tx = tx

    def using(self, **options: Unpack[Using]) -> Enqueuer[P, R]:
        """Return a copy of the job with these enqueue options set.

        A duration is a `timedelta` or a number of seconds. A key is a string of up to 1,024 bytes.
        `None` leaves an option as it was. An invalid value raises `InvalidArguments`.
        """
        parents_shard = take_parents(options) if "after" in options else None
        tx = redirected(self._tx, options.get("tx"), options.get("shard"), parents_shard)
        return Enqueuer(self._job, changed(self._options, options), tx)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call[R]:
        """Check and encode a call, for `enqueue_many`, `gather`, a workflow or a schedule."""
        return Call(self._options, self._job._spec.codec.encode(args, kwargs), self._tx)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> EnqueueResult:
        """Store a job that calls the handler with these arguments.

        Raises `InvalidArguments` if they do not fit the handler. After `StoreUnavailable` the job
        may or may not be stored, so repeat the call only with an `idempotency_key`.
        """
        call = Call(self._options, self._job._spec.codec.encode(args, kwargs))
        return submit(self._job._require_app(), (call,), self._tx).results[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> EnqueueResult:
        """The async form of `enqueue`. If you cancel it, the job may still be stored."""
        call = Call(self._options, self._job._spec.codec.encode(args, kwargs))
        return (await asubmit(self._job._require_app(), (call,), self._tx)).results[0]


class Job(Enqueuer[P, R]):
    """What `@app.job` returns. Calling it runs the handler directly, and enqueues nothing."""

    def __init__(self, spec: JobSpec, nearby: dict[str, Any]) -> None:
        functools.update_wrapper(self, spec.function, updated=())
        super().__init__(self, spec.defaults, None)
        self._function: Callable[P, R] = spec.function
        self._app_context: AppContext | None = None
        self._spec = dataclasses.replace(spec, payload_limit=self._max_payload_bytes)
        self._spec.build_codec(nearby)

    @property
    def name(self) -> str:
        """The wire name, under which the job is stored."""
        return self._options.name

    @property
    def queue(self) -> str:
        """The queue that it goes to, unless `using` names another."""
        return self._options.queue

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self._function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<Job {self.name!r}>"

    def _max_payload_bytes(self) -> int:
        if self._app_context is None:
            return CEILING
        return self._app_context.max_payload_bytes

    def _require_app(self) -> AppContext:
        if self._app_context is None:
            raise ConfigurationError(
                f"Job {self.name!r} belongs to no app yet: call app.include(jobs) first."
            )
        return self._app_context


def spec_of(job: Job[..., Any]) -> JobSpec:
    return job._spec


def bind(job: Job[..., Any], app_context: AppContext | None) -> AppContext | None:
    """Send the job's enqueues to this app. Returns the one that they went to before."""
    before, job._app_context = job._app_context, app_context
    return before
