"""What `around_job` hooks need beyond being entered."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, contextmanager
from typing import Any, Self


class ReraiseHandlerError:
    """A hook sees the handler's exception and may raise another, but cannot make it a success."""

    def __init__(self) -> None:
        self._error: BaseException | None = None

    def noted(self) -> ExitStack:
        stack = ExitStack()
        stack.push(self._note)
        return stack

    def _note(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._error = error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None and self._error is not None:
            raise self._error


@contextmanager
def held_open(
    around: AbstractAsyncContextManager[object], wait_for: Callable[[Awaitable[Any]], Any]
) -> Iterator[None]:
    """An async hook around a plain handler. One task enters and leaves it, as it may expect."""
    entered, leave = asyncio.Event(), asyncio.Event()
    raised: list[BaseException] = []
    holders: list[asyncio.Task[BaseException | None]] = []

    async def hold() -> BaseException | None:
        try:
            async with around:
                entered.set()
                await leave.wait()
                if raised:
                    raise raised[0]
        except BaseException as error:  # SystemExit would otherwise end the loop.
            return error
        finally:
            entered.set()
        return None

    async def enter() -> BaseException | None:
        holders.append(asyncio.create_task(hold()))
        await entered.wait()
        return await finish() if holders[0].done() else None

    async def finish() -> BaseException | None:
        leave.set()
        return await holders[0]

    if (refusal := wait_for(enter())) is not None:
        raise refusal
    try:
        yield
    except BaseException as error:
        raised.append(error)
    if (failure := wait_for(finish())) is not None:
        raise failure
