"""psycopg 3. Cursors are made here, because the caller's row and cursor factories may be any."""

from collections.abc import Hashable, Sequence
from typing import Any

from psycopg import AsyncConnection, AsyncCursor, Connection, Cursor
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from backwave.store.handles.kinds import AsyncHandle, SyncHandle, with_percent_marks
from backwave.store.places import Login, server_address
from backwave.store.scripts import Dialect, Rows


def wrap(tx: object, dialect: Dialect) -> SyncHandle | AsyncHandle | None:
    if isinstance(tx, Connection):
        return _Sync(tx)
    return _Async(tx) if isinstance(tx, AsyncConnection) else None


def _commits_by_itself(connection: Connection[Any] | AsyncConnection[Any]) -> bool:
    return connection.autocommit and connection.pgconn.transaction_status == TransactionStatus.IDLE


def _address(connection: Connection[Any] | AsyncConnection[Any]) -> Hashable:
    link = connection.pgconn
    parts = (x.decode(errors="replace") for x in (link.host, link.port, link.db))
    return Login(server_address(*parts), link.user)


class _Sync(SyncHandle):
    dialect = "PostgreSQL"
    advice = "make the call inside `with conn.transaction():`"

    def __init__(self, connection: Connection[Any]) -> None:
        self._connection = connection

    def address(self) -> Hashable:
        return _address(self._connection)

    def commits_by_itself(self) -> bool:
        return _commits_by_itself(self._connection)

    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        with Cursor(self._connection, row_factory=tuple_row) as cursor:
            cursor.execute(*with_percent_marks(sql, values), prepare=False)
            return cursor.fetchall() if sql.startswith("SELECT") else []


class _Async(AsyncHandle):
    dialect = "PostgreSQL"
    advice = "make the call inside `async with conn.transaction():`"

    def __init__(self, connection: AsyncConnection[Any]) -> None:
        self.connection = connection

    def address(self) -> Hashable:
        return _address(self.connection)

    async def commits_by_itself(self) -> bool:
        return _commits_by_itself(self.connection)

    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        async with AsyncCursor(self.connection, row_factory=tuple_row) as cursor:
            await cursor.execute(*with_percent_marks(sql, values), prepare=False)
            return await cursor.fetchall()
