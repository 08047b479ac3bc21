"""The dashboard as an ASGI app."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias
from urllib.parse import parse_qsl

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from backwave.app import App
from backwave.core.checks import reject_unknown_kwargs
from backwave.dashboard.access import DENIED, admits, check_authorize, check_identify, operator_name
from backwave.dashboard.assets import asset
from backwave.dashboard.pages import shown
from backwave.dashboard.replies import respond
from backwave.dashboard.request import PageRequest
from backwave.dashboard.site import Site

Authorize: TypeAlias = Callable[[Request], bool | Response | Awaitable[bool | Response]]
Identify: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]

_THREADS = 3
"""Fewer than a store's connections, and none of the host's: a busy dashboard starves neither."""
_MAX_FORM_BYTES = 4_096


class Dashboard:
    """An ASGI app to mount under any prefix, as in `api.mount("/jobs", Dashboard(app, ...))`.

    Args:
        app: The app whose jobs it shows.
        authorize: A function, plain or async, that gets Starlette's `Request` for every request. It
            returns True, False, or a response to send instead, such as a redirect to a login page.
            Without it, the constructor raises `ConfigurationError`.
        read_only: With `True`, hide every button and refuse every change. It is off by default.
        identify: A function, plain or async, that gets the `Request` of a change, and returns the
            name to record for it. By default, that is the `display_name` of a signed-in
            `request.user`, or else the client's address.
    """

    @reject_unknown_kwargs
    def __init__(
        self,
        app: App,
        *,
        authorize: Authorize | None = None,
        read_only: bool = False,
        identify: Identify | None = None,
    ) -> None:
        self._authorize = check_authorize(authorize)
        self._identify = check_identify(identify) or _signed_in_user
        self._site = Site(app, read_only)
        self._threads = ThreadPoolExecutor(_THREADS, "backwave-dashboard")
        self._router = Router([Route("/{path:path}", self._answer, methods=["GET", "POST"])])

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._router(_with_whole_path(scope), receive, send)

    async def _answer(self, request: Request) -> Response:
        verdict = await _ask(self._authorize, request)
        if isinstance(verdict, Response):
            return verdict
        if not admits(verdict):
            return respond(DENIED, 403)

        path, body = "/" + request.path_params["path"], b""
        most = _MAX_FORM_BYTES + shown.MAX_LENGTH * path.endswith(("/cancel", "/retry"))
        async for chunk in request.stream():
            if len(body := body + chunk) > most:
                return respond("The form is too large for the dashboard.", 413)
        name = await _ask(self._identify, request) if request.method == "POST" else None
        page_request = PageRequest(
            method=request.method,
            root=request.scope.get("root_path", "").rstrip("/"),
            path=path,
            host=request.headers.get("host", ""),
            query=dict(request.query_params),
            form=dict(parse_qsl(body.decode(errors="replace"))),
            headers=request.headers,
            cookies=request.cookies,
            operator=operator_name(name, request.client and request.client.host),
        )
        if file := asset(page_request.path):
            return file
        return await asyncio.wrap_future(self._threads.submit(self._site.answer, page_request))


async def _ask(function: Callable[[Request], object], request: Request) -> object:
    answer = await run_in_threadpool(function, request)
    return await answer if inspect.isawaitable(answer) else answer


def _signed_in_user(request: Request) -> object:
    user = request.scope.get("user")
    try:
        return user and user.is_authenticated and user.display_name
    except (AttributeError, NotImplementedError):
        return None


def _with_whole_path(scope: Scope) -> Scope:
    """Routing needs `path` to start with `root_path`, which a proxy may have stripped from it.

    A server's `--root-path` puts it back, but `FastAPI(root_path=...)` does not.
    """
    root = scope.get("root_path", "")
    if "path" not in scope or f"{scope['path']}/".startswith(f"{root}/"):
        return scope
    stripped = scope.get("app_root_path", root)
    mount, prefix = root.removeprefix(stripped), stripped.rstrip("/")
    return {**scope, "root_path": prefix + mount, "path": prefix + scope["path"]}
