"""The real stores, each with a way to read its tables that uses none of the product's queries."""

import json
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg

from backwave import Bounds, PostgresStore, SQLiteStore
from backwave.sqlite import outcomes
from backwave.store.handles import run_enlisted

_ROWS = """
    SELECT
        id, CASE WHEN stage IN ('leased', 'awaiting_parents') THEN CAST(stage AS text)
        ELSE 'pending' END, attempt, failures, due_at, worker, lease_expires, progress, NULL,
        {history}
    FROM {prefix}live JOIN {prefix}jobs USING (id)
    UNION ALL
    SELECT id, CAST(state AS text), attempt, failures, due_at, NULL, NULL, progress, output,
        {history}
    FROM {prefix}finished JOIN {prefix}jobs USING (id)
"""
_ANCHOR = "SELECT name, queue, payload, scheduled_for FROM {prefix}jobs WHERE id = {id}"
_CHECKPOINTS = """
    SELECT key, state, value, deadline FROM {prefix}checkpoints WHERE job_id = {id} ORDER BY id
"""


class Row(NamedTuple):
    id: int
    state: str
    attempt: int
    failures: int
    due_at: int
    worker: str | None
    lease_expires: int | None
    progress: str | None
    output: str | None
    history: str


class Entry(NamedTuple):
    at: int
    state: str
    attempt: int
    cause: str | None
    detail: str | None


def entries(row: Row) -> list[Entry]:
    stored = json.loads(row.history)
    return [Entry(**each) if isinstance(each, dict) else Entry(*each) for each in stored]


class Database:
    """`changed` is false only when nothing can have been written since the last `rows`."""

    backend: Any
    changed = True
    _prefix: str
    _rows: str

    def rows(self) -> Sequence[tuple[Any, ...]]:
        return self._query(self._rows)

    def anchor(self, job_id: int) -> tuple[Any, ...]:
        return self._query(_ANCHOR.format(prefix=self._prefix, id=job_id))[0]

    def checkpoints(self, job_id: int) -> list[tuple[Any, ...]]:
        return list(self._query(_CHECKPOINTS.format(prefix=self._prefix, id=job_id)))

    def asked_to_cancel(self) -> list[int]:
        found = self._query(f"SELECT id FROM {self._prefix}live WHERE cancel_requested")
        return [job_id for (job_id,) in found]

    def complete(self, *args: Any) -> bool:
        """The write of `complete_in`, on a transaction that commits at once."""
        raise NotImplementedError

    def _query(self, sql: str) -> Sequence[tuple[Any, ...]]:
        raise NotImplementedError


class _SQLite(Database):
    def __init__(self, store: SQLiteStore) -> None:
        self.backend = store._engine.backend
        self._prefix = "backwave_"
        self._rows = _ROWS.format(prefix=self._prefix, history="history")
        self.backend.connections.after_write.append(lambda: setattr(self, "changed", True))

    def rows(self) -> Sequence[tuple[Any, ...]]:
        self.changed = False
        return super().rows()

    def complete(self, now: int, *args: Any) -> bool:
        # No caller can open a transaction on a database in memory, so the store's own is used.
        stamp = self.backend._at(now)
        return self.backend.connections.write(lambda: outcomes.complete(stamp, *args))

    def _query(self, sql: str) -> Sequence[tuple[Any, ...]]:
        return self.backend.connections.query(sql)


class _Postgres(Database):
    def __init__(self, store: PostgresStore, connection: psycopg.Connection, schema: str) -> None:
        self.backend = store._engine.backend
        self._connection = connection
        self._prefix = f"{schema}."
        self._rows = _ROWS.format(prefix=self._prefix, history="to_json(history)::text")

    def complete(self, *args: Any) -> bool:
        with self._connection.transaction():
            return run_enlisted(self.backend.complete(*args), self._connection, "PostgreSQL")

    def _query(self, sql: str) -> Sequence[tuple[Any, ...]]:
        return self._connection.execute(sql.encode()).fetchall()


@contextmanager
def fresh(dsn: str | None, bounds: Bounds) -> Iterator[Database]:
    """An empty store: in a schema of its own at `dsn`, or with none on SQLite in memory."""
    if dsn is None:
        with SQLiteStore(":memory:", bounds=bounds) as in_memory:
            yield _SQLite(in_memory)
        return
    schema = f"simulation_{uuid.uuid4().hex}"
    with psycopg.connect(dsn, autocommit=True) as connection:
        try:
            with PostgresStore(dsn, auto_migrate=True, schema=schema, bounds=bounds) as store:
                yield _Postgres(store, connection, schema)
        finally:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema} CASCADE".encode())
