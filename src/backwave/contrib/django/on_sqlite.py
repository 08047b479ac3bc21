"""The Django store on SQLite: in a file, or in memory as the test database is."""

import sqlite3
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import unquote, urlsplit

from django.db.backends.base.base import BaseDatabaseWrapper

from backwave.contrib.django.joining import (
    KEPT_BY_FLUSH,
    JoiningWriter,
    main_connection,
    open_transaction,
)
from backwave.core.checks import check_choice
from backwave.core.errors import ConfigurationError
from backwave.core.instants import SECOND, Duration, span
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.sqlite import faults
from backwave.sqlite.backend import SQLiteBackend
from backwave.sqlite.connections import MEMORY, Connections
from backwave.store.engine import Engine
from backwave.store.handles import sync_handle
from backwave.store.rows import Recording
from backwave.store.scripts import Script, run

T = TypeVar("T")


def backend(
    connection: BaseDatabaseWrapper,
    recording: Recording,
    *,
    synchronous: str,
    busy_timeout: Duration,
) -> SQLiteBackend:
    check_choice(synchronous, "synchronous", ("OFF", "NORMAL", "FULL", "EXTRA"), ConfigurationError)
    seconds = span(busy_timeout, "busy_timeout", ConfigurationError) / SECOND
    connections = _Joining(_path(connection), synchronous, seconds)
    connections.alias, connections.turn = connection.alias, threading.Lock()
    if connections.in_memory:
        connections.path = ""  # As SQLite names it, when an enqueue compares files.
    backend = SQLiteBackend(connections, recording, auto_migrate=True)
    backend.can_enlist = True
    return backend


def empty(connection: BaseDatabaseWrapper, backend: SQLiteBackend) -> None:
    listed = "SELECT name FROM sqlite_master WHERE type = 'table' AND name GLOB 'backwave_*'"

    def script() -> Script[None]:
        for (table,) in (yield listed, ()):
            if table.removeprefix("backwave_") not in KEPT_BY_FLUSH:
                yield f"DELETE FROM {connection.ops.quote_name(table)}", ()

    backend.connections.write(script)


class DjangoEngine(Engine):
    def __init__(
        self, alias: str, backend: SQLiteBackend, bounds: Bounds, history: HistoryPolicy
    ) -> None:
        super().__init__(backend, True, bounds, history)
        self.writer = JoiningWriter(alias, self)
        self._alias = alias

    def open(self) -> None:
        if open_transaction(self._alias) is None:
            return super().open()
        # Nothing is remembered, since all of it may yet be rolled back.
        self.raw_backend.open(self.auto_migrate)
        self.raw_backend.subscribe(self.unsubscribed)


class _Joining(Connections):
    """It works on Django's connection inside `atomic()`, which may hold the only write lock."""

    alias: str
    turn: threading.Lock

    def query(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        if link := self._joined():
            return self._in_turn(lambda: link.execute(sql, values).fetchall())
        return super().query(sql, values)

    def read(self, script: Callable[[], Script[T]]) -> T:
        return self._run(link, script) if (link := self._joined()) else super().read(script)

    def write(
        self, script: Callable[[], Script[T]], timeout: float | None = None, **how: bool
    ) -> T:
        if link := self._joined():
            return self._run(link, script)
        return super().write(script, timeout, **how)

    def use_wal(self) -> None:
        if not self._joined():
            super().use_wal()

    def _joined(self) -> sqlite3.Connection | None:
        connection = open_transaction(self.alias)
        if connection is None and self.in_memory:
            connection = main_connection(self.alias)
            if connection.connection is None:
                connection.ensure_connection()
        return connection.connection if connection else None

    def _run(self, link: sqlite3.Connection, script: Callable[[], Script[T]]) -> T:
        def under_savepoint() -> tuple[T, bool]:
            before = link.total_changes
            link.execute("SAVEPOINT backwave")
            try:
                return run(script(), sync_handle(link, "SQLite")), link.total_changes != before
            except BaseException:
                link.execute("ROLLBACK TO backwave")
                raise
            finally:
                link.execute("RELEASE backwave")

        result, changed = self._in_turn(under_savepoint)
        if changed:
            for callback in tuple(self.after_write):
                callback()
        return result

    def _in_turn(self, action: Callable[[], T]) -> T:
        try:
            with self.turn:
                return action()
        except sqlite3.Error as error:
            raise faults.translate(error, self.path or MEMORY) from error


def _path(connection: Any) -> str:
    if connection.is_in_memory_db():
        return MEMORY
    name = str(connection.settings_dict["NAME"])
    return unquote(urlsplit(name).path) if name.startswith("file:") else name
