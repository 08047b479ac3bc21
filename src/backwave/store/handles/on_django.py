"""Django's `connection`, or one of its `connections`."""

from collections.abc import Hashable, Sequence

from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.connection import ConnectionProxy

from backwave.store.handles.kinds import SyncHandle, dialect_of, with_percent_marks
from backwave.store.scripts import Dialect, Rows


def wrap(tx: object, dialect: Dialect) -> SyncHandle | None:
    if isinstance(tx, ConnectionProxy):
        tx = tx._connections[tx._alias]  # noqa: SLF001
    return _Sync(tx) if isinstance(tx, BaseDatabaseWrapper) else None


class _Sync(SyncHandle):
    def __init__(self, connection: BaseDatabaseWrapper) -> None:
        self._connection = connection
        self.dialect = dialect_of(connection.vendor)
        self.advice = f"make the call inside `with transaction.atomic(using={connection.alias!r}):`"

    def address(self) -> Hashable:
        return self._connection.alias

    def commits_by_itself(self) -> bool:
        return self._connection.get_autocommit()

    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        with self._connection.cursor() as cursor:
            cursor.execute(*with_percent_marks(sql, values))  # type: ignore[arg-type]
            return cursor.fetchall() if cursor.description else []
