"""psycopg2."""

from collections.abc import Hashable, Sequence
from typing import Any

from psycopg2 import extensions

from backwave.store.handles.kinds import SyncHandle, behind_proxy, with_percent_marks
from backwave.store.places import Login, server_address
from backwave.store.scripts import Dialect, Rows


def wrap(tx: object, dialect: Dialect) -> SyncHandle | None:
    return _Sync(behind_proxy(tx)) if isinstance(tx, extensions.connection) else None


class _Sync(SyncHandle):
    dialect = "PostgreSQL"
    advice = "make the call inside `with conn:`"

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def address(self) -> Hashable:
        info = self._connection.info
        return Login(server_address(info.host, info.port, info.dbname), info.user)

    def commits_by_itself(self) -> bool:
        if not (self._connection.autocommit and self._is_idle()):
            return False
        self.execute("SELECT 1", ())  # Inside `with conn:` this begins, even under autocommit.
        return self._is_idle()

    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        with extensions.cursor(self._connection) as cursor:  # Not the caller's cursor factory.
            cursor.execute(*with_percent_marks(sql, values))
            return cursor.fetchall() if cursor.description else []

    def _is_idle(self) -> bool:
        return bool(self._connection.info.transaction_status == extensions.TRANSACTION_STATUS_IDLE)
