"""From an authorized request to its response. It blocks, so it never runs on an event loop."""

import logging
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, quote, unquote

from starlette.responses import Response

from backwave.admin.recording import AlreadySent
from backwave.app import App, clients_of
from backwave.core import errors
from backwave.core.checks import check_type, nearest
from backwave.dashboard import metrics
from backwave.dashboard.access import is_same_origin
from backwave.dashboard.context import PageContext, ShardNeeded
from backwave.dashboard.fields import Form, Rejected
from backwave.dashboard.pages import (
    actions,
    budgets,
    bulk,
    durable,
    jobs,
    overview,
    queues,
    schedules,
    workflows,
)
from backwave.dashboard.recent import StillReading
from backwave.dashboard.rendering import render
from backwave.dashboard.replies import Done, Page, redirect, respond
from backwave.dashboard.request import PageRequest
from backwave.dashboard.sources import FAULTS, Source, answering

logger = logging.getLogger("backwave")

_ID = "([0-9]{1,30})"

PAGES: dict[str, Callable[..., Page | Response]] = {
    "/": overview.overview,
    "/queue": queues.queue,
    "/budgets": budgets.listing,
    "/jobs": jobs.listing,
    "/jobs/find": jobs.find,
    "/jobs/retry": partial(bulk.ask, "retry"),
    "/jobs/cancel": partial(bulk.ask, "cancel"),
    f"/jobs/{_ID}": jobs.job,
    f"/jobs/{_ID}/children": durable.children,
    f"/jobs/{_ID}/tree": durable.tree,
    "/dead-letters": jobs.dead_letters,
    "/workflows": workflows.listing,
    f"/workflows/{_ID}": workflows.workflow,
    f"/workflows/{_ID}/retry": partial(bulk.ask, "retry"),
    f"/workflows/{_ID}/cancel": partial(bulk.ask, "cancel"),
    "/schedules": schedules.listing,
    "/actions": actions.listing,
    "/metrics": metrics.scrape,
}
ACTIONS: dict[str, Callable[..., Done]] = {
    "/queue/pause": queues.pause,
    "/queue/resume": queues.resume,
    "/queue/limits": queues.set_limits,
    "/queue/keys": queues.set_key_rules,
    "/budgets": budgets.save,
    "/jobs/retry": partial(bulk.act, "retry"),
    "/jobs/cancel": partial(bulk.act, "cancel"),
    f"/jobs/{_ID}/retry": jobs.retry,
    f"/jobs/{_ID}/cancel": jobs.cancel,
    f"/jobs/{_ID}/run-now": jobs.run_now,
    f"/jobs/{_ID}/priority": jobs.set_priority,
    f"/jobs/{_ID}/restart": durable.restart,
    f"/jobs/{_ID}/signal": durable.send_signal,
    f"/jobs/{_ID}/signal/replace": durable.replace_signal,
    f"/workflows/{_ID}/retry": partial(bulk.act, "retry"),
    f"/workflows/{_ID}/cancel": partial(bulk.act, "cancel"),
    "/schedules/pause": schedules.pause,
    "/schedules/resume": schedules.resume,
    "/schedules/trigger": schedules.trigger,
    f"/actions/{_ID}/stop": actions.stop,
}

_PROBLEMS = (
    (errors.NotFound, 404, "Not found"),
    ((errors.OperationRefused, errors.EnqueueRejected), 409, "Nothing was changed"),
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
        self._sources = {name: Source(name, client) for name, client in clients_of(app).items()}

    def answer(self, request: PageRequest) -> Response:
        context = PageContext(self._app, request, [*self._sources.values()])
        try:
            context = self._context(request)
            return self._route(context)
        except ShardNeeded:
            if request.method != "POST":
                return self._show(context, Page("which_shard.html"))
            return self._problem(context, 400, "That is not valid", "Name a shard, with ?shard=.")
        except errors.BackwaveError as error:
            if isinstance(error, FAULTS) and self._app.shards and not context.is_of_all_shards:
                context.source.fault = error
                return self._problem(
                    context, 503, f"Shard {context.source.name!r} is not available", str(error)
                )
            status, title = next((s, t) for kind, s, t in _PROBLEMS if isinstance(error, kind))
            return self._problem(context, status, title, str(error))
        except Exception:
            logger.exception("The dashboard failed to answer %s %r.", request.method, request.path)
            return self._problem(context, 500, "That did not work", "The server's log says why.")

    def _context(self, request: PageRequest) -> PageContext:
        if request.shard is None:
            return PageContext(self._app, request, [*self._sources.values()])
        if request.shard not in self._sources:
            advice = nearest(request.shard, self._app.shards)
            raise errors.NotFound(f"There is no shard {request.shard!r:.80}: {advice}")
        return PageContext(self._app, request, [self._sources[request.shard]])

    def _route(self, context: PageContext) -> Response:
        request = context.request
        path = request.path.rstrip("/") or "/"
        page, action = _find(PAGES, path), _find(ACTIONS, path)
        if page and request.method in ("GET", "HEAD"):
            if request.shard and not answering(context.sources) and (fault := context.source.fault):
                raise errors.StoreUnavailable(str(fault))
            return self._read(context, page)
        if action and request.method == "POST":
            return self._act(context, action)
        if not (page or action):
            raise errors.NotFound("The dashboard has no page at this address.")
        allowed = ", ".join(["GET", "HEAD"] * bool(page) + ["POST"] * bool(action))
        refusal = self._problem(context, 405, "Not allowed", f"This address takes only {allowed}.")
        refusal.headers["Allow"] = allowed
        return refusal

    def _read(self, context: PageContext, page: Callable[[PageContext], Any]) -> Response:
        try:
            shown = page(context)
        except StillReading:
            shown = Page("reading.html", status=202)
        return self._show(context, shown) if isinstance(shown, Page) else shown

    def _act(self, context: PageContext, action: Callable[[PageContext], Done]) -> Response:
        request = context.request
        if self._read_only:
            return self._problem(
                context, 403, "Nothing was changed", "This dashboard is read-only."
            )
        if not is_same_origin(request):
            advice = (
                "A change must come from one of the dashboard's own pages. If this one did, have "
                "the proxy in front of the dashboard pass the Host header on."
            )
            return self._problem(context, 403, "Nothing was changed", advice)
        try:
            done = action(context)
            logger.info("Dashboard: %s (%r)", context.naming_shard(done.message), request.operator)
        except AlreadySent as sent:
            outcome = sent.action.outcome or "It is under way."
            done = Done(
                f"That had been sent already, so it was not done again. {outcome}", "/actions"
            )
        except Rejected as rejected:
            return self._send_back(context, rejected)
        finally:
            for source in context.sources:
                source.recent.forget()
        if done.goes_back and (back := _back(request)):
            response = redirect(request.absolute(quote(back, safe="/?&=%+")))
        else:
            response = redirect(request.link(done.then))
        # In a cookie, so that no link can make the dashboard show a message of its choosing.
        notice = quote(context.naming_shard(done.message)[:_MAX_NOTICE], safe="")
        response.set_cookie(_NOTICE, notice, 60, path=request.absolute("/"), httponly=True)
        return response

    def _send_back(self, context: PageContext, rejected: Rejected) -> Response:
        """The form's own page, with what was typed in it, and each error beside its field."""
        sent = context.request
        path, _, query = rejected.page.partition("?")
        back_path, _, back_query = (_back(sent) or "").partition("?")
        values = dict(parse_qsl(back_query if back_path == path else query))
        values |= {"shard": sent.shard} if sent.shard else {}
        context = replace(context, request=replace(sent, method="GET", path=path, query=values))
        page = None
        with suppress(errors.NotFound, StillReading):
            page = (read := _find(PAGES, path)) and read(context)
        if not isinstance(page, Page):
            return self._problem(context, rejected.status, "Nothing was changed", _said(rejected))
        forms = {(sent.path, sent.text("name")): rejected.form}
        return self._show(context, replace(page, status=rejected.status), forms, _said(rejected))

    def _show(
        self,
        context: PageContext,
        page: Page,
        forms: Mapping[tuple[str, str | None], Form] | None = None,
        refusal: str = "",
    ) -> Response:
        request = context.request
        notice = "" if request.is_refresh else unquote(request.cookies.get(_NOTICE, ""))
        if request.shard not in self._sources:
            request = replace(
                request, query={k: v for k, v in request.query.items() if k != "shard"}
            )
        html = render(
            page,
            request,
            read_only=self._read_only,
            notice=notice,
            refusal=refusal,
            form_at=lambda path, name=None: (forms or {}).get((path, name)) or Form(),
            gaps=context.gaps,
            shards={name: bool(each.fault) for name, each in self._sources.items() if name},
            all_shards=context.is_of_all_shards,
        )
        response = respond(html, page.status, "text/html")
        if notice:
            response.delete_cookie(_NOTICE, request.absolute("/"))
        return response

    def _problem(self, context: PageContext, status: int, title: str, message: str) -> Response:
        request = context.request
        if request.is_refresh or request.path == "/metrics":
            return respond(f"{title}. {message}\n".encode(errors="backslashreplace"), status)
        values: dict[str, object] = {
            "title": title,
            "message": message,
            "back": _back(request),
            "recovers": status == 503 and request.method == "GET",
        }
        return self._show(context, Page("problem.html", values, status))


def _said(rejected: Rejected) -> str:
    return " ".join(rejected.form.errors.values())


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
