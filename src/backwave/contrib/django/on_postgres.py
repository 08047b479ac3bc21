"""The Django store on PostgreSQL."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper

from backwave.contrib.django.address import DjangoAddress
from backwave.contrib.django.joining import (
    KEPT_BY_FLUSH,
    JoiningWriter,
    check_allowed,
    open_transaction,
)
from backwave.core.checks import check_count, check_type
from backwave.core.errors import SchemaError
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.postgres import faults
from backwave.postgres.address import Address, Dsn
from backwave.postgres.backend import PostgresBackend
from backwave.postgres.database import TIMEOUT, Database
from backwave.postgres.pool import Connection
from backwave.store.engine import Engine
from backwave.store.rows import Recording

T = TypeVar("T")


def backend(
    connection: BaseDatabaseWrapper,
    recording: Recording,
    *,
    schema: str,
    hints: bool,
    listen_dsn: Dsn | None,
    pool_size: int,
) -> PostgresBackend:
    check_type(hints, "hints", bool)
    address = DjangoAddress(connection.alias)
    listen_address = address if listen_dsn is None else Address(listen_dsn, "listen_dsn")
    database = _Joining(address, listen_address, schema, hints, check_count(pool_size, "pool_size"))
    database.alias = connection.alias
    return PostgresBackend(database, recording)


def empty(connection: BaseDatabaseWrapper, backend: PostgresBackend) -> None:
    listed = (
        "SELECT string_agg(quote_ident(schemaname) || '.' || quote_ident(tablename), ', ') "
        "FROM pg_catalog.pg_tables WHERE schemaname = %s AND tablename <> ALL (%s)"
    )
    with connection.cursor() as cursor:
        cursor.execute(listed, [backend.database.schema, list(KEPT_BY_FLUSH)])
        if tables := cursor.fetchone()[0]:
            cursor.execute(f"TRUNCATE {tables}")


class DjangoEngine(Engine):
    def __init__(
        self, alias: str, backend: PostgresBackend, bounds: Bounds, history: HistoryPolicy
    ) -> None:
        super().__init__(backend, False, bounds, history)
        self.writer = JoiningWriter(alias, self)

    def open(self) -> None:
        try:
            super().open()
        except SchemaError as error:
            found, is_old, _ = str(error).partition(": run ")
            if not is_old:
                raise
            raise SchemaError(
                f"{found}: run `manage.py migrate`, "
                'with "backwave.contrib.django" in INSTALLED_APPS.'
            ) from None


class _Joining(Database):
    """Inside `atomic()` it works on Django's connection, under a savepoint."""

    alias: str

    def call(
        self, function: str, *values: bytes | None, timeout: float = TIMEOUT, urgent: bool = False
    ) -> bytes:
        if function != "subscribe":
            return super().call(function, *values, timeout=timeout, urgent=urgent)
        # The engine subscribes once, so no rollback may undo that.
        check_allowed(self.alias)
        apart = Database(self.address, self.address, self.schema, self.hints, 1)
        try:
            return apart.call(function, *values)
        finally:
            apart.close()

    def use(
        self,
        work: Callable[[Connection], T],
        timeout: float = TIMEOUT,
        urgent: bool = False,
        *,
        writes: bool = False,
    ) -> T:
        joined = open_transaction(self.alias)
        # On psycopg2 only an enqueue joins, since the other calls are written for psycopg 3.
        if joined and isinstance(joined.connection, psycopg.Connection):
            joined.validate_no_broken_transaction()
            try:
                with vars(joined).setdefault("_backwave_turn", threading.Lock()):
                    if not writes or _reads_committed(joined.connection):
                        return _under_savepoint(joined.connection, work, writes)
            except psycopg.Error as error:
                raise faults.translate(error, self.schema) from error
        return super().use(work, timeout, urgent, writes=writes)


def _reads_committed(connection: Connection) -> bool:
    """Every function of the schema except the enqueue needs a new snapshot for each statement."""
    return connection.execute("SHOW transaction_isolation").fetchall() == [("read committed",)]


def _under_savepoint(connection: Connection, work: Callable[[Connection], T], writes: bool) -> T:
    execute = psycopg.ClientCursor(connection).execute  # It never prepares a statement.
    undo = "ROLLBACK TO backwave; RELEASE backwave"
    execute("SAVEPOINT backwave")
    try:
        result = work(connection)
    except BaseException:
        with suppress(psycopg.Error):  # The first error says more.
            execute(undo)
        raise
    execute("RELEASE backwave" if writes else undo)  # A read changes the planner's settings.
    return result
