"""The reader on PostgreSQL."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from psycopg import ClientCursor

from backwave.core.failures import KEPT_OF_CUT_LINE, MAX_HEADLINE, VARYING, WILDCARD
from backwave.postgres.database import TIMEOUT, Database
from backwave.postgres.names import qualify
from backwave.postgres.pool import Connection
from backwave.store.actions import ActionLog
from backwave.store.listing import ERROR_PATTERN
from backwave.store.reader import Reader, statement
from backwave.store.rows import Entry, Presence

_PLACEHOLDER = re.compile(r"(?<!:):([a-z_]+)")

# These travel in one message with the statement, and so share its transaction and end with it.
# One core at most is taken from the workers, and the server stops when the caller gives up.
_ALWAYS = (
    "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0; "
    f"SET LOCAL statement_timeout = {TIMEOUT * 1000:.0f}; SET LOCAL enable_sort = off; "
)
_BY_INDEX = "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; "

_ERROR_PATTERN = statement("error_pattern", "postgres/sql/reader").format(
    varying=VARYING, wildcard=WILDCARD, longest=MAX_HEADLINE, kept=KEPT_OF_CUT_LINE
)


class PostgresReader(Reader):
    _FOLDER = "postgres/sql/reader"
    _AMONG = "= ANY (ARRAY({}))"
    _IDS = "SELECT value::bigint FROM json_array_elements_text(:ids)"
    _LISTED_ID = "id + 0"
    _EXPIRIES = "(SELECT expires_at FROM backwave.live WHERE worker IS NULL) waiting"
    _STATES = "states::text[]"

    def __init__(self, database: Database) -> None:
        self.database = database

    def _query(self, sql: str, values: Mapping[str, object], scan: bool) -> list[tuple[Any, ...]]:
        sql = sql.replace(ERROR_PATTERN, _ERROR_PATTERN)
        script = _ALWAYS + ("" if scan else _BY_INDEX) + _PLACEHOLDER.sub(r"%(\1)s", sql)

        def select(connection: Connection) -> list[tuple[Any, ...]]:
            cursor = ClientCursor(connection).execute(qualify(script, self.database.schema), values)
            while cursor.nextset():
                pass
            return cursor.fetchall()

        return self.database.use(select)

    def _list(self, stored: Any) -> Any:
        return stored

    def history(self, job_id: int) -> tuple[str, str, list[Entry]] | None:
        sql = statement("history").format(history="to_json(history)")
        for name, queue, entries in self._query(sql, {"id": job_id}, False):
            return name, queue, msgspec.convert([[*each.values()] for each in entries], list[Entry])
        return None

    def workers(self, now: int) -> list[Presence]:
        sql = "SELECT description FROM backwave.workers WHERE expires_at > :now ORDER BY id"
        found = self._query(sql, {"now": now}, True)
        return [msgspec.json.decode(description, type=Presence) for (description,) in found]


def action_log(database: Database) -> ActionLog:
    def run(sql: str, values: Mapping[str, object], writes: bool = False) -> list[tuple[Any, ...]]:
        return database.query(_PLACEHOLDER.sub(r"%(\1)s", sql), values, writes=writes)

    return ActionLog(run, lambda sql, values: run(sql, values, writes=True))
