"""The overview, a queue's own page, and pausing and limiting it."""

from datetime import timedelta

import msgspec

from backwave.core.checks import nearest
from backwave.core.errors import NotFound
from backwave.core.states import JobState
from backwave.dashboard import attention, fields
from backwave.dashboard.context import PageContext
from backwave.dashboard.replies import Done, Page
from backwave.dashboard.request import address
from backwave.monitor import Monitor

RANGES = {
    "15m": (timedelta(minutes=15), timedelta(minutes=1)),
    "1h": (timedelta(hours=1), timedelta(minutes=1)),
    "6h": (timedelta(hours=6), timedelta(minutes=5)),
    "24h": (timedelta(hours=24), timedelta(minutes=20)),
}
MAX_QUEUES = 200
_LIMITS = {"limit": "The limit", "key_limit": "The limit for each key", "rate": "The rate"}


def overview(context: PageContext) -> Page:
    monitor = context.app.monitor
    queues, workers = context.shared(monitor.queues), monitor.workers()
    deepest = sorted(queues, key=lambda queue: -queue.due)[:MAX_QUEUES]
    return Page(
        "overview.html",
        {
            "queues": sorted(deepest, key=lambda queue: queue.name),
            "more_queues": len(queues) - len(deepest),
            "workers": workers,
            "budgets": monitor.budgets(),
            "counts": {state: sum(queue.counts[state] for queue in queues) for state in JobState},
            "due": sum(queue.due for queue in queues),
            "concerns": attention.concerns(context, queues, workers),
            **_charts(context, None),
        },
    )


def queue(context: PageContext) -> Page:
    name, monitor = context.request.required("name"), context.app.monitor
    queues = {each.name: each for each in context.shared(monitor.queues)}
    if (found := queues.get(name)) is None:
        raise NotFound(f"Queue {name!r} has no job, setting or worker: {nearest(name, queues)}")
    return Page(
        "queue.html",
        {
            "queue": found,
            "workers": [worker for worker in monitor.workers() if worker.serves(name)],
            "concerns": [*filter(None, [attention.of_queue(found)])],
            **_charts(context, name),
        },
    )


def pause(context: PageContext) -> Done:
    context.app.admin.pause(name := context.request.required("name"))
    return Done(f"Paused queue {name!r}. Its running jobs will finish.", "/")


def resume(context: PageContext) -> Done:
    context.app.admin.resume(name := context.request.required("name"))
    return Done(f"Resumed queue {name!r}.", "/")


def set_limits(context: PageContext) -> Done:
    """All the fields are checked before any is stored."""
    name, form, admin = context.request.required("name"), context.request.form, context.app.admin
    limit, key_limit, rate = (
        fields.count(form.get(field, ""), what) for field, what in _LIMITS.items()
    )
    per = fields.period(form.get("per", ""))
    admin.set_limit(name, limit)
    admin.set_key_limit(name, key_limit)
    admin.set_rate(name, rate, per)
    return Done(f"Saved the limits of queue {name!r}.", address("/queue", name=name))


def set_key_rules(context: PageContext) -> Done:
    """Its fairness and its rate for each key. All the fields are checked before any is stored."""
    name, form, admin = context.request.required("name"), context.request.form, context.app.admin
    rate = fields.count(form.get("key_rate", ""), "The rate for each key")
    admin.set_key_rate(name, rate, fields.period(form.get("per", "")))
    admin.set_fair(name, bool(form.get("fair")))
    return Done(f"Saved how queue {name!r} serves its keys.", address("/queue", name=name))


def _charts(context: PageContext, queue: str | None) -> dict[str, object]:
    over = context.request.choice("over", RANGES, "1h")
    return {
        "ranges": RANGES,
        "over": over,
        **context.shared(_series, context.app.monitor, queue, over),
    }


def _series(monitor: Monitor, queue: str | None, over: str) -> dict[str, object]:
    steps = monitor.activity(queue, over=RANGES[over][0], step=RANGES[over][1])
    series = {
        "at": [step.at.timestamp() for step in steps],
        "succeeded": [step.succeeded for step in steps],
        "failures": [step.failures for step in steps],
        "dead": [step.dead_lettered for step in steps],
        "wait": [None if s.mean_wait is None else s.mean_wait.total_seconds() for s in steps],
    }
    return {"steps": steps, "series": msgspec.json.encode(series).decode()}
