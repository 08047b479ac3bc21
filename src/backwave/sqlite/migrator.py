"""Installing, upgrading and verifying the schema."""

import functools
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing

from backwave.core.errors import SchemaError, StoreUnavailable
from backwave.sqlite import faults
from backwave.sqlite.connections import Connections
from backwave.sqlite.statements import SQL, Statements, one
from backwave.store import migrations
from backwave.store.handles import sync_handle
from backwave.store.migrations import (
    FIRST_RECORDED,
    SCHEMA_VERSION,
    Kind,
    Migrations,
    Progress,
    Recorded,
    Step,
    Version,
)
from backwave.store.scripts import Script, run

PATIENCE = 120.0
"""Seconds for which `migrate` waits for the file's write lock."""

_BETWEEN_STEPS = 0.01
"""Seconds. Other writers poll for the lock, and would never find it free without a pause."""
_REPORT_EVERY = 2.0

sql = Statements("migrate")


@functools.cache
def read_migrations() -> Migrations:
    return migrations.read(SQL / "migrations")


def migrate(path_or_connection: object, *, target: int | None = None) -> None:
    """Create or upgrade the tables, while enqueues and workers go on.

    Any number of processes may do so at once.

    Args:
        path_or_connection: A connection stays open. If it is in a transaction, the migration joins
            that.
        target: The version to stop at, by default `SCHEMA_VERSION`. An unknown version, or one
            below the file's, raises an error and changes nothing.
    """
    given, known = path_or_connection, read_migrations()
    if isinstance(given, str | os.PathLike):
        with closing(Connections(given)) as connections:
            apply(connections, known, target, PATIENCE)
        return
    if sink := migrations.offline_sink(given):
        for statement in _script(known.until(target)):
            sink(statement.removesuffix(";"))
        return
    handle, where = sync_handle(given, "SQLite"), "the database"
    is_idle = isinstance(given, sqlite3.Connection) and not given.in_transaction
    if is_idle or handle.commits_by_itself():
        if run(_pending(known, target, where), handle):
            _step_by_step(known, target, where, lambda step: run(_in_transaction(step()), handle))
    else:
        run(upgrade(where, target), handle)


def verify_schema(path_or_connection: object) -> None:
    """Raise `SchemaError` unless this release can work on the schema as it is."""
    if isinstance(path_or_connection, str | os.PathLike):
        with closing(Connections(path_or_connection)) as connections:
            verify(connections)
    else:
        check(run(_found(), sync_handle(path_or_connection, "SQLite")), "the database")


def migration_sql(*, target: int | None = None) -> str:
    """Return the migration as a script of one transaction.

    Args:
        target: The version to stop at, by default `SCHEMA_VERSION`.
    """
    return "\n\n".join(["BEGIN IMMEDIATE;", *_script(read_migrations().until(target)), "COMMIT;\n"])


def apply(
    connections: Connections,
    known: Migrations,
    target: int | None = None,
    patience: float = 0,
    progress: Progress = migrations.log_progress,
) -> None:
    """If the file is up to date already, no write lock is taken."""

    def write(step: Callable[[], Script[str | None]]) -> str | None:
        began = time.monotonic()
        while True:
            try:
                return connections.write(step)
            except StoreUnavailable as error:
                waited = time.monotonic() - began
                if waited > patience or not faults.is_busy(error.__cause__):
                    raise
                progress(f"The migration has waited {waited:.0f} s for a transaction to end.")

    known.until(target)  # Connecting creates the file, so a wrong target is refused first.
    pending = connections.read(lambda: _pending(known, target, connections.path))
    connections.use_wal()
    if pending:
        _step_by_step(known, target, connections.path, write, progress)


def verify(connections: Connections) -> None:
    path = connections.path
    if not connections.in_memory and not os.path.exists(path):  # Connecting would create it.
        raise SchemaError(f"{path} does not exist: check the path, or {faults.MIGRATE}.")
    check(connections.read(_found), path)


def upgrade(where: str, target: int | None = None) -> Script[None]:
    """Every step, in the transaction that runs this script."""
    known = read_migrations()
    while (yield from _advance(known, target, where)):
        pass


def newest() -> Script[Version]:
    for row in (yield sql.newest()):
        return Version(*row)
    return Version()


def check(found: Version, where: str) -> None:
    if found.number < SCHEMA_VERSION:
        state = f"is at version {found.number}" if found.number else "is not installed"
        raise SchemaError(
            f"The backwave schema {state} in {where}, and this release needs version "
            f"{SCHEMA_VERSION}: {faults.MIGRATE}."
        )
    if found.serves_from > SCHEMA_VERSION:
        raise SchemaError(
            f"The backwave schema is at version {found.number} in {where}, and this release needs "
            f"version {SCHEMA_VERSION}: upgrade backwave."
        )


def _step_by_step(
    known: Migrations,
    target: int | None,
    where: str,
    transact: Callable[[Callable[[], Script[str | None]]], str | None],
    progress: Progress = migrations.log_progress,
) -> None:
    report_at = 0.0
    while news := transact(lambda: _advance(known, target, where)):
        if time.monotonic() >= report_at:
            report_at = time.monotonic() + _REPORT_EVERY
            progress(news)
        time.sleep(_BETWEEN_STEPS)


def _advance(known: Migrations, target: int | None, where: str) -> Script[str | None]:
    """Take one step, or one batch of a backfill. Says how far that got, or None at the end."""
    known = known.until(target)
    # Where a driver has not begun yet, this empty table commits by itself, which does no harm.
    yield sql.add_versions()
    yield sql.lock()
    if not (pending := (yield from _pending(known, target, where))):
        return None
    is_new = not (yield from newest()).number
    step, first = pending[0], 0
    if step.kind is Kind.BACKFILL and not is_new:
        first = max((r.next_id for r in (yield from _recorded()) if r[:2] == step[:2]), default=0)
        ((after, top),) = yield sql.batch_end(first=first, size=migrations.BACKFILL_BATCH)
        if after is not None:
            yield step.between(first, after - 1), ()
            for statement in _record(step, "REPLACE", done=False, next_id=after):
                yield statement, ()
            return f"Migrating: {step} has reached job {after:,} of {top:,}."
    for each in pending if is_new else [step]:
        for statement in _statements(known, each, "REPLACE", first):
            yield statement, ()
    return None if is_new or len(pending) == 1 else f"Migrated: {step} ({len(pending) - 1} to go)."


def _pending(known: Migrations, target: int | None, where: str) -> Script[list[Step]]:
    known, found = known.until(target), (yield from _found())
    migrations.check_not_past(found.number, target)
    if found.number > known.newest:
        check(found, where)
    return known.pending(found.number, (yield from _recorded()))


def _found() -> Script[Version]:
    exists = yield from one(sql.has_table(name="backwave_schema_version"))
    return (yield from newest()) if exists else Version()


def _recorded() -> Script[list[Recorded]]:
    exists = yield from one(sql.has_table(name="backwave_migration_steps"))
    return [Recorded(*row) for row in (yield sql.recorded())] if exists else []


def _in_transaction(script: Script[str | None]) -> Script[str | None]:
    yield "BEGIN IMMEDIATE", ()
    try:
        news = yield from script
    except Exception:
        yield "ROLLBACK", ()
        raise
    yield "COMMIT", ()
    return news


def _script(known: Migrations) -> list[str]:
    steps = (text for step in known.steps for text in _statements(known, step, "IGNORE"))
    return list(dict.fromkeys([f"{sql.add_versions.sql};", *steps]))


def _statements(known: Migrations, step: Step, on_conflict: str, first: int = 0) -> Iterator[str]:
    """One at a time, because `executescript` would commit the caller's transaction."""
    yield from _split(step.between(first))
    yield from _record(step, on_conflict)
    if known.ends_version(step):
        version = step.version, known.serves_from[step.version]
        yield f"INSERT OR IGNORE INTO backwave_schema_version VALUES {version};"


def _record(step: Step, on_conflict: str, done: bool = True, next_id: int = 0) -> Iterator[str]:
    if step.version >= FIRST_RECORDED:
        row = step.version, step.name, step.checksum, int(done), next_id
        yield f"{sql.add_steps.sql};"
        yield f"INSERT OR {on_conflict} INTO backwave_migration_steps VALUES {row};"


@functools.cache
def _split(text: str) -> list[str]:
    statements, statement = [], ""
    for line in text.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            statements.append(statement.strip())
            statement = ""
    return statements
