"""A TCP proxy on loopback that stands between a client and PostgreSQL, and fails on demand."""

import select
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from psycopg.conninfo import conninfo_to_dict

from support.postgres import url_with

_READY_FOR_QUERY = b"Z\x00\x00\x00\x05"  # With one status byte, it ends every reply.
_REMEMBERED_BYTES = 1 << 20


class Proxy:
    """Use it in a `with` block, and connect to `.dsn`. `round_trip` seconds delay each exchange."""

    def __init__(self, dsn: str, *, round_trip: float = 0) -> None:
        self.round_trip = round_trip
        self.accepted = 0
        """How many connections have arrived, refused ones too."""
        target = conninfo_to_dict(dsn)
        self._target = (str(target.get("host", "127.0.0.1")), int(target.get("port") or 5432))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        # Unencrypted, or no request could be recognised.
        self.dsn = url_with(dsn, host="127.0.0.1", port=self.port, sslmode="disable")
        self._lock = threading.Lock()
        self._links: list[_Link] = []
        self._refusing = False
        self._closing = False
        self._swallowed: bytes | None = None
        self._cut: tuple[bytes, threading.Event] | None = None
        self._acceptor = threading.Thread(target=self._accept, name="proxy", daemon=True)

    def __enter__(self) -> Self:
        self._acceptor.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing = True
        socket.create_connection(("127.0.0.1", self.port)).close()  # Wakes the acceptor.
        self._acceptor.join()
        self._listener.close()
        self.drop()

    def connections(self, sent: bytes = b"") -> int:
        """How many connections are open; with `sent`, only those whose client has sent that."""
        return len(self._open(sent))

    def drop(self, sent: bytes = b"") -> int:
        """Close the open connections (see `connections`), and return how many there were."""
        links = self._open(sent)
        for link in links:
            link.close()
        return len(links)

    def freeze(self, sent: bytes = b"") -> int:
        """Hold all traffic on the open connections (see `connections`), and return their number.

        Their sockets stay open, and new connections pass.
        """
        links = self._open(sent)
        for link in links:
            link.flowing.clear()
        return len(links)

    def swallow(self, request: bytes) -> None:
        """From now on, freeze each connection that sends these bytes, before they get through."""
        self._swallowed = request

    def refuse(self) -> None:
        """Close each new connection at once. Open ones go on."""
        self._refusing = True

    def cut_after(self, request: bytes) -> threading.Event:
        """Let the server finish the next request that holds these bytes; close instead of replying.

        The event is set once that has happened.
        """
        happened = threading.Event()
        self._cut = (request, happened)
        return happened

    def restore(self) -> None:
        """Undo `freeze`, `swallow`, `refuse` and `cut_after`. Held traffic is delivered."""
        self._refusing, self._swallowed, self._cut = False, None, None
        for link in self._open():
            link.flowing.set()

    def _open(self, sent: bytes = b"") -> list["_Link"]:
        with self._lock:
            self._links = [link for link in self._links if not link.closed]
            return [link for link in self._links if sent in link.sent]

    def _accept(self) -> None:
        while not self._closing:
            client, _ = self._listener.accept()
            self.accepted += 1
            if self._refusing or self._closing:
                client.close()
                continue
            try:
                link = _Link(self, client, socket.create_connection(self._target))
            except OSError:
                client.close()
                continue
            with self._lock:
                self._links.append(link)
            threading.Thread(target=link.run, name="proxy", daemon=True).start()

    def _spring_traps(self, link: "_Link", request: bytes) -> None:
        with self._lock:
            if self._swallowed is not None and self._swallowed in request:
                link.flowing.clear()
            if self._cut is not None and self._cut[0] in request:
                link.cut, self._cut = self._cut[1], None


class _Link:
    """One client's connection and its twin to the server, with a thread for each direction."""

    def __init__(self, proxy: Proxy, client: socket.socket, server: socket.socket) -> None:
        self.sent = bytearray()
        self.closed = False
        self.cut: threading.Event | None = None
        self.flowing = threading.Event()
        self.flowing.set()
        self._proxy, self._client, self._server = proxy, client, server
        self._withheld = b""
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self) -> None:
        with self._client, self._server:
            replies = threading.Thread(
                target=self._carry, args=(self._server, self._client, self._reply), daemon=True
            )
            replies.start()
            self._carry(self._client, self._server, self._request)
            replies.join()

    def close(self) -> None:
        self.closed = True
        for end in (self._client, self._server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()

    def _request(self, data: bytes) -> bool:
        self.sent += data[: _REMEMBERED_BYTES - len(self.sent)]
        self._proxy._spring_traps(self, data)
        return True

    def _reply(self, data: bytes) -> bool:
        if self.cut is None:
            return True
        self._withheld = (self._withheld + data)[-len(_READY_FOR_QUERY) - 1 :]
        if self._withheld.startswith(_READY_FOR_QUERY):
            self.cut.set()
            self.close()
        return False

    def _carry(
        self, source: socket.socket, sink: socket.socket, passes: Callable[[bytes], bool]
    ) -> None:
        # Reading goes on while earlier bytes wait, so a delay does not cap the bandwidth.
        in_flight: deque[tuple[float, bytes]] = deque()

        def deliver() -> None:
            due, data = in_flight.popleft()
            if (early := due - time.monotonic()) > 0:
                time.sleep(early)
            self.flowing.wait()
            sink.sendall(data)

        with suppress(OSError):
            while True:
                if in_flight:
                    wait = in_flight[0][0] - time.monotonic()
                    if wait <= 0 or not select.select([source], [], [], wait)[0]:
                        deliver()
                        continue
                if not (data := source.recv(1 << 18)):
                    break
                if passes(data):
                    in_flight.append((time.monotonic() + self._proxy.round_trip / 2, data))
            while in_flight:
                deliver()
        if not self.closed:
            self.flowing.wait()  # A frozen link does not pass on a hang-up either.
            self.close()
