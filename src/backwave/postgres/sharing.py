"""One pool and one listener for the shards that are schemas of one database."""

import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from backwave.core.errors import StoreUnavailable
from backwave.postgres.address import Address
from backwave.postgres.listener import Listener
from backwave.postgres.pool import Connection, Pool
from backwave.postgres.statements import Statement
from backwave.store.forks import reset_after_fork

_STALLED = 1.0
"""Seconds after which a call no longer counts against the pool's size."""
_OVERFLOW = 4
"""Stalled calls and all, the pool grows to at most this many times its size."""
_SPARE_FOR, _SPARE_AT_MOST = 2.0, 300.0
"""Seconds for which a connection goes unneeded before it is closed. Each closing doubles that."""
_LATELY = 1.0
_PAUSE_FOR_EACH = 0.005


@dataclass(eq=False)
class _Loan:
    schema: str
    since: float = 0
    granted: threading.Event = field(default_factory=threading.Event)


class SharedPool:
    """It lends in order of asking. No schema gets it all, so a slow one stops no other."""

    def __init__(self, address: Address) -> None:
        self.pool = Pool(address, 1)
        self._size = self._most_for_one = 1
        self._schemas: set[str] = set()
        self._spare_for, self._counted_from, self._most_loans = _SPARE_FOR, 0.0, 0
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._asking: list[_Loan] = []
        self._loans: set[_Loan] = set()
        self._by_connection: dict[Connection, _Loan] = {}
        self._closing: set[str] = set()

    def join(self, schema: str, size: int) -> "PoolShare":
        self._schemas.add(schema)
        self._size = self.pool.size = max(self._size, size)
        self._most_for_one = max(1, self._size - (len(self._schemas) > 1))
        return PoolShare(self, schema)

    def borrow(self, schema: str, timeout: float, urgent: bool) -> Connection:
        loan, deadline = _Loan(schema), time.monotonic() + timeout
        try:
            with self._lock:
                self._closing.discard(schema)
                if urgent:
                    self._grant(loan)
                else:
                    self._asking.append(loan)
                    self._grant_next()
            while not loan.granted.wait(_STALLED / 4):
                if time.monotonic() >= deadline:
                    raise StoreUnavailable(
                        f"The connections of schema {schema!r} stayed busy for {timeout:g} s: "
                        "check that PostgreSQL answers, or raise pool_size."
                    )
                with self._lock:
                    self._grant_next()
            connection = self.pool.borrow(timeout, urgent=True)
        except BaseException:
            self._end(loan)
            raise
        self._by_connection[connection] = loan
        return connection

    def borrow_ready(self, schema: str, statement: Statement, timeout: float) -> Connection | None:
        """As `Pool.borrow_ready`, which never waits."""
        with self._lock:
            if self._asking or len(self._loans) >= self._most_for_one:
                return None
            self._grant(loan := _Loan(schema))
        if (connection := self.pool.borrow_ready(statement, timeout)) is None:
            self._end(loan)
        else:
            self._by_connection[connection] = loan
        return connection

    def give_back(self, connection: Connection, reuse: bool = True) -> None:
        loan = self._by_connection.pop(connection, None)
        self.pool.give_back(connection, reuse)
        if loan:
            self._end(loan)

    def close_spares(self) -> None:
        """Keep as many connections as have lately been lent at once."""
        now = time.monotonic()
        with self._lock:
            if now < self._counted_from + self._spare_for:
                return
            if self.pool.keep_only(max(1, self._most_loans)):
                self._spare_for = min(2 * self._spare_for, _SPARE_AT_MOST)
            self._counted_from, self._most_loans = now, len(self._loans)

    def close(self, schema: str) -> None:
        """Unless that would cut off the calls of a schema that is still in use."""
        with self._lock:
            self._closing.add(schema)
            is_unused = all(loan.schema in self._closing for loan in self._loans)
        if is_unused:
            self.pool.close()

    def _end(self, loan: _Loan) -> None:
        with self._lock:
            if loan in self._loans:
                self._loans.remove(loan)
            elif loan in self._asking:
                self._asking.remove(loan)
            if self._asking:
                self._grant_next()

    def _grant_next(self) -> None:
        size, stalled_at = self._size, time.monotonic() - _STALLED
        room = size - sum(loan.since > stalled_at for loan in self._loans)
        room = min(room, _OVERFLOW * size - len(self._loans))
        if room > 0:
            held = Counter(loan.schema for loan in self._loans)
            for loan in [*self._asking]:
                if held[loan.schema] < self._most_for_one:
                    held[loan.schema] += 1
                    self._asking.remove(loan)
                    self._grant(loan)
                    if not (room := room - 1):
                        return

    def _grant(self, loan: _Loan) -> None:
        loan.since = time.monotonic()
        self._loans.add(loan)
        self._most_loans = max(self._most_loans, len(self._loans))
        loan.granted.set()


class PoolShare:
    """One schema's use of a `SharedPool`, with the methods of a `Pool`."""

    def __init__(self, shared: SharedPool, schema: str) -> None:
        self._shared = shared
        self._schema = schema
        self.is_overdue = shared.pool.is_overdue
        self.give_back = shared.give_back
        self.session = shared.pool.session
        self.close_spares = shared.close_spares

    def borrow_ready(self, statement: Statement, timeout: float) -> Connection | None:
        return self._shared.borrow_ready(self._schema, statement, timeout)

    def borrow(self, timeout: float, urgent: bool = False) -> Connection:
        return self._shared.borrow(self._schema, timeout, urgent)

    def close(self) -> None:
        self._shared.close(self._schema)


class SharedListener:
    """It listens while any schema does, and gives each the hints that are its own."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._heard_at: dict[str, float] = {}
        self._all_at = 0.0
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._watchers: list[tuple[str, Callable[[str | None], None]]] = []
        self._listener: Listener | None = None

    def listen(self, schema: str, hint: Callable[[str | None], None]) -> Callable[[], None]:
        watcher = schema, hint

        def stop() -> None:
            with self._lock:
                self._watchers = [each for each in self._watchers if each is not watcher]
                if self._listener and not self._watchers:
                    self._listener.close()
                    self._listener = None

        with self._lock:
            self._watchers = [*self._watchers, watcher]
            self._listener = self._listener or Listener(
                self._address, self._heard, self._heard_from
            )
        return stop

    def _heard(self, queue: str | None) -> None:
        """The default schema sends only this hint, which every other one sends as well."""
        for schema, hint in self._watchers:
            if queue is None or schema == "backwave":
                hint(queue)

    def _heard_from(self, sender: str, queue: str) -> None:
        """A relayed hint may be any schema's. It comes often, so the quiet ones hear only some."""
        now, watchers, heard_at = time.monotonic(), self._watchers, self._heard_at
        if sender:
            heard_at[sender] = now
        elif is_for_all := now >= self._all_at:
            self._all_at = now + len(watchers) * _PAUSE_FOR_EACH
        for schema, hint in watchers:
            if schema == sender or (
                not sender and (is_for_all or now < heard_at.get(schema, 0) + _LATELY)
            ):
                hint(queue)
