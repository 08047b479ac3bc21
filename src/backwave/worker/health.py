"""`/live` and `/ready` over HTTP, answered from memory on threads of their own."""

import socket
import socketserver
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any, Protocol

from backwave.core.errors import ConfigurationError
from backwave.platforms import REUSE_ADDRESS
from backwave.store.forks import reset_after_fork


class Health(Protocol):
    @property
    def live(self) -> bool: ...

    @property
    def ready(self) -> bool: ...


class _Starting:
    live = True
    ready = False


class HealthServer(socketserver.ThreadingTCPServer):
    """Not an `HTTPServer`, which waits for a reverse DNS look-up before it listens."""

    allow_reuse_address = REUSE_ADDRESS
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int) -> None:
        self.subject: Health = _Starting()
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Probe)
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{self.server_address[1]}"
        reset_after_fork(self)

    def after_fork(self) -> None:
        """A handler's child that outlived the worker would keep the port from the next one."""
        self.socket.close()

    def handle_error(self, request: object, client_address: object) -> None:
        """A probe that hangs up early is not worth logging."""


@contextmanager
def serving_health(host: str, port: int) -> Iterator[HealthServer]:
    try:
        server = HealthServer(host, port)
    except (OSError, TypeError) as error:  # A TypeError is a name that cannot be encoded.
        reason = getattr(error, "strerror", error)
        raise ConfigurationError(
            f"Cannot serve health checks on port {port} of {host!r} ({reason}): "
            "choose another --health-port or --health-host."
        ) from None
    with server:
        serve = server.serve_forever
        threading.Thread(target=serve, args=(0.2,), name="backwave-health", daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Probe(BaseHTTPRequestHandler):
    server: HealthServer
    timeout = 10
    server_version = "backwave"
    sys_version = ""

    def do_GET(self) -> None:
        subject = self.server.subject
        check = self.path.partition("?")[0].strip("/")
        passes = {"live": subject.live, "ready": subject.ready}.get(check)
        if passes is None:
            status, text = HTTPStatus.NOT_FOUND, "ask for /live or /ready"
        elif passes:
            status, text = HTTPStatus.OK, check
        else:
            status, text = HTTPStatus.SERVICE_UNAVAILABLE, f"not {check}"
        body = f"{text}\n".encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Probes come every few seconds, and would drown the worker's log."""
