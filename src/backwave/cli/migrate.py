"""`backwave migrate`."""

from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from backwave.cli.options import OnlyShard, Schema, Target
from backwave.cli.targets import every_store, load_target
from backwave.cli.terminal import say, warn
from backwave.core.errors import BackwaveError
from backwave.store.base import engine_of
from backwave.store.migrations import SCHEMA_VERSION


def migrate(
    target: Target,
    schema: Schema = None,
    shard: OnlyShard = None,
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
    failed = []
    with closing(load_target(target, schema, create=True)) as app:
        # In turn, since an index that is built concurrently waits for any other in its database.
        for name, client in every_store(app, shard).items():
            prefix = "" if name is None else f"Shard {name!r}: "
            try:
                backend = engine_of(client.store).raw_backend
                if sql:
                    print(prefix and f"-- {prefix}run this on its database.\n", end="")
                    print(backend.migration_sql(to))
                    continue
                if check:
                    backend.verify()
                else:
                    backend.migrate(to, partial(say, prefix))
                say(f"{prefix}The schema is up to date for version {to or SCHEMA_VERSION}.")
            except BackwaveError as error:
                if name is None:
                    raise
                warn(f"{prefix}{error}")
                failed.append(name)
    if failed:
        warn(f"Not up to date: {', '.join(map(repr, failed))}.")
        raise typer.Exit(1)
