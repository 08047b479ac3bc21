"""Running one statement on a pooled connection, in a transaction of its own."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import psycopg
from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus

from backwave.core.errors import StoreUnavailable
from backwave.postgres import faults
from backwave.postgres.address import Address
from backwave.postgres.listener import Listener, hints_arrive
from backwave.postgres.names import check_schema_name, qualify
from backwave.postgres.pool import Connection, Pool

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
        self._pool = Pool(address, pool_size)
        self._calls: dict[str, bytes] = {}
        self._reads_committed = False

    def learn_isolation(self) -> None:
        """The functions count on a snapshot for each statement, whatever the server's default."""
        [(level,)] = self.query("SHOW default_transaction_isolation")
        self._reads_committed = level == "read committed"

    def call(
        self, function: str, *values: bytes | None, timeout: float = TIMEOUT, urgent: bool = False
    ) -> bytes:
        """Call one of the schema's functions, and return its result as text.

        This goes straight to libpq, which waits with the GIL released and converts nothing.
        """
        if (sql := self._calls.get(function)) is None:
            places = ", ".join(f"${n}" for n in range(1, len(values) + 1))
            sql = qualify(f"SELECT backwave.{function}({places})", self.schema).encode()
            self._calls[function] = sql

        def select(connection: Connection) -> bytes:
            # A list, since psycopg 3.2 takes no tuple here.
            result = self._pool.execute(connection.pgconn, sql, [*values])
            if result.status != ExecStatus.TUPLES_OK:
                raise error_from_result(result)
            return result.get_value(0, 0) or b""

        return self.use(select, timeout, urgent, writes=True)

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
        connection = self._pool.borrow(timeout, urgent)
        reuse = True
        try:
            if self._reads_committed or not writes:
                return work(connection)
            with connection.transaction():
                connection.execute("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
                return work(connection)
        except psycopg.Error as error:
            if self._pool.is_overdue(connection):
                raise StoreUnavailable(f"PostgreSQL did not answer within {timeout:g} s.") from None
            # After a failover, a new connection may find the server that takes writes.
            reuse = error.sqlstate != faults.READ_ONLY
            raise faults.translate(error, self.schema) from error
        finally:
            self._pool.give_back(connection, reuse)

    def listen(self, hint: Callable[[str | None], None]) -> Callable[[], None]:
        return Listener(self._listen_address, hint).close if self.hints else lambda: None

    def check_hints(self, timeout: float) -> bool:
        """Whether a notification from the pool reaches a listener."""
        return hints_arrive(self._listen_address, self.query, timeout)

    def close(self) -> None:
        self._pool.close()
