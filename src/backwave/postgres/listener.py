"""Hints, heard on a dedicated connection that is replaced whenever it fails or falls silent."""

import logging
import secrets
import select
import socket
import threading
from collections.abc import Callable, Sequence

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn

from backwave.core.errors import StoreUnavailable
from backwave.postgres.address import Address

logger = logging.getLogger("backwave")

CHANNEL = "backwave_hints"
PROBE_AFTER = 4.0
"""Seconds of silence after which the server is asked something, and then has to answer."""
RECONNECT_AFTER = 1.0

_LISTEN = f"LISTEN {CHANNEL}".encode()


class Listener:
    def __init__(self, address: Address, hint: Callable[[str | None], None]) -> None:
        self._address = address
        self._hint = hint
        self._closed = threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._deaf = False
        threading.Thread(target=self._run, name="backwave-listen", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._bell:
            self._bell.shutdown(socket.SHUT_WR)

    def _run(self) -> None:
        with self._alarm:
            while not self._closed.is_set():
                try:
                    connection = self._address.connect("backwave listener")
                    try:
                        self._listen(connection.pgconn)
                    finally:
                        connection.close()
                except (StoreUnavailable, psycopg.Error) as error:
                    if not self._deaf:
                        reason = str(error).partition("\n")[0]
                        logger.warning("No hints arrive, so jobs are found by polling: %s", reason)
                    self._deaf = True
                    self._closed.wait(RECONNECT_AFTER)

    def _listen(self, link: PGconn) -> None:
        link.notify_handler = None
        poll = select.poll()
        poll.register(link.socket, select.POLLIN)
        poll.register(self._alarm, select.POLLIN)
        link.send_query(_LISTEN)
        asked, listening = True, False
        while True:
            link.flush()
            heard = poll.poll(PROBE_AFTER * 1_000)
            if self._closed.is_set():
                return
            if not heard:
                if asked:
                    raise StoreUnavailable("the server stopped answering.")
                link.send_query(_LISTEN)
                asked = True
                continue
            link.consume_input()
            while asked and not link.is_busy():
                result = link.get_result()
                if result is None:
                    asked = False
                elif result.status != ExecStatus.COMMAND_OK:
                    raise psycopg.errors.error_from_result(result)
            if not (asked or listening):
                if self._deaf:
                    logger.info("Hints arrive again.")
                listening, self._deaf = True, False
                self._hint(None)  # For whatever was sent while nobody listened.
            queues = {notice.extra: None for notice in iter(link.notifies, None)}
            for queue in queues:
                self._hint(queue.decode(errors="replace"))


def hints_arrive(
    address: Address, query: Callable[[str, Sequence[object]], object], timeout: float
) -> bool:
    token = secrets.token_hex(16)
    listening, heard = threading.Event(), threading.Event()

    def hint(queue: str | None) -> None:
        if queue in (None, token):
            (heard if queue else listening).set()

    listener = Listener(address, hint)
    try:
        if not listening.wait(timeout):
            return False
        query("SELECT pg_notify(%s, %s)", (CHANNEL, token))
        return heard.wait(timeout)
    finally:
        listener.close()
