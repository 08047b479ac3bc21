"""Calls of the schema's functions, straight through libpq, which converts nothing."""

import itertools
from collections import Counter

from psycopg.errors import error_from_result
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn, PGresult

from backwave.postgres.names import qualify
from backwave.postgres.waiting import libpq_may_wait, result_of

PREPARE_AFTER = 10
"""Preparing takes a round trip, so only what a connection runs this often is prepared."""

_numbers = itertools.count()


class Statement:
    def __init__(self, schema: str, function: str, arguments: int) -> None:
        places = ", ".join(f"${n}" for n in range(1, arguments + 1))
        self.sql = qualify(f"SELECT backwave.{function}({places})", schema).encode()
        self.name = f"{next(_numbers)}.{function}()".encode()


class Session:
    """What one connection has run. Behind a pooler it prepares nothing."""

    def __init__(self) -> None:
        self.is_prepared: dict[Statement, bool] = {}
        """For the statements that have run often enough."""
        self._uses = Counter[Statement]()
        self._is_direct: bool | None = None

    def run(self, link: PGconn, statement: Statement, values: list[bytes | None]) -> bytes:
        if statement not in self.is_prepared:
            self._count_use(link, statement)
        if not libpq_may_wait():
            self.send(link, statement, values)
            return value_of(result_of(link))
        if self.is_prepared.get(statement):
            return value_of(link.exec_prepared(statement.name, values))  # type: ignore[arg-type]
        return value_of(link.exec_params(statement.sql, values))

    def send(self, link: PGconn, statement: Statement, values: list[bytes | None]) -> None:
        if self.is_prepared.get(statement):
            link.send_query_prepared(statement.name, values)
        else:
            link.send_query_params(statement.sql, values)

    def _count_use(self, link: PGconn, statement: Statement) -> None:
        self._uses[statement] += 1
        if self._uses[statement] < PREPARE_AFTER:
            return
        if self._is_direct is None:
            # A pooler makes up the process id that it gives when a client connects.
            link.send_query(b"SELECT pg_backend_pid()")
            self._is_direct = int(value_of(result_of(link))) == link.backend_pid
        if self._is_direct:
            link.send_prepare(statement.name, statement.sql)
            if (result := result_of(link)).status != ExecStatus.COMMAND_OK:
                raise error_from_result(result)
        self.is_prepared[statement] = self._is_direct


def value_of(result: PGresult) -> bytes:
    if result.status != ExecStatus.TUPLES_OK:
        raise error_from_result(result)
    return result.get_value(0, 0) or b""
