"""Waiting for the result of a statement that has been sent, without stopping others who wait."""

import asyncio
import select
import selectors
from collections.abc import Generator
from types import BuiltinFunctionType

from psycopg.pq.abc import PGconn, PGresult

from backwave.platforms import SHUTDOWN_ENDS_WAITS

_LOOK_SECONDS = None if SHUTDOWN_ENDS_WAITS else 0.25
"""How often a wait looks whether the pool has cut its connection off, where that may not end it."""


def libpq_may_wait() -> bool:
    """libpq's own wait is the fastest, but gevent switches only in waits that it has patched."""
    return SHUTDOWN_ENDS_WAITS and isinstance(select.select, BuiltinFunctionType)


def result_of(link: PGconn) -> PGresult:
    results: list[PGresult] = []
    for is_sending in _pauses(link, results):
        with selectors.DefaultSelector() as selector:
            selector.register(
                link.socket, selectors.EVENT_READ | is_sending * selectors.EVENT_WRITE
            )
            selector.select(_LOOK_SECONDS)
    return results[-1]  # A commit that fails adds its error after the rows.


async def aresult_of(link: PGconn) -> PGresult:
    loop, socket = asyncio.get_running_loop(), link.socket
    results: list[PGresult] = []
    for is_sending in _pauses(link, results):
        ready = loop.create_future()
        loop.add_reader(socket, _set, ready)
        if is_sending:
            loop.add_writer(socket, _set, ready)
        try:
            await ready
        finally:
            loop.remove_reader(socket)
            if is_sending:
                loop.remove_writer(socket)
    return results[-1]


def _pauses(link: PGconn, results: list[PGresult]) -> Generator[bool]:
    """Gather the results. It yields when the socket must be waited for: True if also to write."""
    while link.flush():
        yield True
        link.consume_input()
    while True:
        while link.is_busy():
            yield False
            link.consume_input()
        if (result := link.get_result()) is None:
            return
        results.append(result)


def _set(ready: asyncio.Future[None]) -> None:
    if not ready.done():
        ready.set_result(None)
