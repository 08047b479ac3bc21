"""asyncpg. What a pool lends passes for a connection."""

from collections.abc import Sequence
from typing import Any

from asyncpg import Connection, Record

from backwave.store.handles.kinds import AsyncHandle, with_dollar_marks
from backwave.store.scripts import Dialect, Rows


def wrap(tx: object, dialect: Dialect) -> AsyncHandle | None:
    return _Async(tx) if isinstance(tx, Connection) else None


class _Async(AsyncHandle):
    dialect = "PostgreSQL"
    advice = "make the call inside `async with conn.transaction():`"

    def __init__(self, connection: Any) -> None:
        self.connection = connection

    async def commits_by_itself(self) -> bool:
        return not self.connection.is_in_transaction()

    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        sql = with_dollar_marks(sql, values)
        rows: Rows = await self.connection.fetch(sql, *values, record_class=Record)
        return rows
