"""Waiting for a statement's result without stopping other greenlets."""

import select
import selectors
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType
from typing import TypeAlias

from psycopg import pq
from psycopg.pq.abc import PGconn, PGresult

from backwave.platforms import SHUTDOWN_ENDS_WAITS

Execute: TypeAlias = Callable[[PGconn, bytes, Sequence[bytes | None]], PGresult]

_LOOK_SECONDS = None if SHUTDOWN_ENDS_WAITS else 0.25
"""How often a wait looks whether the pool has cut its connection off, where that may not end it."""


def fitting_execute() -> Execute:
    """libpq's own wait is the fastest, but gevent switches only in waits that it has patched."""
    patched = not isinstance(select.select, BuiltinFunctionType)
    return _execute_cooperatively if patched or _LOOK_SECONDS else pq.PGconn.exec_params


def _execute_cooperatively(link: PGconn, sql: bytes, values: Sequence[bytes | None]) -> PGresult:
    link.send_query_params(sql, values)
    while link.flush():
        _wait(link, selectors.EVENT_READ | selectors.EVENT_WRITE)
    results: list[PGresult] = []
    while True:
        while link.is_busy():
            _wait(link, selectors.EVENT_READ)
        if (result := link.get_result()) is None:
            return results[-1]  # A commit that fails adds its error after the rows.
        results.append(result)


def _wait(link: PGconn, events: int) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(link.socket, events)
        selector.select(_LOOK_SECONDS)
    link.consume_input()
