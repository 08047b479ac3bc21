"""What each driver must provide: whether a write would commit by itself, and how to run one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from typing import Any, TypeAlias

from backwave.core.errors import NoOpenTransaction
from backwave.store.scripts import Dialect, Rows


class Handle:
    dialect: str

    def address(self) -> Hashable:
        """What it was connected to, if that is known without asking. It serves only as a guess."""
        return None


class SyncHandle(Handle, ABC):
    advice: str
    """How to open a transaction on this kind of handle."""

    @abstractmethod
    def commits_by_itself(self) -> bool:
        """This differs from "no transaction is open": some drivers begin one on first use."""

    @abstractmethod
    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        """With no values, `sql` goes to the database untouched."""


class AsyncHandle(Handle, ABC):
    advice: str
    connection: Any

    @abstractmethod
    async def commits_by_itself(self) -> bool: ...

    @abstractmethod
    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows: ...


Wrap: TypeAlias = Callable[[object, Dialect], SyncHandle | AsyncHandle | None]
"""Gives None for another library's object. The store's dialect helps to choose among databases."""


def behind_proxy(connection: Any) -> Any:
    """The DB-API connection itself, for a driver in C that takes no proxy, such as a tracer's."""
    if type(connection) is connection.__class__:
        return connection
    with closing(connection.cursor()) as cursor:
        return cursor.connection


def named(tx: object) -> str:
    return f"The {tx.__class__.__module__.partition('.')[0]}.{tx.__class__.__name__} that was given"


def no_transaction(tx: object, advice: str) -> NoOpenTransaction:
    return NoOpenTransaction(
        f"{named(tx)} is in autocommit with no transaction open, so the write would commit "
        f"by itself: {advice}."
    )


def dialect_of(vendor: str) -> str:
    """From the name that SQLAlchemy and Django give a kind of database."""
    return {"postgresql": "PostgreSQL", "sqlite": "SQLite"}.get(vendor, vendor)


def with_dollar_marks(sql: str, values: Sequence[object]) -> str:
    """The statement for a driver whose placeholders are `$1`, `$2` and so on."""
    first, *rest = sql.split("?", len(values))
    return first + "".join(f"${number}{part}" for number, part in enumerate(rest, 1))


def with_percent_marks(sql: str, values: Sequence[object]) -> tuple[str, Sequence[object] | None]:
    """The arguments of `execute` for a driver whose placeholder is `%s`."""
    return (sql.replace("?", "%s"), values) if values else (sql, None)
