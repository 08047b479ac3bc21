"""Running one statement on a pooled connection, in a transaction of its own."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import psycopg

from backwave.core.errors import BackwaveError, StoreUnavailable
from backwave.platforms import LOOPS_WATCH_SOCKETS
from backwave.postgres import faults
from backwave.postgres.address import Address
from backwave.postgres.listener import Listener, hints_arrive
from backwave.postgres.lookout import Lookout, Watch
from backwave.postgres.names import check_schema_name, qualify
from backwave.postgres.pool import Connection, Pool
from backwave.postgres.sharing import PoolShare, SharedListener, SharedPool
from backwave.postgres.statements import Statement, value_of
from backwave.postgres.waiting import aresult_of, result_of

T = TypeVar("T")

TIMEOUT = 10.0


class Database:
    def __init__(
        self, address: Address, listen_address: Address, schema: str, hints: bool, pool_size: int
    ) -> None:
        self.address = address
        self.schema = check_schema_name(schema)
        self.hints = hints
        self._listen_address = listen_address
        self._pool: Pool | PoolShare = Pool(address, pool_size)
        self._pool_size = pool_size
        self._listener: SharedListener | None = None
        self._lookout: Lookout | None = None
        self._calls: dict[str, Statement] = {}
        self._reads_committed = False

    def share(self, opened: dict[Hashable, Any]) -> None:
        """Use one pool and one listener with the other schemas at the same address."""
        address, listen_address = self.address, self._listen_address
        pool: SharedPool = opened.setdefault(("pool", address.key), SharedPool(address))
        self._pool = pool.join(self.schema, self._pool_size)
        self._lookout = opened.setdefault(("lookout", address.key), Lookout())
        listener = SharedListener(listen_address)
        self._listener = opened.setdefault(("listener", listen_address.key), listener)

    def learn_isolation(self) -> None:
        """The functions need a new snapshot for each statement, whatever the server's default."""
        [(level,)] = self.query("SHOW default_transaction_isolation")
        self._reads_committed = level == "read committed"

    def call(
        self, function: str, *values: bytes | None, timeout: float = TIMEOUT, urgent: bool = False
    ) -> bytes:
        """Call one of the schema's functions, and return its result as text."""
        if (statement := self._calls.get(function)) is None:
            statement = self._calls[function] = Statement(self.schema, function, len(values))

        def select(connection: Connection) -> bytes:
            # A list, since psycopg 3.2 takes no tuple here.
            return self._pool.session(connection).run(connection.pgconn, statement, [*values])

        return self.use(select, timeout, urgent, writes=True)

    async def try_call(self, function: str, *values: bytes | None) -> bytes | None:
        """`call` on the event loop. None, with nothing sent, if that could block the loop."""
        statement, pool = self._calls.get(function), self._pool
        if not (statement and self._reads_committed and LOOPS_WATCH_SOCKETS):
            return None
        if (connection := pool.borrow_ready(statement, TIMEOUT)) is None:
            return None
        reuse = True
        try:
            pool.session(connection).send(connection.pgconn, statement, [*values])
            return value_of(await aresult_of(connection.pgconn))
        except psycopg.Error as error:
            reuse = error.sqlstate != faults.READ_ONLY
            raise self._fault(error, connection, TIMEOUT) from error
        finally:
            pool.give_back(connection, reuse)

    def query(
        self,
        sql: str,
        values: Sequence[object] | Mapping[str, object] = (),
        *,
        writes: bool = False,
    ) -> list[tuple[Any, ...]]:
        def select(connection: Connection) -> list[tuple[Any, ...]]:
            cursor = connection.execute(qualify(sql, self.schema), values or None)
            return cursor.fetchall() if cursor.description else []

        return self.use(select, writes=writes)

    def use(
        self,
        work: Callable[[Connection], T],
        timeout: float = TIMEOUT,
        urgent: bool = False,
        *,
        writes: bool = False,
    ) -> T:
        pool = self._pool
        connection = pool.borrow(timeout, urgent)
        reuse = True
        try:
            if self._reads_committed or not writes:
                return work(connection)
            with connection.transaction():
                connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                return work(connection)
        except psycopg.Error as error:
            # After a failover, a new connection may find the server that takes writes.
            reuse = error.sqlstate != faults.READ_ONLY
            raise self._fault(error, connection, timeout) from error
        finally:
            pool.give_back(connection, reuse)

    def _fault(self, error: psycopg.Error, connection: Connection, timeout: float) -> BackwaveError:
        if self._pool.is_overdue(connection):
            return StoreUnavailable(f"PostgreSQL did not answer within {timeout:g} s.")
        return faults.translate(error, self.schema)

    def listen(self, hint: Callable[[str | None], None]) -> Callable[[], None]:
        def unless_looked_at(queue: str | None) -> None:
            if queue is not None or not (self._lookout and self._lookout.look_now(self.schema)):
                hint(queue)

        if self.hints and self._listener:
            return self._listener.listen(self.schema, unless_looked_at)
        return Listener(self._listen_address, hint).close if self.hints else lambda: None

    def look_out(
        self, poll: Callable[[], None], now: Callable[[], int], interval: int
    ) -> Callable[[], None]:
        def select(sql: str) -> str:
            def run(connection: Connection) -> bytes:
                connection.pgconn.send_query(sql.encode())
                return value_of(result_of(connection.pgconn))

            if isinstance(self._pool, PoolShare):
                self._pool.close_spares()
            return self.use(run, urgent=True).decode()

        lookout = self._lookout or Lookout()
        return lookout.add(Watch(self.schema, poll, now, interval, select))

    def check_hints(self, timeout: float) -> bool:
        """Whether a notification from the pool reaches a listener."""
        return hints_arrive(self._listen_address, self.query, timeout)

    def close(self) -> None:
        self._pool.close()
