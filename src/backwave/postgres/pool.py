"""The store's connections, each lent with a deadline.

psycopg-pool does not serve here: it connects in the background, so a wrong DSN shows as a timeout
with no reason; it does not survive a fork; and it cannot end a call on a frozen link.
"""

import socket
import threading
import time
import weakref
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from backwave.core.errors import StoreUnavailable
from backwave.platforms import is_readable
from backwave.postgres.address import Address
from backwave.postgres.inherited import disown
from backwave.postgres.statements import Session, Statement
from backwave.store.forks import reset_after_fork

Connection = psycopg.Connection[Any]

_PATROL = 0.25


class Pool:
    def __init__(self, address: Address, size: int) -> None:
        self._address = address
        self.size = size
        self._sessions = weakref.WeakKeyDictionary[Connection, Session]()
        self._idle: list[Connection] = []
        self._lent: dict[Connection, float] = {}
        self._start_afresh()
        reset_after_fork(self)
        weakref.finalize(self, _close_all, self._idle)

    def borrow(self, timeout: float, urgent: bool = False) -> Connection:
        """An urgent caller, such as a heartbeat, does not wait for a full pool."""
        with self._changed:
            if self._out >= self.size and not urgent:
                self._waiting += 1
                try:
                    free = self._changed.wait_for(lambda: self._out < self.size, timeout)
                finally:
                    self._waiting -= 1
                if not free:
                    raise StoreUnavailable(
                        f"All {self.size} connections stayed busy for {timeout:g} s: "
                        "check that PostgreSQL answers, or raise pool_size."
                    )
            self._out += 1
            connection = self._idle.pop() if self._idle else None
            if connection is not None:
                self._lent[connection] = time.monotonic() + timeout
        # The rest may switch greenlets, so it holds no lock: one made before gevent patched the
        # process would stop them all.
        try:
            if connection is None or not _is_quiet(connection):
                stale, connection = connection, None
                connection = self._replace(stale, timeout)
            self._keep_patrol()
        except BaseException:
            self.give_back(connection, reuse=False)
            raise
        return connection

    def borrow_ready(self, statement: Statement, timeout: float) -> Connection | None:
        """An idle connection that has often run this, for an event loop, which must not wait.

        It leaves a place in the pool, or a call that blocks that loop could wait for this one.
        """
        with self._changed:
            if not self._idle or self._out + 1 >= self.size:
                return None
            connection = self._idle[-1]
            if statement not in self.session(connection).is_prepared or not _is_quiet(connection):
                return None
            self._out += 1
            self._lent[self._idle.pop()] = time.monotonic() + timeout
        try:
            self._keep_patrol()
        except BaseException:
            self.give_back(connection)
            raise
        return connection

    def session(self, connection: Connection) -> Session:
        return self._sessions.get(connection) or self._sessions.setdefault(connection, Session())

    def give_back(self, connection: Connection | None, reuse: bool = True) -> None:
        """None gives back only the place in the pool."""
        with self._changed:
            self._out -= 1
            if connection is not None:
                self._overdue.discard(connection)
                if (
                    self._lent.pop(connection, None) is not None
                    and reuse
                    and connection.pgconn.transaction_status == TransactionStatus.IDLE
                    and len(self._idle) < self.size
                ):
                    self._idle.append(connection)
                else:
                    connection.close()
            if self._waiting:
                self._changed.notify()

    def keep_only(self, count: int) -> bool:
        """Close idle connections past that many in all, the least used first. True if any were."""
        with self._changed:
            spare = self._idle[: max(0, len(self._idle) + self._out - count)]
            del self._idle[: len(spare)]
            for connection in spare:
                connection.close()
        return bool(spare)

    def is_overdue(self, connection: Connection) -> bool:
        return connection in self._overdue

    def close(self) -> None:
        """Close the idle connections, and cut off the calls that are still waiting for a reply."""
        with self._changed:
            self._cut_off(list(self._lent))

    def after_fork(self) -> None:
        disown([*self._idle, *self._lent])
        self._idle.clear()
        self._lent.clear()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._overdue: set[Connection] = set()
        self._out = 0
        self._waiting = 0
        self._patrolling = False
        self._was_used = False

    def _replace(self, stale: Connection | None, timeout: float) -> Connection:
        """Lend a new connection. One that the server has hung up on is closed first."""
        if stale is not None:
            with self._changed:
                self._lent.pop(stale, None)
                self._overdue.discard(stale)
                stale.close()
        connection = self._address.connect()
        with self._changed:
            self._lent[connection] = time.monotonic() + timeout
        return connection

    def _keep_patrol(self) -> None:
        self._was_used = True
        if self._patrolling:
            return
        with self._changed:
            started, self._patrolling = self._patrolling, True
        if not started:
            threading.Thread(target=self._patrol, name="backwave-deadlines", daemon=True).start()

    def _patrol(self) -> None:
        while True:
            time.sleep(_PATROL)
            with self._changed:
                now = time.monotonic()
                if overdue := [each for each, deadline in self._lent.items() if deadline <= now]:
                    self._overdue.update(overdue)
                    self._cut_off(overdue)
                if not (self._lent or self._was_used):
                    self._patrolling = False
                    return
                self._was_used = False

    def _cut_off(self, connections: list[Connection]) -> None:
        """Shutting a socket wakes the thread that waits on it. Idle links are as likely frozen."""
        for connection in connections:
            del self._lent[connection]
            with (
                suppress(OSError, psycopg.Error),
                socket.socket(fileno=socket.dup(connection.pgconn.socket)) as link,
            ):
                link.shutdown(socket.SHUT_RDWR)
        _close_all(self._idle)


def _is_quiet(connection: Connection) -> bool:
    """An idle connection has something to read only when the server has hung up on it."""
    return not is_readable((connection.pgconn.socket,), 0)


def _close_all(connections: list[Connection]) -> None:
    while connections:
        connections.pop().close()
