"""Listening for hints on a dedicated connection, which is replaced if it fails or goes silent."""

import logging
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import psycopg
from psycopg.pq import ExecStatus
from psycopg.pq.abc import PGconn

from backwave.core.errors import BackwaveError, StoreUnavailable
from backwave.platforms import is_readable
from backwave.postgres.address import Address
from backwave.postgres.inherited import disown
from backwave.postgres.relay import BY_SCHEMA, CHANNEL, CROWDED, Relay
from backwave.store.forks import reset_after_fork

logger = logging.getLogger("backwave")

PROBE_AFTER = 4.0
"""Seconds of silence after which the server is asked something, and then has to answer."""
RECONNECT_AFTER = 1.0

_SILENT = "the server stopped answering."
_SHARING_TRIES = 8


class Listener:
    def __init__(
        self,
        address: Address,
        hint: Callable[[str | None], None],
        schema_hint: Callable[[str, str], None] | None = None,
    ) -> None:
        self._address = address
        self._hint = hint
        self._schema_hint = schema_hint
        channels = (CHANNEL, CROWDED, BY_SCHEMA) if schema_hint else (CHANNEL, CROWDED)
        self._command = "; ".join(f"LISTEN {channel}" for channel in channels).encode()
        self._closed = threading.Event()
        self._alarm, self._bell = socket.socketpair()
        self._deaf = False
        self._open: list[psycopg.Connection[Any]] = []
        reset_after_fork(self)
        threading.Thread(target=self._run, name="backwave-listen", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        with self._bell:
            self._bell.shutdown(socket.SHUT_WR)

    def after_fork(self) -> None:
        disown(self._open)
        self._open = []

    def _run(self) -> None:
        with self._alarm:
            while not self._closed.is_set():
                try:
                    with self._connect() as connection:
                        self._open = [connection]
                        if self._has_own_session(connection.pgconn):
                            self._listen(connection.pgconn)
                            continue
                    logger.info(
                        "A pooler shares this connection's session with other clients, so jobs are "
                        "found by polling. For hints, give the store a listen_dsn that skips it."
                    )
                    return
                except (BackwaveError, psycopg.Error) as error:
                    if not (self._deaf or self._closed.is_set()):
                        reason = str(error).partition("\n")[0]
                        logger.warning("No hints arrive, so jobs are found by polling: %s", reason)
                    self._deaf = True
                    self._closed.wait(RECONNECT_AFTER)

    def _connect(self) -> closing[psycopg.Connection[Any]]:
        return closing(self._address.connect("backwave listener"))

    def _has_own_session(self, link: PGconn) -> bool:
        """A pooler in transaction mode would leave LISTEN on a session that it lends to others.

        Nothing could take that back, since UNLISTEN may reach another session.
        """
        session = self._session(link)
        if session is None:
            raise StoreUnavailable(_SILENT)
        if session == link.backend_pid:  # A pooler makes up the id that it gives at the start.
            return True
        # In session mode we keep our session. Otherwise we get another one, or another client gets
        # ours.
        with self._connect() as other:
            for _ in range(_SHARING_TRIES):
                theirs = self._session(other.pgconn)
                ours = [self._session(link), self._session(link)]
                if None in ours:
                    raise StoreUnavailable(_SILENT)
                if theirs == session or ours != [session, session]:
                    return False
                if theirs is None:  # It still waits for a session, while we were served.
                    break
        return True

    def _session(self, link: PGconn) -> int | None:
        """The id of the server's process that answers, or None if none does in time."""
        link.send_query(b"SELECT pg_backend_pid()")
        answer = self._answer(link)
        return None if answer is None else int(answer)

    def _answer(self, link: PGconn) -> bytes | None:
        """The first value of what was sent, or None if the server does not answer in time."""
        answer = b""
        while True:
            while link.is_busy():
                link.flush()
                if not self._hears(link, PROBE_AFTER) or self._closed.is_set():
                    return None
                link.consume_input()
            if (result := link.get_result()) is None:
                return answer
            if result.status == ExecStatus.TUPLES_OK:
                answer = result.get_value(0, 0) or b""
            elif result.status != ExecStatus.COMMAND_OK:
                raise psycopg.errors.error_from_result(result)

    def _hears(self, link: PGconn, seconds: float) -> bool:
        return is_readable((link.socket, self._alarm.fileno()), seconds)

    def _listen(self, link: PGconn) -> None:
        def ask(sql: bytes, values: Sequence[bytes] = ()) -> bytes:
            if values:
                link.send_query_params(sql, [*values])
            else:
                link.send_query(sql)
            if (answer := self._answer(link)) is None:
                raise StoreUnavailable(_SILENT)
            return answer

        link.notify_handler = None
        session = int(ask(b"SELECT pg_backend_pid()"))
        ask(self._command)
        if self._deaf:
            logger.info("Hints arrive again.")
        self._deaf = False
        self._hint(None)  # Hints may have been sent while nobody was listening.
        relay = Relay(ask, lambda: self._hint(None))
        relay.heard_notice("")
        probe_at = time.monotonic() + PROBE_AFTER
        while not self._closed.is_set():
            queues: dict[str, None] = {}
            for notice in iter(link.notifies, None):
                queue = notice.extra.decode(errors="replace")
                if notice.relname == CROWDED.encode():
                    relay.heard_notice(queue)
                    continue
                if self._schema_hint and notice.relname == BY_SCHEMA.encode():
                    schema, _, queue = queue.partition(".")
                    self._schema_hint(schema.strip('"'), queue)
                    continue
                queues[queue] = None
                if notice.be_pid != session:
                    relay.heard_hint(queue)
            for queue in queues:
                self._hint(queue)
            now = time.monotonic()
            if now >= relay.due_at:
                relay.send_due()
            elif now >= probe_at:
                ask(self._command)
            elif self._hears(link, min(relay.due_at, probe_at) - now):
                link.consume_input()
            else:
                continue
            probe_at = time.monotonic() + PROBE_AFTER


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
