"""Who may see the dashboard, and which requests may change anything."""

from collections.abc import Callable
from typing import Any

from backwave.core.errors import ConfigurationError
from backwave.dashboard.request import PageRequest

DENIED = "You may not open this dashboard. Sign in as someone who may, and try again."


def check_authorize(authorize: Callable[[Any], object] | None) -> Callable[[Any], object]:
    if not callable(authorize):
        raise ConfigurationError(
            "A mounted dashboard is not covered by its host's login, so it needs `authorize`: "
            "pass a function of the request, such as lambda request: request.user.is_staff."
        )
    return authorize


def admits(verdict: object) -> bool:
    """Only True does. A method left uncalled, or another framework's refusal, is truthy too."""
    if verdict and verdict is not True:
        raise ConfigurationError(
            f"authorize returned a {type(verdict).__name__}: return True, False or a response."
        )
    return verdict is True


def is_same_origin(request: PageRequest) -> bool:
    """No page can forge either header. Browsers send the first only to HTTPS and to loopback."""
    if site := request.headers.get("sec-fetch-site"):
        return site == "same-origin"
    host = request.headers.get("origin", "").partition("://")[2]
    return bool(host) and host.lower() == request.host.lower()


def check_identify(identify: Callable[[Any], object] | None) -> Callable[[Any], object] | None:
    if identify is not None and not callable(identify):
        raise ConfigurationError("identify must be a function of the request that returns a name.")
    return identify


def operator_name(name: object, client_address: str | None) -> str:
    """With no login, all that is known of an operator is where the request came from."""
    return str(name) if name else f"someone at {client_address or 'an unknown address'}"
