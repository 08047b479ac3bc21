"""The standard library's sqlite3."""

import sqlite3
from collections.abc import Sequence

from backwave.store.handles.kinds import SyncHandle
from backwave.store.scripts import Rows


def wrap(tx: object) -> SyncHandle | None:
    return _Sync(tx) if isinstance(tx, sqlite3.Connection) else None


def commits_by_itself(connection: sqlite3.Connection) -> bool:
    autocommit = getattr(connection, "autocommit", None)  # A bool only if set, from Python 3.12.
    begins_lazily = not isinstance(autocommit, bool) and connection.isolation_level is not None
    return not (connection.in_transaction or begins_lazily)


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
