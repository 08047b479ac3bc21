"""From an authorized request to its response. It blocks, so it never runs on an event loop."""

import logging
import re
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote, unquote

from starlette.responses import Response

from backwave.app import App
from backwave.core import errors
from backwave.core.checks import check_type
from backwave.dashboard import metrics
from backwave.dashboard.access import is_same_origin
from backwave.dashboard.context import PageContext
from backwave.dashboard.pages import budgets, bulk, durable, jobs, queues, schedules, workflows
from backwave.dashboard.recent import Recent
from backwave.dashboard.rendering import render
from backwave.dashboard.replies import Done, Page, respond
from backwave.dashboard.request import PageRequest

logger = logging.getLogger("backwave")

_ID = "([0-9]{1,30})"

PAGES: dict[str, Callable[..., Page | Response]] = {
    "/": queues.overview,
    "/queue": queues.queue,
    "/budgets": budgets.listing,
    "/jobs": jobs.listing,
    "/jobs/find": jobs.find,
    "/jobs/retry": bulk.ask_to_retry,
    "/jobs/cancel": bulk.ask_to_cancel,
    f"/jobs/{_ID}": jobs.job,
    f"/jobs/{_ID}/children": durable.children,
    "/dead-letters": jobs.dead_letters,
    "/workflows": workflows.listing,
    f"/workflows/{_ID}": workflows.workflow,
    "/schedules": schedules.listing,
    "/metrics": metrics.scrape,
}
ACTIONS: dict[str, Callable[..., Done]] = {
    "/queue/pause": queues.pause,
    "/queue/resume": queues.resume,
    "/queue/limits": queues.set_limits,
    "/queue/keys": queues.set_key_rules,
    "/budgets": budgets.save,
    "/jobs/retry": bulk.retry,
    "/jobs/cancel": bulk.cancel,
    f"/jobs/{_ID}/retry": jobs.retry,
    f"/jobs/{_ID}/cancel": jobs.cancel,
    f"/jobs/{_ID}/priority": jobs.set_priority,
    f"/jobs/{_ID}/restart": durable.restart,
    f"/jobs/{_ID}/signal": durable.send_signal,
    f"/jobs/{_ID}/signal/replace": durable.replace_signal,
    f"/workflows/{_ID}/retry": workflows.retry,
    f"/workflows/{_ID}/cancel": workflows.cancel,
    "/schedules/pause": schedules.pause,
    "/schedules/resume": schedules.resume,
    "/schedules/trigger": schedules.trigger,
}

_PROBLEMS = (
    (errors.NotFound, 404, "Not found"),
    (errors.OperationRefused, 409, "Nothing was changed"),
    (errors.StoreUnavailable, 503, "The database is not answering"),
    (errors.SchemaError, 503, "The database is not ready"),
    ((errors.InvalidArguments, errors.ConfigurationError), 400, "That is not valid"),
    (errors.BackwaveError, 500, "That did not work"),
)
_NOTICE = "backwave_notice"
_MAX_NOTICE = 300  # Percent-encoded, any text of this length fits in a cookie.


class Site:
    def __init__(self, app: App, read_only: bool) -> None:
        check_type(app, "A dashboard's app", App)
        check_type(read_only, "read_only", bool)
        self._app = app
        self._read_only = read_only
        self._recent = Recent()

    def answer(self, request: PageRequest) -> Response:
        try:
            return self._route(request)
        except errors.BackwaveError as error:
            status, title = next((s, t) for kind, s, t in _PROBLEMS if isinstance(error, kind))
            return self._problem(request, status, title, str(error))
        except Exception:
            logger.exception("The dashboard failed to answer %s %r.", request.method, request.path)
            return self._problem(request, 500, "That did not work", "The server's log says why.")

    def _route(self, request: PageRequest) -> Response:
        context = PageContext(self._app, request, self._recent)
        path = request.path.rstrip("/") or "/"
        page, action = _find(PAGES, path), _find(ACTIONS, path)
        if page and request.method in ("GET", "HEAD"):
            shown = page(context)
            return self._show(request, shown) if isinstance(shown, Page) else shown
        if action and request.method == "POST":
            return self._act(context, action)
        if not (page or action):
            raise errors.NotFound("The dashboard has no page at this address.")
        allowed = ", ".join(["GET", "HEAD"] * bool(page) + ["POST"] * bool(action))
        refusal = self._problem(request, 405, "Not allowed", f"This address takes only {allowed}.")
        refusal.headers["Allow"] = allowed
        return refusal

    def _act(self, context: PageContext, action: Callable[[PageContext], Done]) -> Response:
        request = context.request
        if self._read_only:
            return self._problem(
                request, 403, "Nothing was changed", "This dashboard is read-only."
            )
        if not is_same_origin(request):
            advice = (
                "A change must come from one of the dashboard's own pages. If this one did, have "
                "the proxy in front of the dashboard pass the Host header on."
            )
            return self._problem(request, 403, "Nothing was changed", advice)
        try:
            done = action(context)
        finally:
            self._recent.forget()
        logger.info("Dashboard: %s", done.message)
        then = quote(_back(request) or done.then, safe="/?&=%+")
        response = respond("", 303, headers={"Location": request.link(then)})
        # In a cookie, so that no link can make the dashboard show a message of its choosing.
        notice = quote(done.message[:_MAX_NOTICE], safe="")
        response.set_cookie(_NOTICE, notice, 60, path=request.link("/"), httponly=True)
        return response

    def _show(self, request: PageRequest, page: Page) -> Response:
        notice = "" if request.is_refresh else unquote(request.cookies.get(_NOTICE, ""))
        html = render(page, request, read_only=self._read_only, notice=notice)
        response = respond(html, page.status, "text/html")
        if notice:
            response.delete_cookie(_NOTICE, request.link("/"))
        return response

    def _problem(self, request: PageRequest, status: int, title: str, message: str) -> Response:
        if request.is_refresh or request.path == "/metrics":
            return respond(f"{title}. {message}\n".encode(errors="backslashreplace"), status)
        values: dict[str, object] = {
            "title": title,
            "message": message,
            "back": _back(request),
            "recovers": status == 503 and request.method == "GET",
        }
        return self._show(request, Page("problem.html", values, status))


def _find(
    routes: Mapping[str, Callable[..., Any]], path: str
) -> Callable[[PageContext], Any] | None:
    found = next(filter(None, (re.fullmatch(pattern, path) for pattern in routes)), None)
    if found is None:
        return None
    return lambda context: routes[found.re.pattern](context, *map(int, found.groups()))


def _back(request: PageRequest) -> str | None:
    """Where the visitor came from, provided that it is one of these pages."""
    back = request.query.get("back", "")
    return back if _find(PAGES, back.partition("?")[0]) else None
