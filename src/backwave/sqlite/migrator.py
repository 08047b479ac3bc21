"""Installing, upgrading and verifying the schema."""

import functools
import os
import sqlite3
from contextlib import closing

from backwave.core.errors import SchemaError
from backwave.sqlite import faults
from backwave.sqlite.connections import Connections
from backwave.sqlite.statements import SQL, Statements, one
from backwave.store.handles import sync_handle
from backwave.store.scripts import Script, run

SCHEMA_VERSION = 1
"""The version of the schema that this release works on."""

_SERVES_FROM = {1: 1}
"""For each version, the oldest whose code still works on it during a rolling deploy."""

_RECORD = "INSERT OR IGNORE INTO backwave_schema_version VALUES ({}, {});"

sql = Statements("migrate")


def migrate(path_or_connection: object) -> None:
    """Bring the schema up to `SCHEMA_VERSION`. Any number of processes may do so at once.

    A connection is left open. If it is in a transaction, the migration is part of that.
    """
    target = path_or_connection
    if isinstance(target, str | os.PathLike):
        with closing(Connections(target)) as connections:
            prepare(connections, auto_migrate=True)
        return
    handle, script = sync_handle(target, "SQLite"), upgrade("the database")
    is_idle = isinstance(target, sqlite3.Connection) and not target.in_transaction
    if is_idle or handle.commits_by_itself():
        script = _in_transaction(script)
    run(script, handle)


def verify_schema(path_or_connection: object) -> None:
    """Raise `SchemaError` unless this release can work on the schema as it is."""
    if isinstance(path_or_connection, str | os.PathLike):
        with closing(Connections(path_or_connection)) as connections:
            _verify(connections)
    else:
        check(run(_found(), sync_handle(path_or_connection, "SQLite")), "the database")


def migration_sql() -> str:
    """What `migrate` runs, as one transaction, for a pipeline of your own."""
    steps = (statement for version in _SERVES_FROM for statement in _statements(version))
    return "\n\n".join(["BEGIN IMMEDIATE;", f"{sql.add_versions.sql};", *steps, "COMMIT;\n"])


def prepare(connections: Connections, auto_migrate: bool) -> None:
    """Make the file ready for a store. If it is already, no write lock is taken."""
    if not auto_migrate:
        _verify(connections)
    connections.use_wal()
    if auto_migrate:
        found = connections.read(_found)
        if found[0] < SCHEMA_VERSION:
            connections.write(lambda: upgrade(connections.path))
        else:
            check(found, connections.path)


def upgrade(where: str) -> Script[None]:
    # Where a driver has not begun yet, this empty table commits by itself, which does no harm.
    yield sql.add_versions()
    yield sql.lock()
    found = yield from newest()
    for version in range(found[0] + 1, SCHEMA_VERSION + 1):
        for statement in _statements(version):
            yield statement, ()
    check((yield from newest()), where)


def newest() -> Script[tuple[int, int]]:
    """The schema's version and the oldest that it serves. Zeros if there is no schema."""
    for version, serves_from in (yield sql.newest()):
        return version, serves_from
    return 0, 0


def check(found: tuple[int, int], where: str) -> None:
    version, serves_from = found
    if version < SCHEMA_VERSION:
        state = f"is at version {version}" if version else "is not installed"
        raise SchemaError(
            f"The backwave schema {state} in {where}, and this release needs version "
            f"{SCHEMA_VERSION}: {faults.MIGRATE}."
        )
    if serves_from > SCHEMA_VERSION:
        raise SchemaError(
            f"The backwave schema is at version {version} in {where}, and this release needs "
            f"version {SCHEMA_VERSION}: upgrade it with `pip install --upgrade backwave`."
        )


def _in_transaction(script: Script[None]) -> Script[None]:
    yield "BEGIN IMMEDIATE", ()
    try:
        yield from script
    except Exception:
        yield "ROLLBACK", ()
        raise
    yield "COMMIT", ()


def _verify(connections: Connections) -> None:
    path = connections.path
    if not connections.in_memory and not os.path.exists(path):  # Connecting would create it.
        raise SchemaError(f"{path} does not exist: check the path, or {faults.MIGRATE}.")
    check(connections.read(_found), path)


def _found() -> Script[tuple[int, int]]:
    return (yield from newest()) if (yield from one(sql.has_versions())) else (0, 0)


@functools.cache
def _statements(version: int) -> list[str]:
    """One at a time, because `executescript` would commit the caller's transaction."""
    statements, text = [], ""
    for part in sorted((SQL / f"v{version}").iterdir(), key=lambda part: part.name):
        for line in part.read_text(encoding="utf-8").splitlines(keepends=True):
            text += line
            if sqlite3.complete_statement(text):
                statements.append(text.strip())
                text = ""
    return [*statements, _RECORD.format(version, _SERVES_FROM[version])]
