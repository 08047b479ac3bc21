"""One connection and its lock, and what becomes of all of them when the process forks."""

import sqlite3
import threading
import weakref
from collections.abc import Callable

from backwave.platforms import at_fork

_links: weakref.WeakSet["LockedConnection"] = weakref.WeakSet()
_enrolling = threading.Lock()
_held: list["LockedConnection"] = []


class LockedConnection:
    """A connection that opens on first need. Whoever uses or closes it holds `lock`."""

    def __init__(self, connect: Callable[[], sqlite3.Connection], holds_data: bool = False) -> None:
        self.lock = threading.Lock()
        self._connect = connect
        self._holds_data = holds_data
        self._connection: sqlite3.Connection | None = None
        with _enrolling:
            _links.add(self)

    def connection(self) -> sqlite3.Connection:
        if self._connection is None:
            self._connection = self._connect()
            self._close = weakref.finalize(self, self._connection.close)
            self._close.atexit = False  # A daemon thread may still be using it then.
        return self._connection

    def disconnect(self) -> None:
        """A database in memory would vanish with its connection, so that one stays open."""
        if self._connection is not None and not self._holds_data:
            self._connection = None
            self._close()


def _before_fork() -> None:
    # A child inherits SQLite's record of its file locks but not the locks. With that record, even
    # a new connection would write unprotected, and closing the old one can delete the WAL.
    _enrolling.acquire()
    for link in list(_links):
        link.lock.acquire()
        _held.append(link)
        link.disconnect()


def _after_fork() -> None:
    while _held:
        _held.pop().lock.release()
    _enrolling.release()


def _in_child() -> None:
    for link in _held:
        link.lock = threading.Lock()
    _held.clear()
    _enrolling.release()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
