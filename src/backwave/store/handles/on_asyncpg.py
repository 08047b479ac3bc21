"""The handle for asyncpg. It also takes a connection from a pool."""

from collections.abc import Hashable, Sequence
from typing import Any

from asyncpg import Connection, Record

from backwave.store.handles.kinds import AsyncHandle, with_dollar_marks
from backwave.store.places import Login, server_address
from backwave.store.scripts import Dialect, Rows


def wrap(tx: object, dialect: Dialect) -> AsyncHandle | None:
    return _Async(tx) if isinstance(tx, Connection) else None


class _Async(AsyncHandle):
    dialect = "PostgreSQL"
    advice = "make the call inside `async with conn.transaction():`"

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    def address(self) -> Hashable:
        # asyncpg does not publish these. Without them, the database is asked each time.
        peer, given = (getattr(self.connection, name, None) for name in ("_addr", "_params"))
        if peer is None or (database := getattr(given, "database", None)) is None:
            return None
        host, port = peer if isinstance(peer, tuple) else (peer, None)
        return Login(server_address(host, port, database), getattr(given, "user", None))

    async def commits_by_itself(self) -> bool:
        return not self.connection.is_in_transaction()

    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        sql = with_dollar_marks(sql, values)
        rows: Rows = await self.connection.fetch(sql, *values, record_class=Record)
        return rows
