"""A store's own connections: one that writes, and a few that read beside it."""

import functools
import os
import random
import sqlite3
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from backwave.core.errors import ConfigurationError, StoreUnavailable
from backwave.core.failures import error_pattern
from backwave.sqlite import faults
from backwave.sqlite.locked_connection import LockedConnection
from backwave.sqlite.pauses import Pauses
from backwave.store.scripts import Rows, Script, Statement

T = TypeVar("T")

MEMORY = ":memory:"
OLDEST_LIBRARY = (3, 35)
BUSY_TIMEOUT = 10.0

_READERS = 4
_READS = ("SELECT", "WITH")
_USE_WAL = "PRAGMA journal_mode = WAL"
_HAS_OTHER_TABLES = (
    "SELECT EXISTS (SELECT 1 FROM sqlite_master "
    "WHERE type = 'table' AND name NOT GLOB 'backwave_*' AND name NOT GLOB 'sqlite_*')"
)
_WAL_BYTES_KEPT = 64 * 2**20
_jitter = random.SystemRandom()  # Leaves the application's seeded sequence alone.


class _WouldWrite(Exception):
    """A script that was tried without the write lock needs it after all."""


class _Pause(Exception):
    """The write lock is to be left free for so many seconds."""


class Connections:
    """`path` is absolute, or `":memory:"`, where one connection does everything."""

    def __init__(
        self, path: object, synchronous: str = "FULL", busy_timeout: float = BUSY_TIMEOUT
    ) -> None:
        _check_library()
        self.path = _checked_path(path)
        self.in_memory = self.path == MEMORY
        self.after_write: list[Callable[[], None]] = []
        """Called after each commit that changed a row."""
        self._busy_timeout = busy_timeout
        self._wants_wal = False
        self._hints = 0
        self._pauses = Pauses()
        self._is_shared = False
        """Whether the application has tables in the file, and so may want to write to it."""
        self._connect = functools.partial(_connect, self.path, synchronous)
        self._writer = LockedConnection(self._connect, holds_data=self.in_memory)
        self._readers = [self._writer]
        if not self.in_memory:
            self._readers = [LockedConnection(self._connect) for _ in range(_READERS)]

    def query(self, sql: str, values: Sequence[Any] | Mapping[str, Any] = ()) -> list[Any]:
        """The rows of one statement that only reads, as tuples."""
        return self._use(self._reader(), lambda link: link.execute(sql, values).fetchall())

    def read(self, script: Callable[[], Script[T]]) -> T:
        """Run a script that only reads, on one snapshot."""
        return self._use(self._reader(), lambda link: _transact(link, script(), writes=False))

    def write(
        self,
        script: Callable[[], Script[T]],
        timeout: float | None = None,
        *,
        gives_way: bool = True,
        hints: bool = True,
    ) -> T:
        """Run a script as one transaction, under the file's write lock.

        Unless it is the application's own write, it `gives_way` to those now and then.
        If it `hints`, the workers of this store look for work after it.
        """

        def counting(link: sqlite3.Connection) -> tuple[T, bool]:
            before = link.total_changes
            return _transact(link, script(), writes=True), link.total_changes != before

        if self._wants_wal:
            self._change_to_wal(timeout)
        paced = gives_way and not self.in_memory
        action = functools.partial(self._paced, counting) if paced else counting
        result, changed = self._use(self._writer, action, timeout)
        if changed:
            self._hints += hints
            for callback in tuple(self.after_write):
                callback()
        return result

    def write_if_needed(self, script: Callable[[], Script[T]], *, hints: bool = True) -> T:
        """Try a script on a snapshot, and start it again under the lock if it comes to write."""
        if not self.in_memory:
            try:
                return self.read(script)
            except _WouldWrite:
                pass
        return self.write(script, hints=hints)

    def version(self) -> object:
        """It changes with others' commits, and with our own that hint. None if it is not to be had.

        A connection's `data_version` overlooks its own commits, so a drain does not wake itself.
        """
        link = self._writer
        if link.lock.locked():
            return None
        try:
            with link.lock:
                connection = link.connection()  # A new one after a fork, with a new count.
                return connection, self._hints, connection.execute("PRAGMA data_version").fetchall()
        except sqlite3.Error:
            return None  # Workers poll anyway, and their claims report whatever is wrong.

    def use_wal(self) -> None:
        """The mode is kept in the file, and asking for it again takes no lock.

        If the file is locked, the next write changes it, so that a read need not wait.
        """
        self._wants_wal = True
        with suppress(StoreUnavailable):
            self._change_to_wal(timeout=0)

    def _change_to_wal(self, timeout: float | None) -> None:
        self._use(self._writer, lambda link: link.execute(_USE_WAL).fetchall(), timeout)
        self._wants_wal = False

    def close(self) -> None:
        for link in (*self._readers, self._writer):
            with link.lock:
                link.disconnect()

    def _reader(self) -> LockedConnection:
        for link in self._readers:
            if not link.lock.locked():
                return link
        return _jitter.choice(self._readers)

    def _paced(self, action: Callable[[sqlite3.Connection], T], link: sqlite3.Connection) -> T:
        if pause := self._pauses.before_write(began := time.perf_counter()):
            self._is_shared = self._is_shared or link.execute(_HAS_OTHER_TABLES).fetchall()[0][0]
            if self._is_shared:
                raise _Pause(pause)
            self._pauses.skip(began)
        try:
            result = action(link)
        except sqlite3.Error:
            self._pauses.found_held(time.perf_counter())
            raise
        self._pauses.held(began, time.perf_counter())
        return result

    def _use(
        self,
        link: LockedConnection,
        action: Callable[[sqlite3.Connection], T],
        timeout: float | None = None,
    ) -> T:
        # SQLite's own busy handler backs off to 100 ms, so a busy neighbour would starve it, and it
        # is not called at all for some conflicts. Between tries the link is free, for a fork.
        seconds = self._busy_timeout if timeout is None else min(timeout, self._busy_timeout)
        deadline, pause = time.monotonic() + seconds, 0.0005
        while True:
            try:
                with link.lock:
                    return action(link.connection())
            except _Pause as needed:
                time.sleep(needed.args[0])
                continue
            except sqlite3.Error as error:
                if not faults.is_busy(error):
                    raise faults.translate(error, self.path) from error
                if time.monotonic() >= deadline:
                    raise faults.still_locked(self.path, seconds) from error
            time.sleep(pause * _jitter.uniform(0.5, 1.5))
            pause = min(pause * 1.2, 0.004)


def _transact(connection: sqlite3.Connection, script: Script[T], writes: bool) -> T:
    execute = connection.execute
    statements: Generator[Statement, Rows, T] = script  # type: ignore[assignment]  # None blocks.
    try:
        execute("BEGIN IMMEDIATE" if writes else "BEGIN")
        try:
            sql, values = next(statements)
            while writes or sql.startswith(_READS):
                sql, values = statements.send(execute(sql, values).fetchall())
        except StopIteration as end:
            execute("COMMIT")
            return end.value  # type: ignore[no-any-return]
        raise _WouldWrite
    except BaseException:
        connection.rollback()
        raise


def _connect(path: str, synchronous: str) -> sqlite3.Connection:
    # Not `sqlite3.connect`, which tracers replace with one that returns a slower proxy.
    connection = sqlite3.Connection(
        path, timeout=0, isolation_level=None, check_same_thread=False, cached_statements=256
    )
    try:
        connection.create_function("error_pattern", 1, error_pattern, deterministic=True)
        connection.executescript(
            f"PRAGMA synchronous = {synchronous};"
            f"PRAGMA journal_size_limit = {_WAL_BYTES_KEPT};"
            "PRAGMA temp_store = MEMORY;"
        )
    except BaseException:
        connection.close()
        raise
    return connection


def _checked_path(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ConfigurationError(
            f"A SQLite store needs the path of a file, not a {type(path).__name__}."
        )
    text = os.fsdecode(path)
    if text == MEMORY:
        return text
    if not text or "\0" in text:
        raise ConfigurationError(f'{text!r} is not a path: name a file, or pass ":memory:".')
    if text.startswith(("sqlite:", "file:")) or "://" in text:
        raise ConfigurationError(
            'A SQLite store takes a path such as "jobs.db", not a URL: '
            'App("sqlite:///jobs.db") takes the URL.'
        )
    # Resolved now, so that a later chdir cannot lead some connections to another file.
    return os.path.realpath(os.path.expanduser(text))


def _check_library() -> None:
    if sqlite3.sqlite_version_info < OLDEST_LIBRARY:
        raise ConfigurationError(
            f"This Python uses SQLite {sqlite3.sqlite_version}, and backwave needs "
            f"{'.'.join(map(str, OLDEST_LIBRARY))} or later: upgrade it, or use PostgreSQL."
        )
