"""The list of jobs, one job, and the dead letters."""

import re
from typing import TypedDict

from starlette.responses import Response

from backwave.core.checks import nearest
from backwave.core.errors import InvalidArguments, NotFound, OperationRefused
from backwave.core.states import Cause, JobState
from backwave.dashboard.context import PageContext
from backwave.dashboard.pages import durable
from backwave.dashboard.replies import Done, Page, respond
from backwave.dashboard.request import PageRequest, whole


class Filter(TypedDict):
    state: str | None
    queue: str | None
    name: str | None
    tag: str | None
    error: str | None


def filter_of(request: PageRequest) -> Filter:
    """An empty `error` is a filter too: it matches the dead letters that have none."""
    return Filter(
        state=request.text("state"),
        queue=request.text("queue"),
        name=request.text("name"),
        tag=request.text("tag"),
        error=request.query.get("error"),
    )


def counts_of(context: PageContext, match: Filter) -> dict[JobState, int] | None:
    """None for a filter whose jobs only a walk could count."""
    if match["tag"] is not None or match["error"] is not None:
        return None
    return context.app.monitor.counts(match["queue"], name=match["name"])


def listing(context: PageContext) -> Page:
    monitor, match, size = context.app.monitor, filter_of(context.request), context.page_size
    jobs = monitor.jobs(**match, limit=size + 1, before=context.request.number("before"))
    known = context.recent.read(monitor.known, fresh=not jobs)
    typed = {"queue": (match["queue"], known.queues), "name": (match["name"], known.names)}
    return Page(
        "jobs.html",
        {
            "jobs": jobs[:size],
            "older": jobs[size - 1].id if jobs[size:] else None,
            "match": match,
            "counts": counts_of(context, match),
            "known": known,
            "typos": [
                f"No job has the {what} {word!r}: {nearest(word, words)}"
                for what, (word, words) in typed.items()
                if word is not None and word not in words
            ],
        },
    )


def find(context: PageContext) -> Response:
    job_id = whole(context.request.query.get("id", "").strip().removeprefix("#"), "A job's id")
    path = "/jobs" if job_id is None else f"/jobs/{job_id}"
    return respond("", 303, headers={"Location": context.request.link(path)})


def job(context: PageContext, job_id: int) -> Page:
    monitor = context.app.monitor
    if (found := monitor.job(job_id)) is None:
        raise NotFound(f"There is no job {job_id}: check the id, or it may have been purged.")
    history = monitor.history(job_id)
    harmless = (Cause.EXPIRED, Cause.SUSPENDED)
    failures = (each for each in reversed(history) if each.detail and each.cause not in harmless)
    return Page(
        "job.html",
        {
            "job": found,
            "reasons": monitor.why(job_id),
            "history": history,
            "failure": next(failures, None),
            **durable.of_job(context, found),
        },
    )


def dead_letters(context: PageContext) -> Page:
    size = context.page_size
    groups = context.shared(context.app.monitor.errors, None, None, size + 1)
    return Page("dead_letters.html", {"groups": groups[:size], "more": len(groups) > size})


def retry(context: PageContext, job_id: int) -> Done:
    context.app.admin.retry(job_id)
    return Done(f"Job {job_id} will run again.", f"/jobs/{job_id}")


def cancel(context: PageContext, job_id: int) -> Done:
    if not context.app.admin.cancel(job_id):
        raise OperationRefused(f"Job {job_id} has already finished.")
    after = context.app.monitor.job(job_id)
    running = after is not None and after.state is JobState.LEASED
    message = f"Told job {job_id} to stop." if running else f"Cancelled job {job_id}."
    return Done(message, f"/jobs/{job_id}")


def set_priority(context: PageContext, job_id: int) -> Done:
    text = context.request.form.get("priority", "").strip()
    if not re.fullmatch(r"-?[0-9]{1,19}", text):
        raise InvalidArguments(f"The priority must be a whole number, not {text!r:.40}.")
    context.app.admin.set_priority(job_id, priority := int(text))
    return Done(f"Job {job_id} has priority {priority}.", f"/jobs/{job_id}")
