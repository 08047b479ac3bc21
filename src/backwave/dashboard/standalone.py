"""The dashboard on a port of its own."""

import base64
import hashlib
import hmac
import ipaddress
import re
import socket

import uvicorn
from starlette.authentication import SimpleUser
from starlette.requests import Request
from starlette.responses import Response

from backwave.core.errors import ConfigurationError
from backwave.dashboard.asgi import Authorize, Dashboard
from backwave.dashboard.rendering import compile_templates
from backwave.dashboard.replies import respond

CREDENTIALS = "BACKWAVE_DASHBOARD_CREDENTIALS"

_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::[0-9]+)?")


def guard(host: str, credentials: str | None) -> Authorize:
    """The rule for a dashboard that listens on `host`."""
    if credentials is not None:
        return _login(credentials)
    if not _is_loopback(host):
        raise ConfigurationError(
            f"Other machines could reach {host!r}, so it needs a login: set {CREDENTIALS} to "
            "USER:PASSWORD, or leave out --host."
        )
    return _addressed_to_loopback


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except (OSError, TypeError) as error:
        reason = (getattr(error, "strerror", None) or str(error)).partition(" (")[0]
        raise ConfigurationError(
            f"The dashboard cannot listen on {host!r}, port {port} ({reason}): "
            "choose another --port or --host."
        ) from None


def server(dashboard: Dashboard) -> uvicorn.Server:
    compile_templates()
    config = uvicorn.Config(
        dashboard,
        log_level="warning",
        lifespan="off",
        ws="none",
        server_header=False,
        timeout_graceful_shutdown=5,
    )
    return uvicorn.Server(config)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def _addressed_to_loopback(request: Request) -> bool | Response:
    """Any site can point its own name at 127.0.0.1, but it cannot change the Host header."""
    named = _HOST.fullmatch(request.headers.get("host", "").lower())
    if named and _is_loopback(named[1] or named[2]):
        return True
    advice = f"Open the dashboard as localhost, or set {CREDENTIALS} to use another name.\n"
    return respond(advice, 400)


def _login(credentials: str) -> Authorize:
    user, _, password = credentials.partition(":")
    if not (user and password):
        raise ConfigurationError(
            f"The credentials ({CREDENTIALS} or --credentials) must be USER:PASSWORD, with neither "
            "part empty."
        )
    # Digests are of one length, so comparing them tells nothing of the password's.
    expected = hashlib.sha256(base64.b64encode(credentials.encode(errors="surrogateescape")))

    async def signed_in(request: Request) -> bool | Response:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        given = hashlib.sha256(token.strip().encode())
        if hmac.compare_digest(given.digest(), expected.digest()) and scheme.lower() == "basic":
            request.scope["user"] = SimpleUser(user)
            return True
        challenge = {"WWW-Authenticate": 'Basic realm="backwave", charset="UTF-8"'}
        return respond("Sign in to open the dashboard.\n", 401, headers=challenge)

    return signed_in
