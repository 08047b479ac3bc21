"""Installing, upgrading and verifying the schema."""

import re
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from importlib.resources import files
from typing import Any, NamedTuple, cast

import psycopg
from psycopg.pq import TransactionStatus

from backwave.core.errors import (
    ConfigurationError,
    SchemaError,
    StoreUnavailable,
    UnsupportedTransaction,
)
from backwave.postgres import faults
from backwave.postgres.address import Address
from backwave.store.handles import sync_handle
from backwave.store.scripts import Executor

SCHEMA_VERSION = 1
"""The version of the schema that this release works on."""

_SERVES_FROM = {1: 1}
"""For each version, the oldest whose code still works on it during a rolling deploy."""

_LOCK_TRIES = 15
_LOCK_PAUSE = 0.5
_PSYCOPG2_READY = 1
_SQL = files("backwave.postgres") / "sql"
_IDENTIFIER = re.compile(r"(?!pg_)[A-Za-z_][A-Za-z0-9_]{0,62}")
_STEP = """
    IF v_found < {version} THEN
        EXECUTE $version${sql}$version$;
        INSERT INTO backwave.schema_version VALUES ({version}, {serves_from});
    END IF;
"""


class Migration(NamedTuple):
    version: int
    serves_from: int
    sql: str


def migrate(dsn_or_connection: object, schema: str = "backwave") -> None:
    """Bring the schema up to `SCHEMA_VERSION`. Any number of processes may do so at once.

    A connection is left open. If it is in a transaction, the migration is part of that.
    """
    apply(dsn_or_connection, schema, migrations())
    verify_schema(dsn_or_connection, schema)


def verify_schema(dsn_or_connection: object, schema: str = "backwave") -> None:
    """Raise `SchemaError` unless this release can work on the schema as it is."""
    with _transaction(dsn_or_connection, check_schema_name(schema)) as executor:
        verify(executor, schema)


def migration_sql(schema: str = "backwave") -> str:
    """What `migrate` runs, as one statement, for a pipeline of your own."""
    return _script(check_schema_name(schema), migrations())


def check_schema_name(schema: object) -> str:
    if not isinstance(schema, str) or not _IDENTIFIER.fullmatch(schema):
        raise ConfigurationError(
            f"{schema!r:.80} cannot name a schema: use at most 63 letters, digits and underscores, "
            "starting with neither a digit nor pg_."
        )
    return schema


def qualify(sql: str, schema: str) -> str:
    return sql.replace("backwave.", f'"{schema}".')


def migrations() -> list[Migration]:
    def text(version: int) -> str:
        parts = sorted((_SQL / f"v{version}").iterdir(), key=lambda part: part.name)
        return "".join(f"\n{part.read_text(encoding='utf-8')}" for part in parts)

    return [Migration(version, oldest, text(version)) for version, oldest in _SERVES_FROM.items()]


def apply(target: object, schema: str, steps: Sequence[Migration]) -> None:
    script = _script(check_schema_name(schema), steps)
    owns_transaction = isinstance(target, str | Address | psycopg.Connection)
    for _ in range(_LOCK_TRIES):
        try:
            with _transaction(target, schema) as executor:
                if _found(executor, schema)[0] < steps[-1].version:
                    executor.execute(script, ())
                return
        except StoreUnavailable as error:
            if faults.sqlstate(error) not in (faults.LOCK_TIMEOUT, "40P01") or not owns_transaction:
                raise
        time.sleep(_LOCK_PAUSE)
    raise StoreUnavailable(
        f"An open transaction keeps a table of schema {schema!r} locked, so nothing was migrated: "
        "end it (`backwave doctor` names old ones), and migrate again."
    )


def verify(executor: Executor, schema: str) -> None:
    version, serves_from = _found(executor, schema)
    if version < SCHEMA_VERSION:
        found = f"is at version {version}" if version else "is not installed"
        raise SchemaError(
            f"The backwave schema {schema!r} {found}, and this release needs version "
            f"{SCHEMA_VERSION}: run {faults.migrate_command(schema)}, or pass auto_migrate=True."
        )
    if serves_from > SCHEMA_VERSION:
        raise SchemaError(
            f"The backwave schema {schema!r} is at version {version}, and this release needs "
            f"version {SCHEMA_VERSION}: upgrade it with `pip install --upgrade backwave`."
        )


def _found(executor: Executor, schema: str) -> Sequence[int]:
    """The schema's version and the oldest that it serves. Zeros if there is no schema."""
    listed = "SELECT 1 FROM pg_catalog.pg_tables WHERE tablename = 'schema_version'"
    newest = "SELECT version, serves_from FROM backwave.schema_version ORDER BY 1 DESC LIMIT 1"
    if executor.execute(f"{listed} AND schemaname = '{schema}'", ()):
        for row in executor.execute(qualify(newest, schema), ()):
            return row
    return 0, 0


def _script(schema: str, steps: Sequence[Migration]) -> str:
    script = (_SQL / "migrate.sql").read_text(encoding="utf-8")
    body = "".join(_STEP.format(**step._asdict()) for step in steps)
    lock = zlib.crc32(b"backwave") << 31 | zlib.crc32(schema.encode()) >> 1
    return qualify(script.format(lock=lock, schema=schema, steps=body), schema)


@contextmanager
def _transaction(target: object, schema: str) -> Iterator[Executor]:
    try:
        if isinstance(target, str | Address):
            address = target if isinstance(target, Address) else Address(target)
            with closing(address.connect()) as connection:
                connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
                with connection.transaction():
                    yield sync_handle(connection, "PostgreSQL")
        elif isinstance(target, psycopg.Connection):
            is_ours = target.pgconn.transaction_status == TransactionStatus.IDLE
            with target.transaction():
                if is_ours:  # An older snapshot would not see what another migrator has just made.
                    target.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                yield sync_handle(target, "PostgreSQL")
        else:
            try:
                handle = sync_handle(target, "PostgreSQL")
            except UnsupportedTransaction:
                raise UnsupportedTransaction(
                    "The migrator takes a DSN or a synchronous connection to PostgreSQL, "
                    f"not this {type(target).__name__}: pass the DSN."
                ) from None
            # As above, a psycopg2 connection with no transaction open gets one that commits.
            is_idle = getattr(target, "status", None) == _PSYCOPG2_READY
            with cast(Any, target) if is_idle else nullcontext():
                yield handle
    except psycopg.Error as error:
        raise faults.translate(error, schema) from error
