"""The dashboard in a Django project, under WSGI or ASGI."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from asgiref.sync import async_to_sync
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern, re_path
from django.views.decorators.csrf import csrf_exempt
from starlette.responses import Response

from backwave.app import App
from backwave.core.checks import reject_unknown_kwargs
from backwave.dashboard.access import DENIED, admits, check_authorize, check_identify, operator_name
from backwave.dashboard.assets import asset
from backwave.dashboard.replies import respond
from backwave.dashboard.request import PageRequest
from backwave.dashboard.site import Site

__all__ = ["dashboard_urls"]

_Verdict: TypeAlias = bool | HttpResponseBase


@reject_unknown_kwargs
def dashboard_urls(
    app: App,
    *,
    authorize: Callable[[HttpRequest], _Verdict | Awaitable[_Verdict]] | None = None,
    read_only: bool = False,
    identify: Callable[[HttpRequest], str | Awaitable[str | None] | None] | None = None,
) -> list[URLPattern]:
    """Return patterns for `path("jobs/", include(...))`.

    The first page is named `backwave-dashboard`.

    Args:
        app: The app whose jobs it shows.
        authorize: A function, plain or async, that gets Django's request. It returns True, False,
            or a response to send instead, such as `redirect_to_login(...)`. Without it, this raises
            `ConfigurationError`.
        read_only: With `True`, hide every button and refuse every change. It is off by default.
        identify: A function, plain or async, that gets the request of a change, and returns the
            name to record for it. By default, that is the username of a signed-in `request.user`,
            or else the client's address.
    """
    ask, site = check_authorize(authorize), Site(app, read_only)
    name_of = check_identify(identify) or _signed_in_user

    @csrf_exempt  # The site refuses cross-site changes itself.
    def view(request: HttpRequest, /, page: str = "", **prefix: object) -> HttpResponseBase:
        verdict = _awaited(ask(request))
        if isinstance(verdict, HttpResponseBase):
            return verdict
        if not admits(verdict):
            return _converted(respond(DENIED, 403))
        name = _awaited(name_of(request)) if request.method == "POST" else None
        page_request = PageRequest(
            method=request.method or "",
            root=request.path.removesuffix(page).rstrip("/"),
            path=f"/{page}",
            host=request.get_host(),
            query={name: str(value) for name, value in request.GET.items()},
            form={name: str(value) for name, value in request.POST.items()},
            headers=request.headers,
            cookies=request.COOKIES,
            operator=operator_name(name, request.META.get("REMOTE_ADDR")),
        )
        return _converted(asset(page_request.path) or site.answer(page_request))

    # On SQLite, a request's own transaction would hold the lock that the store is waiting for.
    for alias in connections:
        view = transaction.non_atomic_requests(alias)(view)
    return [re_path(r"^$", view, name="backwave-dashboard"), re_path(r"^(?P<page>.+)$", view)]


def _signed_in_user(request: HttpRequest) -> object:
    user = getattr(request, "user", None)
    return user and user.is_authenticated and user.get_username()


def _awaited(answer: object) -> object:
    return async_to_sync(_result)(answer) if inspect.isawaitable(answer) else answer


async def _result(pending: Awaitable[object]) -> object:
    return await pending


def _converted(response: Response) -> HttpResponse:
    return HttpResponse(response.body, status=response.status_code, headers=dict(response.headers))
