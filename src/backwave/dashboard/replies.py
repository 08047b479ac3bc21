"""What a page or an action answers, and the headers that every response carries."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from starlette.responses import Response

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # With "no-referrer", a form's Origin would be "null".
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


@dataclass(frozen=True)
class Page:
    template: str
    values: Mapping[str, object] = field(default_factory=dict)
    status: int = 200


@dataclass(frozen=True)
class Done:
    """An action's result: a sentence, and the page that shows it unless `back=` names another."""

    message: str
    then: str
    goes_back: bool = True


def respond(
    body: str | bytes,
    status: int = 200,
    kind: str = "text/plain",
    headers: dict[str, str] | None = None,
) -> Response:
    return Response(body, status, _HEADERS | (headers or {}), kind)


def redirect(location: str) -> Response:
    return respond("", 303, headers={"Location": location})
