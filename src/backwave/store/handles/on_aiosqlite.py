"""aiosqlite."""

from collections.abc import Sequence
from typing import cast

from aiosqlite import Connection

from backwave.store.handles.kinds import AsyncHandle
from backwave.store.handles.on_sqlite3 import check_began, commits_by_itself
from backwave.store.scripts import Dialect, Rows


def wrap(tx: object, dialect: Dialect) -> AsyncHandle | None:
    return _Async(tx) if isinstance(tx, Connection) else None


class _Async(AsyncHandle):
    dialect = "SQLite"
    advice = 'run `await conn.execute("BEGIN IMMEDIATE")` first'

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    async def commits_by_itself(self) -> bool:
        return commits_by_itself(self.connection)

    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        connection = self.connection
        text_factory, connection.text_factory = connection.text_factory, str
        try:
            async with connection.execute(sql, values) as cursor:
                cursor.row_factory = None
                rows = cast(Rows, await cursor.fetchall())
        finally:
            connection.text_factory = text_factory
        check_began(connection, sql, self.advice)
        return rows
