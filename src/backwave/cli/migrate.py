"""`backwave migrate`."""

from typing import Annotated

import typer

from backwave import postgres, sqlite
from backwave.cli.options import Schema, Target
from backwave.cli.targets import opened
from backwave.cli.terminal import say
from backwave.postgres.reader import PostgresReader
from backwave.sqlite.reader import SQLiteReader


def migrate(
    target: Target,
    schema: Schema = None,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and fail unless it is up to date.")
    ] = False,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL, and do not connect.")] = False,
) -> None:
    """Install or upgrade the schema."""
    if check and sql:
        raise typer.BadParameter("give --check or --sql, not both.")
    with opened(target, schema, create=True) as app:
        backend = app.store._engine.raw_backend
        reader = backend.reader
        if isinstance(reader, PostgresReader):
            script, version = (
                postgres.migration_sql(reader.database.schema),
                postgres.SCHEMA_VERSION,
            )
        else:
            script, version = sqlite.migration_sql(), sqlite.SCHEMA_VERSION
        if sql:
            print(script)
            return
        if check and isinstance(reader, SQLiteReader):
            sqlite.verify_schema(reader.connections.path)  # Opening would set the journal mode.
        else:
            backend.open(auto_migrate=not check)
        say(f"The schema is up to date for version {version}.")
