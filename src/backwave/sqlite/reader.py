"""The reader on SQLite."""

import re
from collections.abc import Mapping
from typing import Any

from msgspec.json import decode

from backwave.sqlite.connections import Connections
from backwave.sqlite.presence import is_alive
from backwave.store.actions import ActionLog
from backwave.store.reader import Reader, statement
from backwave.store.rows import LISTED_LENGTH, Entry, Presence
from backwave.store.scripts import Script

# With one writer no row is contended, so outcomes go straight into the totals and the minutes.
_NO_TALLIES = (
    "(SELECT 0 AS at, '' AS name, '' AS queue, '' AS state, 0 AS jobs, 0 AS attempts, "
    "0 AS failures, 0 AS waited WHERE false)"
)
_EXTENDED = re.compile(r"backwave\.(?:job_rows|queues)\b")
"""Each has a view that adds what version 2 keeps in other tables."""


class SQLiteReader(Reader):
    _FOLDER = "sqlite/sql/reader"
    _AMONG = "IN ({})"
    _IDS = "SELECT value FROM json_each(:ids)"
    _LISTED_ID = "id"
    _EXPIRIES = "backwave.job_options"
    _STATES = "states"
    _CUT_OUTPUT = (
        "CASE WHEN EXISTS (SELECT 1 FROM backwave.large_outputs WHERE job_id = id) "
        f"THEN printf('%{LISTED_LENGTH + 1}s', '') ELSE {Reader._CUT_OUTPUT} END"  # noqa: SLF001
    )

    def __init__(self, connections: Connections) -> None:
        self.connections = connections

    def _query(self, sql: str, values: Mapping[str, object], scan: bool) -> list[tuple[Any, ...]]:
        sql = sql.replace("backwave.tallies", _NO_TALLIES)
        sql = _EXTENDED.sub(r"\g<0>_2", sql)
        sql = sql.replace("backwave.", "backwave_")
        return self.connections.query(sql, values)

    def _list(self, stored: Any) -> Any:
        return stored and decode(stored)

    def history(self, job_id: int) -> tuple[str, str, list[Entry]] | None:
        sql = statement("history").format(history="history")
        for name, queue, entries in self._query(sql, {"id": job_id}, False):
            return name, queue, decode(entries, type=list[Entry])
        return None

    def workers(self, now: int) -> list[Presence]:
        found = self._query("SELECT description FROM backwave.workers ORDER BY id", {}, True)
        return [*filter(is_alive, (decode(description, type=Presence) for (description,) in found))]


def action_log(connections: Connections) -> ActionLog:
    def read(sql: str, values: Mapping[str, object]) -> list[tuple[Any, ...]]:
        return connections.query(sql.replace("backwave.", "backwave_"), values)

    def write(sql: str, values: Any) -> Script[Any]:
        return (yield sql.replace("backwave.", "backwave_"), values)

    return ActionLog(read, lambda sql, values: connections.write(lambda: write(sql, values)))
