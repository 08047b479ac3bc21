"""A declared job, and the calls of it that are enqueued."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, Unpack

from msgspec import Struct

from backwave.core import verdicts
from backwave.core.checks import check_text, check_type
from backwave.core.codec import Codec
from backwave.core.enqueues import Options
from backwave.core.errors import ConfigurationError
from backwave.core.instants import SECOND, Duration, positive_span
from backwave.core.records import Lease, Outcome
from backwave.core.results import EnqueueResult
from backwave.core.retry import Retry
from backwave.core.weighing import CEILING
from backwave.jobs.app_context import AppContext
from backwave.jobs.enqueueing import asubmit, submit
from backwave.jobs.options import Using, changed

P = ParamSpec("P")
R = TypeVar("R")


class Call(Struct, frozen=True):
    """A job with its arguments and options, ready for `enqueue_many`, a workflow or a schedule."""

    _options: Options
    _payload: str
    _tx: object = None

    @property
    def name(self) -> str:
        """The job's wire name."""
        return self._options.name

    def __repr__(self) -> str:
        return f"<Call of {self.name!r}>"


class Enqueuer(Generic[P]):
    """A job with some options chosen, as `using` returns it."""

    def __init__(self, job: Job[P, Any], options: Options, tx: object) -> None:
        self._job = job
        self._options = options
        self._tx = tx

    def using(self, **options: Unpack[Using]) -> Enqueuer[P]:
        """The same job, to be enqueued with these options. Nothing is changed in place."""
        tx = options.get("tx")
        return Enqueuer(self._job, changed(self._options, options), self._tx if tx is None else tx)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> Call:
        """Check and encode the arguments now, and enqueue nothing."""
        return Call(self._options, self._job._codec.encode(args, kwargs), self._tx)

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> EnqueueResult:
        """Store a job that calls the handler with these arguments."""
        call = Call(self._options, self._job._codec.encode(args, kwargs))
        return submit(self._job._bound(), (call,), self._tx).results[0]

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> EnqueueResult:
        """Like `enqueue`. If the caller is cancelled meanwhile, the job may still be stored."""
        call = Call(self._options, self._job._codec.encode(args, kwargs))
        return (await asubmit(self._job._bound(), (call,), self._tx)).results[0]


class Job(Enqueuer[P], Generic[P, R]):
    """A handler under its wire name. Calling it runs the handler, as if it were not a job."""

    def __init__(
        self,
        function: Callable[P, R],
        name: str,
        queue: str,
        retry: Retry,
        timeout: Duration | None,
        nearby: dict[str, Any],
    ) -> None:
        name = check_text(name, "A wire name", None, ConfigurationError)
        queue = check_text(queue, f"The queue of job {name!r}", error=ConfigurationError)
        check_type(retry, f"The retry of job {name!r}", Retry)
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(
                f"Job {name!r} is a generator, whose body would never run: remove its `yield`."
            )
        if isinstance(function, Job):
            function = function._function
        functools.update_wrapper(self, function, updated=())
        super().__init__(self, Options(name, queue), None)
        self._function: Callable[P, R] = function
        self._is_async = inspect.iscoroutinefunction(function)
        self._retry = retry
        self._timeout = None if timeout is None else positive_span(timeout, "timeout")
        self._app_context: AppContext | None = None
        try:
            self.__dict__["_codec"] = Codec(name, function, self._max_payload_bytes, nearby)
        except NameError:
            pass  # An annotation may name a class further down the module.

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

    @functools.cached_property
    def _codec(self) -> Codec:
        try:
            return Codec(self.name, self._function, self._max_payload_bytes)
        except NameError as error:
            raise ConfigurationError(
                f"An annotation of job {self.name!r} cannot be resolved ({error}): "
                "define or import that name at the top level of its module."
            ) from None

    def _interrupted(self, lease: Lease) -> Outcome:
        return verdicts.interrupted(lease, self._retry, (self._timeout or 0) / SECOND)

    def _max_payload_bytes(self) -> int:
        return (
            CEILING
            if self._app_context is None
            else self._app_context.store.bounds.max_payload_bytes
        )

    def _bound(self) -> AppContext:
        if self._app_context is None:
            raise ConfigurationError(
                f"Job {self.name!r} belongs to no app yet: call app.include(jobs) first."
            )
        return self._app_context
