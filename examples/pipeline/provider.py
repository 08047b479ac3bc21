"""A local stand-in for a paid service. It keeps its books in the SQLite file PROVIDER_BOOKS."""

import os
import sqlite3
import time
import uuid
from contextlib import closing

SLOW = "draft"
"""The first call for this is charged at once and then stalls, which is the worst time to crash."""

_TABLE = """
CREATE TABLE IF NOT EXISTS charges (
    idempotency_key TEXT PRIMARY KEY, operation TEXT, answer TEXT, calls INTEGER
)
"""
_CHARGE = """
INSERT INTO charges VALUES (?, ?, ?, 1)
ON CONFLICT DO UPDATE SET calls = calls + 1
RETURNING answer, calls
"""


def call(operation: str, text: str, *, idempotency_key: str) -> str:
    """A new key is charged for. A known one gets the answer that it got before, for nothing."""
    answer = f"{operation} {uuid.uuid4().hex[:6]} of {len(text)} characters"
    [(answer, calls)] = _execute(_CHARGE, idempotency_key, operation, answer)
    if operation == SLOW and calls == 1:
        time.sleep(60)
    return answer


def books() -> dict[str, tuple[int, int]]:
    """The calls and the charges of each operation."""
    rows = _execute(
        "SELECT operation, sum(calls), count(*) FROM charges GROUP BY 1 ORDER BY min(rowid)"
    )
    return {operation: (calls, charges) for operation, calls, charges in rows}


def _execute(statement: str, *values: str) -> list[tuple]:
    with closing(sqlite3.connect(os.environ["PROVIDER_BOOKS"], timeout=60)) as books, books:
        books.execute(_TABLE)
        return books.execute(statement, values).fetchall()
