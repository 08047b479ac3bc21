"""Installing, upgrading and verifying the schema."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

import psycopg
from psycopg.pq import TransactionStatus

from backwave.core.errors import UnsupportedTransaction
from backwave.postgres import faults
from backwave.postgres.address import Address
from backwave.postgres.migrator import script, state
from backwave.postgres.migrator.online import Upgrade
from backwave.postgres.names import check_schema_name
from backwave.store import migrations
from backwave.store.handles import sync_handle
from backwave.store.handles.kinds import SyncHandle
from backwave.store.migrations import Migrations, Progress

_PSYCOPG2_READY = 1


def migrate(
    dsn_or_connection: object, schema: str = "backwave", *, target: int | None = None
) -> None:
    """Install or upgrade the schema, while enqueues and workers go on.

    Any number of processes may do so at once.

    Args:
        dsn_or_connection: A connection stays open. If it is in a transaction, the migration joins
            that, and the tables stay locked until it ends.
        schema: The PostgreSQL schema, `"backwave"` by default.
        target: The version to stop at, by default `SCHEMA_VERSION`. An unknown version, or one
            below the database's, raises an error and changes nothing.
    """
    if sink := migrations.offline_sink(dsn_or_connection):
        sink(migration_sql(schema, target=target).rstrip(";\n"))
    else:
        apply(dsn_or_connection, schema, script.read_migrations(), target)


def verify_schema(dsn_or_connection: object, schema: str = "backwave") -> None:
    """Raise `SchemaError` unless this release can work on the schema as it is."""
    with _connected(dsn_or_connection, check_schema_name(schema)) as (handle, _):
        state.verify(handle, schema)


def migration_sql(schema: str = "backwave", *, target: int | None = None) -> str:
    """Return the migration as one SQL statement, without connecting.

    Args:
        schema: The PostgreSQL schema, `"backwave"` by default.
        target: The version to stop at, by default `SCHEMA_VERSION`.
    """
    return script.whole(check_schema_name(schema), script.read_migrations().until(target))


def apply(
    dsn_or_connection: object,
    schema: str,
    known: Migrations,
    target: int | None = None,
    progress: Progress = migrations.log_progress,
) -> None:
    known = known.until(target)
    with _connected(dsn_or_connection, check_schema_name(schema)) as (handle, address):
        found = state.version(handle, schema).number
        migrations.check_not_past(found, target)
        if handle.commits_by_itself():
            Upgrade(handle, address, schema, known, progress).run()
        elif known.pending(found, state.recorded(handle, schema)):
            handle.execute(script.whole(schema, known), ())
        if found > known.newest:
            state.verify(handle, schema)


@contextmanager
def _connected(given: object, schema: str) -> Iterator[tuple[SyncHandle, Address | None]]:
    """A driver's own connection is put in autocommit meanwhile, unless a transaction is open."""
    try:
        if isinstance(given, str | Address):
            address = given if isinstance(given, Address) else Address(given)
            with closing(address.connect()) as own:
                yield sync_handle(own, "PostgreSQL"), address
            return
        handle, connection = _handle(given), cast(Any, given)
        if _is_idle(given) and not connection.autocommit:
            connection.autocommit = True
            try:
                yield handle, None
            finally:
                if not connection.closed:
                    connection.autocommit = False
        elif isinstance(given, psycopg.Connection) and not _is_idle(given):
            with given.transaction():  # A savepoint, so that a failure spoils nothing.
                yield handle, None
        else:
            yield handle, None
    except psycopg.Error as error:
        raise faults.translate(error, schema) from error


def _is_idle(connection: object) -> bool:
    if isinstance(connection, psycopg.Connection):
        return connection.pgconn.transaction_status == TransactionStatus.IDLE
    return getattr(connection, "status", None) == _PSYCOPG2_READY


def _handle(connection: object) -> SyncHandle:
    try:
        return sync_handle(connection, "PostgreSQL")
    except UnsupportedTransaction:
        raise UnsupportedTransaction(
            "The migrator takes a DSN or a synchronous connection to PostgreSQL, "
            f"not this {type(connection).__name__}: pass the DSN."
        ) from None
