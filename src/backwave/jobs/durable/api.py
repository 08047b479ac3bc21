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
        """Call `fn` and store its result, or give the result that an earlier attempt stored.

        The result passes through JSON and `fn`'s return annotation. An exception is not stored.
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
        """Like `checkpoint`. `fn` is called on the event loop, and awaited if it is async."""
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
        """Like `checkpoint_in`, on an async connection or session."""
        return await steps.arun(self._opened(), _given(tx), key, fn, args, kwargs)

    @property
    def checkpoint_id(self) -> str:
        """Inside a checkpoint's function: a UUID for that step, the same in every attempt."""
        return steps.checkpoint_id(self._lease)

    def sleep(self, key: str, duration: _Until) -> None:
        """Suspend the job for a duration, counted from the first call, or until a datetime."""
        waits.run(self._opened(), waits.Sleep(key, duration))

    async def asleep(self, key: str, duration: _Until) -> None:
        """Like `sleep`."""
        await waits.arun(self._opened(), waits.Sleep(key, duration))

    @overload
    def receive(self, name: str, type: type[T], *, timeout: _Until | None = None) -> T: ...
    @overload
    def receive(self, name: str, type: Any = Any, *, timeout: _Until | None = None) -> Any: ...
    def receive(self, name: str, type: Any = Any, *, timeout: _Until | None = None) -> Any:
        """Suspend the job until it has the signal `name`, and give its value as a `type`.

        Raises `TimeoutError` once `timeout` has passed, and then in every later attempt too.
        """
        return waits.run(self._opened(), waits.Receive(name, type, timeout))

    @overload
    async def areceive(self, name: str, type: type[T], *, timeout: _Until | None = None) -> T: ...
    @overload
    async def areceive(
        self, name: str, type: Any = Any, *, timeout: _Until | None = None
    ) -> Any: ...
    async def areceive(self, name: str, type: Any = Any, *, timeout: _Until | None = None) -> Any:
        """Like `receive`."""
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
        """Start the calls as child jobs, once, and suspend the job until all have finished.

        Raises `ChildFailed` for the first that did not succeed. With `return_exceptions`, one
        stands in place of each such child's output.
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
        """Like `gather`."""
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
