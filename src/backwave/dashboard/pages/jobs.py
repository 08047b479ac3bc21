"""The list of jobs, one job, and the dead letters."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.responses import Response

from backwave.core.checks import nearest
from backwave.core.errors import InvalidArguments, NotFound, OperationRefused
from backwave.core.states import Cause, JobState
from backwave.core.views import JobInfo
from backwave.dashboard.context import PageContext
from backwave.dashboard.fields import Form
from backwave.dashboard.pages import actions, durable
from backwave.dashboard.pages.filters import Filter, filter_of, tidied
from backwave.dashboard.pages.listing import listed
from backwave.dashboard.recent import StillReading
from backwave.dashboard.replies import Done, Page, redirect
from backwave.dashboard.request import address, whole
from backwave.jobs.options import check_priority
from backwave.monitor import ErrorGroup, Monitor, showing
from backwave.store.filters import matching


@dataclass(frozen=True)
class _Kinds:
    counts: Counter[JobState]
    queues: set[str]
    names: set[str]


def listing(context: PageContext) -> Page | Response:
    request = context.request
    if (query := tidied(context)) is not None:
        return redirect(request.absolute(address("/jobs", **query)))
    match, before = filter_of(request), request.number("before")
    matching(**match)
    kinds: dict[str | None, _Kinds] = {}

    def read(one: PageContext, size: int) -> list[JobInfo]:
        asked = tuple({**match, "limit": size, "before": before}.items())
        jobs = one.shared(_jobs, one.client.monitor, asked, may_be_old=False)
        with suppress(StillReading):
            kinds[one.source.name] = _kinds(one, match)
        return jobs

    jobs = listed(context, read, lambda job: job.enqueued_at)
    found = [*kinds.copy().values()]
    is_counted = len(found) >= len(context.sources) - len(context.gaps.down)
    known = {
        "queue": sorted({queue for each in found for queue in each.queues}),
        "name": sorted({name for each in found for name in each.names}),
    }
    counts = sum((each.counts for each in found), Counter[JobState]())
    return Page(
        "jobs.html",
        {
            "jobs": jobs,
            "match": match,
            "counts": counts if is_counted and match["error"] is None else None,
            "known": known,
            "typos": [
                f"No job has the {what} {word!r}: {nearest(word, known[what])}"
                for what, word in (("queue", match["queue"]), ("name", match["name"]))
                if is_counted and word is not None and word not in known[what]
            ],
        },
    )


def _jobs(monitor: Monitor, asked: tuple[tuple[str, Any], ...]) -> list[JobInfo]:
    """A filter that few jobs match reads every unfinished one."""
    return monitor.jobs(**dict(asked))


def _kinds(context: PageContext, match: Filter) -> _Kinds:
    queue, name, tag = match["queue"], match["name"], match["tag"]
    kinds = [(x.queue, x.name, x.state, x.jobs) for x in context.reader.totals()]
    counts = Counter[JobState]()
    if tag is not None:
        counts.update(context.shared(_counts_of_tag, context.client.monitor, queue, name, tag))
    kinds += [(x.queue, x.name, showing.state_of(x.stage), x.jobs) for x in context.cohorts()]
    for of_queue, of_name, state, jobs in kinds if tag is None else ():
        if queue in (None, of_queue) and name in (None, of_name):
            counts[state] += jobs
    return _Kinds(counts, {each[0] for each in kinds}, {each[1] for each in kinds})


def _counts_of_tag(
    monitor: Monitor, queue: str | None, name: str | None, tag: str
) -> dict[JobState, int]:
    return monitor.counts(queue, name=name, tag=tag)


def find(context: PageContext) -> Response:
    job_id = whole(context.request.query.get("id", "").strip().removeprefix("#"), "A job's id")
    return redirect(context.request.link("/jobs" if job_id is None else f"/jobs/{job_id}"))


def _locate(context: PageContext, job_id: int) -> Page | Response:
    """Each shard numbers its own jobs."""
    found = context.each(lambda one: one.client.monitor.job(job_id))
    jobs = [(shard, job) for shard, job in found.items() if job]
    if len(jobs) == 1 and not context.gaps.down:
        return redirect(context.request.link(f"/jobs/{job_id}", shard=jobs[0][0]))
    if not (jobs or context.gaps.down):
        raise NotFound(f"No shard has a job {job_id}: check the id, or it may have been purged.")
    return Page("which_job.html", {"job_id": job_id, "jobs": jobs})


def job(context: PageContext, job_id: int) -> Page | Response:
    if context.is_of_all_shards:
        return _locate(context, job_id)
    monitor = context.client.monitor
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
            **actions.latest(context, f"job {job_id}"),
            **durable.of_job(context, found),
        },
    )


def dead_letters(context: PageContext) -> Page | Response:
    request = context.request
    if (query := tidied(context)) is not None:
        return redirect(request.absolute(address("/dead-letters", **query)))
    match = {**filter_of(request), "state": None, "error": None}
    kind = request.text("queue"), request.text("name"), request.text("tag")
    groups = listed(
        context,
        lambda one, size: one.shared(_errors, one.client.monitor, *kind, size),
        lambda group: group.count,
    )
    return Page("dead_letters.html", {"groups": groups, "match": match})


def _errors(
    monitor: Monitor, queue: str | None, name: str | None, tag: str | None, size: int
) -> list[ErrorGroup]:
    return monitor.errors(queue, name, size, tag=tag)


def retry(context: PageContext, job_id: int) -> Done:
    with context.recorded(f"job {job_id}", f"Retry job {job_id}"):
        context.client.admin.retry(job_id)
    return Done(f"Retried job {job_id}.", f"/jobs/{job_id}")


def run_now(context: PageContext, job_id: int) -> Done:
    with context.recorded(f"job {job_id}", f"Run job {job_id} now"):
        context.client.admin.run_now(job_id)
    return Done(f"Made job {job_id} due.", f"/jobs/{job_id}")


def cancel(context: PageContext, job_id: int) -> Done:
    with context.recorded(f"job {job_id}", f"Cancel job {job_id}"):
        if not context.client.admin.cancel(job_id):
            raise OperationRefused(f"Job {job_id} has already finished.")
    running = context.reader.states([job_id]).get(job_id) is JobState.LEASED
    message = f"Told job {job_id} to stop." if running else f"Cancelled job {job_id}."
    return Done(message, f"/jobs/{job_id}")


def set_priority(context: PageContext, job_id: int) -> Done:
    form, page = Form(context.request.form), f"/jobs/{job_id}"
    text = form.typed.get("priority", "").strip()
    with form.checking("priority"):
        if not re.fullmatch(r"-?[0-9]{1,19}", text):
            raise InvalidArguments(f"The priority must be a whole number, not {text!r:.40}.")
        priority = check_priority(int(text))
    form.raise_if_invalid(page)
    current = context.reader.existing(job_id).priority
    if current != priority and form.typed.get("was", str(current)) != str(current):
        message = f"Somebody else has set it to {current} meanwhile. Save again to replace it."
        form.errors["priority"] = message
        form.raise_if_invalid(page, 409)
    with context.recorded(f"job {job_id}", f"Give job {job_id} priority {priority}"):
        context.client.admin.set_priority(job_id, priority)
    return Done(f"Gave job {job_id} priority {priority}.", page)
