"""The Django store on PostgreSQL."""

import re
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import psycopg
from django.db.backends.base.base import BaseDatabaseWrapper
from psycopg.conninfo import make_conninfo
from psycopg.pq import Conninfo

from backwave.contrib.django.joining import KEPT_BY_FLUSH, JoiningWriter, open_transaction
from backwave.core.checks import check_count, check_type
from backwave.core.errors import SchemaError
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.postgres import faults
from backwave.postgres.address import Address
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
    listen_dsn: str | None,
    pool_size: int,
) -> PostgresBackend:
    check_type(hints, "hints", bool)
    address = Address(_dsn(connection), f"DATABASES[{connection.alias!r}]")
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
        if joined := open_transaction(self.alias):
            joined.validate_no_broken_transaction()
            try:
                with vars(joined).setdefault("_backwave_turn", threading.Lock()):
                    if not writes or _reads_committed(joined.connection):
                        return _under_savepoint(joined.connection, work, writes)
            except psycopg.Error as error:
                raise faults.translate(error, self.schema) from error
        return super().use(work, timeout, urgent, writes=writes)


def _reads_committed(connection: Connection) -> bool:
    """The schema's functions, but for the enqueue, count on a snapshot for each statement."""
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


def _dsn(connection: BaseDatabaseWrapper) -> str:
    """Django's own parameters, less those that are meant for it or for the driver."""
    known = {option.keyword.decode() for option in Conninfo.get_defaults()}
    given = connection.get_connection_params()
    parameters = {name: value for name, value in given.items() if name in known}
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        escaped = re.sub(r"[\s\\]", r"\\\g<0>", role)
        parameters["options"] = f"{parameters.get('options', '')} -c role={escaped}"
    return make_conninfo(**parameters)
