"""A queue's own page, and pausing and limiting it."""

from contextlib import suppress
from functools import partial

from msgspec.structs import asdict

from backwave.admin.api import change_queue
from backwave.core.checks import check_text, nearest
from backwave.core.errors import NotFound
from backwave.dashboard import attention, settings
from backwave.dashboard.context import PageContext
from backwave.dashboard.pages import actions, overview
from backwave.dashboard.recent import StillReading
from backwave.dashboard.replies import Done, Page
from backwave.dashboard.request import address
from backwave.dashboard.settings import Setting
from backwave.store.reader_rows import QueueSettings

_LIMITS = [
    Setting("limit", "job_limit", "The limit"),
    Setting("key_limit", "key_limit", "The limit for each key"),
    Setting("rate", "rate", "The rate", "rate_per"),
]
_KEY_RULES = [
    Setting("key_rate", "key_rate", "The rate for each key", "key_rate_per"),
    Setting("fair", "fair", "Fairness", is_switch=True),
]
_KEYS_LISTED = 20


def queue(context: PageContext) -> Page:
    request, monitor = context.request, context.client.monitor
    name, over = request.required("name"), request.choice("over", overview.RANGES, "1h")
    steps = context.shared(overview.activity, monitor, name, over)
    latest = actions.latest(context, f"queue {name}")
    standing = overview.Standing(context)
    queues = {each.name: each for each in standing.queues}
    if (found := queues.get(name)) is None:
        raise NotFound(f"Queue {name!r} has no job, setting or worker: {nearest(name, queues)}")
    concerns = attention.of_queue(standing.survey, standing.now, found)
    rules = asdict(standing.survey.around.rules_of(name))
    key, backlogs = (request.text("key") or "").strip() or None, None
    if has_keys := bool(found.fair or found.key_limit or found.key_rate):
        with suppress(StillReading):
            backlogs = context.shared(monitor.backlogs, name, key, _KEYS_LISTED)
    return Page(
        "queue.html",
        {
            "queue": found,
            "totals": overview.totals([(found, standing.leases(found))]),
            "workers": [[(None, each)] for each in standing.workers if each.serves(name)],
            "concerns": [(None, each) for each in concerns],
            "limits_were": settings.opened_with(_LIMITS, rules),
            "key_rules_were": settings.opened_with(_KEY_RULES, rules),
            "has_keys": has_keys,
            "key": key,
            "backlogs": backlogs,
            "keys_listed": _KEYS_LISTED,
            **latest,
            **overview.charts(over, [steps]),
        },
    )


def pause(context: PageContext) -> Done:
    name = context.request.required("name")
    with context.recorded(f"queue {name}", f"Pause queue {name!r}"):
        context.client.admin.pause(name)
    return Done(f"Paused queue {name!r}. Its running jobs will finish.", "/")


def resume(context: PageContext) -> Done:
    name = context.request.required("name")
    with context.recorded(f"queue {name}", f"Resume queue {name!r}"):
        context.client.admin.resume(name)
    return Done(f"Resumed queue {name!r}.", "/")


def set_limits(context: PageContext) -> Done:
    return _save(context, _LIMITS)


def set_key_rules(context: PageContext) -> Done:
    return _save(context, _KEY_RULES)


def _save(context: PageContext, which: list[Setting]) -> Done:
    name = check_text(context.request.required("name"), "A queue's name")

    def read() -> settings.Values:
        return asdict(context.reader.rules().get(name) or QueueSettings(name))

    write, page = partial(change_queue, context.app_context, name), address("/queue", name=name)
    return Done(settings.save(context, which, "queue", name, read, write, page), page)
