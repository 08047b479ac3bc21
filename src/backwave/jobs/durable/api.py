"""The methods of the current job that store steps, and that wait."""

import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from datetime import datetime
from typing import Any, Literal, ParamSpec, TypeAlias, TypeVar, overload

from backwave.core.attempts import HeldLease
from backwave.core.instants import Duration
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call
from backwave.jobs.durable import steps, waits
from backwave.jobs.durable.children import Outputs
from backwave.jobs.durable.errors import CheckpointError, ChildFailed
from backwave.jobs.durable.journal import Journal

P = ParamSpec("P")
T = TypeVar("T")

_Until: TypeAlias = Duration | datetime
_AsyncCalls: TypeAlias = Iterable[Call[Coroutine[Any, Any, T]]]

_opening = threading.Lock()


class Durable:
    """A key names one step or wait of a job, in all its attempts and in any version of its code."""

    __slots__ = ("_app_context", "_journal", "_lease", "_worker")

    _lease: HeldLease
    _app_context: AppContext
    _worker: str
    _journal: Journal

    def checkpoint(self, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Call `fn` and store its result under `key`, or return what an earlier attempt stored.

        The result passes through JSON and `fn`'s return annotation. An exception is not stored. A
        key that is used twice in a run, or a result over `max_checkpoint_bytes`, raises
        `CheckpointError`.
        """
        result: T = self._run_step(None, key, fn, args, kwargs)
        return result

    @overload
    async def acheckpoint(
        self, key: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    @overload
    async def acheckpoint(
        self, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def acheckpoint(self, key: str, fn: Any, /, *args: Any, **kwargs: Any) -> Any:
        """The async form of `checkpoint`. `fn` may be async, and runs on the event loop."""
        return await steps.arun(self._opened(), None, key, fn, args, kwargs)

    def checkpoint_in(
        self, tx: object, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Like `checkpoint`, but stored on `tx`, so that it commits with what `fn` writes there.

        Raises `StaleLease` if the job is no longer this attempt's: roll back then.
        """
        result: T = self._run_step(_given(tx), key, fn, args, kwargs)
        return result

    @overload
    async def acheckpoint_in(
        self,
        tx: object,
        key: str,
        fn: Callable[P, Awaitable[T]],
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> T: ...
    @overload
    async def acheckpoint_in(
        self, tx: object, key: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...
    async def acheckpoint_in(
        self, tx: object, key: str, fn: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        """The async form of `checkpoint_in`, for an async connection or session."""
        return await steps.arun(self._opened(), _given(tx), key, fn, args, kwargs)

    @property
    def checkpoint_id(self) -> str:
        """A UUID for the running step, the same in every attempt. Read it inside the step."""
        return steps.checkpoint_id(self._lease)

    def sleep(self, key: str, duration: _Until) -> None:
        """Suspend the job for a duration, counted from the first call, or until a datetime."""
        waits.run(self._opened(), waits.Sleep(key, duration))

    async def asleep(self, key: str, duration: _Until) -> None:
        """The async form of `sleep`."""
        await waits.arun(self._opened(), waits.Sleep(key, duration))

    @overload
    def receive(self, name: str, type: type[T], *, timeout: _Until | None = None) -> T: ...
    @overload
    def receive(self, name: str, type: Any = Any, *, timeout: _Until | None = None) -> Any: ...
    def receive(self, name: str, type: Any = Any, *, timeout: _Until | None = None) -> Any:
        """Suspend the job until `app.signal` has sent it a signal, and return the value.

        Args:
            name: The signal's name. It is also this wait's key, so use it once in a run.
            type: The type to decode the value as, by default plain JSON data. A value that does not
                fit raises `CheckpointError`.
            timeout: Seconds, a `timedelta` or an aware `datetime`. By default, the job waits for
                ever. Past it, this call raises `TimeoutError`, in every later attempt too.
        """
        return waits.run(self._opened(), waits.Receive(name, type, timeout))

    @overload
    async def areceive(self, name: str, type: type[T], *, timeout: _Until | None = None) -> T: ...
    @overload
    async def areceive(
        self, name: str, type: Any = Any, *, timeout: _Until | None = None
    ) -> Any: ...
    async def areceive(self, name: str, type: Any = Any, *, timeout: _Until | None = None) -> Any:
        """The async form of `receive`."""
        return await waits.arun(self._opened(), waits.Receive(name, type, timeout))

    @overload
    def gather(
        self, key: str, calls: _AsyncCalls[T], *, return_exceptions: Literal[False] = False
    ) -> Outputs[T]: ...
    @overload
    def gather(
        self, key: str, calls: Iterable[Call[T]], *, return_exceptions: Literal[False] = False
    ) -> Outputs[T]: ...
    @overload
    def gather(
        self, key: str, calls: _AsyncCalls[T], *, return_exceptions: bool
    ) -> Outputs[T | ChildFailed]: ...
    @overload
    def gather(
        self, key: str, calls: Iterable[Call[T]], *, return_exceptions: bool
    ) -> Outputs[T | ChildFailed]: ...
    def gather(self, key: str, calls: Iterable[Call], *, return_exceptions: bool = False) -> Any:
        """Start child jobs, suspend this job until all have finished, and return their outputs.

        Args:
            key: Names this gather. Later attempts find the children by it, and ignore `calls`.
            calls: Up to 1,000,000 calls from `job.prepare(...)`.
            return_exceptions: By default, the first child that did not succeed raises
                `ChildFailed`. With `True`, a `ChildFailed` takes the place of each such child's
                output.
        """
        return waits.run(self._opened(), waits.Gather(key, calls, return_exceptions))

    @overload
    async def agather(
        self, key: str, calls: _AsyncCalls[T], *, return_exceptions: Literal[False] = False
    ) -> Outputs[T]: ...
    @overload
    async def agather(
        self, key: str, calls: Iterable[Call[T]], *, return_exceptions: Literal[False] = False
    ) -> Outputs[T]: ...
    @overload
    async def agather(
        self, key: str, calls: _AsyncCalls[T], *, return_exceptions: bool
    ) -> Outputs[T | ChildFailed]: ...
    @overload
    async def agather(
        self, key: str, calls: Iterable[Call[T]], *, return_exceptions: bool
    ) -> Outputs[T | ChildFailed]: ...
    async def agather(
        self, key: str, calls: Iterable[Call], *, return_exceptions: bool = False
    ) -> Any:
        """The async form of `gather`."""
        return await waits.arun(self._opened(), waits.Gather(key, calls, return_exceptions))

    def _run_step(self, tx: object, key: str, fn: Any, args: Any, kwargs: Any) -> Any:
        return steps.run(self._opened(), tx, key, fn, args, kwargs)

    def _opened(self) -> Journal:
        """Made on first use, so that other jobs pay nothing."""
        try:
            return self._journal
        except AttributeError:
            journal = Journal(self._lease, self._app_context, self._worker)
        with _opening:
            self._journal = getattr(self, "_journal", journal)
        return self._journal


def journal_of(job: Durable) -> Journal:
    return job._opened()  # noqa: SLF001


def _given(tx: object) -> object:
    if tx is None:
        raise CheckpointError("checkpoint_in needs a transaction: without one, use checkpoint.")
    return tx
