"""`backwave migrate`."""

from typing import Annotated

import typer

from backwave.cli.options import Schema, Target
from backwave.cli.targets import opened
from backwave.cli.terminal import say
from backwave.store.base import engine_of
from backwave.store.migrations import SCHEMA_VERSION


def migrate(
    target: Target,
    schema: Schema = None,
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Stop at this version of the schema.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and fail unless it is up to date.")
    ] = False,
    sql: Annotated[bool, typer.Option("--sql", help="Print the SQL, and do not connect.")] = False,
) -> None:
    """Install or upgrade the schema. Enqueues and workers go on meanwhile."""
    if check and (sql or to is not None):
        raise typer.BadParameter(f"give --check or {'--sql' if sql else '--to'}, not both.")
    with opened(target, schema, create=True) as app:
        backend = engine_of(app.store).raw_backend
        if sql:
            print(backend.migration_sql(to))
            return
        if check:
            backend.verify()
        else:
            backend.migrate(to, say)
        say(f"The schema is up to date for version {to or SCHEMA_VERSION}.")
