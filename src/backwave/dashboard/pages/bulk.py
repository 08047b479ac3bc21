"""Retrying and cancelling by filter, each after a page that shows what it would touch."""

from backwave.core.errors import InvalidArguments
from backwave.core.states import FINAL, JobState
from backwave.dashboard.context import PageContext
from backwave.dashboard.pages.jobs import Filter, counts_of, filter_of
from backwave.dashboard.phrases import outcome
from backwave.dashboard.replies import Done, Page
from backwave.dashboard.request import address

_SAMPLE = 8
_FAILED = [JobState.DEAD_LETTERED, JobState.CANCELLED]
_UNFINISHED = [state for state in JobState if state not in FINAL]


def ask_to_retry(context: PageContext) -> Page:
    match = filter_of(context.request)
    match["state"] = match["state"] or JobState.DEAD_LETTERED
    return _ask(context, "retry", match, _FAILED)


def ask_to_cancel(context: PageContext) -> Page:
    return _ask(context, "cancel", _to_cancel(context), _UNFINISHED)


def retry(context: PageContext) -> Done:
    match = filter_of(context.request)
    return Done(
        outcome(context.app.admin.retry_many(**match), "Retried"), address("/jobs", **match)
    )


def cancel(context: PageContext) -> Done:
    match = _to_cancel(context)
    result = context.app.admin.cancel_many(
        match["state"], match["queue"], match["name"], match["tag"]
    )
    return Done(outcome(result, "Cancelled"), address("/jobs", **match))


def _to_cancel(context: PageContext) -> Filter:
    match = filter_of(context.request)
    if match["error"] is not None:
        raise InvalidArguments("Only dead letters have an error, and they cannot be cancelled.")
    if not any(match.values()):
        raise InvalidArguments("Say which jobs to cancel: give a state, queue, name or tag.")
    return match


def _ask(context: PageContext, verb: str, match: Filter, allowed: list[JobState]) -> Page:
    states = [state for state in allowed if match["state"] in (None, state)]
    if not states:
        raise InvalidArguments(f"To {verb} jobs, choose one of the states {', '.join(allowed)}.")
    monitor, size = context.app.monitor, context.page_size
    pages = [
        monitor.jobs(state, match["queue"], match["name"], match["tag"], size, error=match["error"])
        for state in states
    ]
    sample = sorted((job for page in pages for job in page), key=lambda job: -job.id)
    total, exact = len(sample), all(len(page) < size for page in pages)
    if not exact and (counts := counts_of(context, match)):
        total, exact = sum(counts[state] for state in states), True
    elif not exact and match["tag"] is None and match["name"]:
        for group in monitor.errors(match["queue"], match["name"]):
            if group.error == match["error"]:
                total, exact = group.count, True
    return Page(
        "confirm.html",
        {"verb": verb, "match": match, "total": total, "exact": exact, "jobs": sample[:_SAMPLE]},
    )
