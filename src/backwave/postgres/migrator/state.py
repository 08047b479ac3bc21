"""Reading and verifying the version of a database's schema."""

from backwave.core.errors import SchemaError
from backwave.postgres import faults
from backwave.postgres.names import qualify
from backwave.store.migrations import SCHEMA_VERSION, Recorded, Version
from backwave.store.scripts import Executor, Rows


def version(executor: Executor, schema: str) -> Version:
    newest = "SELECT version, serves_from FROM backwave.schema_version ORDER BY 1 DESC LIMIT 1"
    for row in _if_table(executor, schema, "schema_version", newest):
        return Version(*row)
    return Version()


def recorded(executor: Executor, schema: str) -> list[Recorded]:
    steps = "SELECT version, name, checksum, done, next_id FROM backwave.migration_steps"
    return [
        Recorded(number, text(name), text(checksum), done, next_id)
        for number, name, checksum, done, next_id in _if_table(
            executor, schema, "migration_steps", steps
        )
    ]


def verify(executor: Executor, schema: str) -> None:
    number, serves_from = version(executor, schema)
    if number < SCHEMA_VERSION:
        found = f"is at version {number}" if number else "is not installed"
        raise SchemaError(
            f"The backwave schema {schema!r} {found}, and this release needs version "
            f"{SCHEMA_VERSION}: run {faults.migrate_command(schema)}, or pass auto_migrate=True."
        )
    if serves_from > SCHEMA_VERSION:
        raise SchemaError(
            f"The backwave schema {schema!r} is at version {number}, and this release needs "
            f"version {SCHEMA_VERSION}: upgrade backwave."
        )


def text(value: object) -> str:
    """On a SQL_ASCII database, psycopg gives bytes."""
    return value.decode() if isinstance(value, bytes) else str(value)


def _if_table(executor: Executor, schema: str, table: str, query: str) -> Rows:
    listed = f"SELECT 1 FROM pg_catalog.pg_tables WHERE tablename = '{table}'"
    if not executor.execute(f"{listed} AND schemaname = '{schema}'", ()):
        return []
    return executor.execute(qualify(query, schema), ())
