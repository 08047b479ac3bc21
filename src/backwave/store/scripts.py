"""Logic that runs on a caller's transaction is written once, as a generator of statements."""

import asyncio
from collections.abc import Callable, Generator, Sequence
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

T = TypeVar("T")

Dialect: TypeAlias = Literal["PostgreSQL", "SQLite"]
Rows: TypeAlias = Sequence[Sequence[Any]]
Statement: TypeAlias = tuple[str, Sequence[str | int | None]]
"""SQL whose only `?` are placeholders and that has no `%`, and a value for each placeholder."""
Script: TypeAlias = Generator[Statement | Callable[[], None], Rows, T]
"""It is sent each statement's rows, or thrown the error that the statement raised.

A function that it yields is one that blocks, and is called where that holds up no event loop.
"""


class Executor(Protocol):
    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        """Run one statement and fetch all its rows, if it has any."""


class AsyncExecutor(Protocol):
    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows: ...


def run(script: Script[T], executor: Executor) -> T:
    try:
        statement = next(script)
        while True:
            try:
                rows = (
                    executor.execute(*statement)
                    if isinstance(statement, tuple)
                    else _call(statement)
                )
            except Exception as error:
                statement = script.throw(error)
            else:
                statement = script.send(rows)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


async def arun(script: Script[T], executor: AsyncExecutor) -> T:
    try:
        statement = next(script)
        while True:
            try:
                if isinstance(statement, tuple):
                    rows = await executor.execute(*statement)
                else:
                    rows = await asyncio.to_thread(_call, statement)
            except Exception as error:
                statement = script.throw(error)
            else:
                statement = script.send(rows)
    except StopIteration as end:
        return end.value  # type: ignore[no-any-return]


def _call(function: Callable[[], None]) -> Rows:
    function()
    return ()
