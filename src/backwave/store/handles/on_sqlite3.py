"""The standard library's sqlite3."""

import sqlite3
from collections.abc import Sequence
from typing import Any

from backwave.store.handles.kinds import SyncHandle, behind_proxy, no_transaction
from backwave.store.scripts import Dialect, Rows


def wrap(tx: object, dialect: Dialect) -> SyncHandle | None:
    return _Sync(behind_proxy(tx)) if isinstance(tx, sqlite3.Connection) else None


def begins_lazily(connection: Any) -> bool:
    """Whether this sqlite3 or aiosqlite connection begins a transaction before its first write."""
    autocommit = getattr(connection, "autocommit", None)  # A bool only if set, from Python 3.12.
    return not isinstance(autocommit, bool) and connection.isolation_level is not None


def commits_by_itself(connection: Any) -> bool:
    return not (connection.in_transaction or begins_lazily(connection))


def check_began(connection: Any, sql: str, advice: str) -> None:
    """aiosqlite hides `autocommit=True`. Each script's first UPDATE changes nothing, and tells."""
    if sql.startswith("UPDATE") and not connection.in_transaction:
        raise no_transaction(connection, advice)


class _Sync(SyncHandle):
    dialect = "SQLite"
    advice = 'run `conn.execute("BEGIN IMMEDIATE")` first'

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def commits_by_itself(self) -> bool:
        return commits_by_itself(self._connection)

    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        connection = self._connection
        cursor = sqlite3.Cursor(connection)  # Unlike `connection.cursor()`, it has no row factory.
        text_factory, connection.text_factory = connection.text_factory, str
        try:
            return cursor.execute(sql, values).fetchall()
        finally:
            connection.text_factory = text_factory
            cursor.close()
