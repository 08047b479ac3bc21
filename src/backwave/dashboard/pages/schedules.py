"""The schedules, with their next and skipped ticks."""

from datetime import UTC, datetime

from backwave.dashboard.attention import BEHIND
from backwave.dashboard.context import PageContext
from backwave.dashboard.replies import Done, Page


def listing(context: PageContext) -> Page:
    size = context.page_size
    found = context.app.schedules.list(after=context.request.text("after"), limit=size + 1)
    return Page(
        "schedules.html",
        {
            "schedules": found[:size],
            "further": found[size - 1].name if found[size:] else None,
            "overdue_before": datetime.now(UTC) - BEHIND,
        },
    )


def pause(context: PageContext) -> Done:
    schedule = context.app.schedules.pause(context.request.required("name"))
    return Done(f"Paused schedule {schedule.name!r}.", "/schedules")


def resume(context: PageContext) -> Done:
    schedule = context.app.schedules.resume(context.request.required("name"))
    return Done(f"Resumed schedule {schedule.name!r}.", "/schedules")


def trigger(context: PageContext) -> Done:
    job_id = context.app.schedules.trigger(
        name := context.request.required("name")
    ).raise_for_status()
    return Done(f"Schedule {name!r} made job {job_id}.", f"/jobs/{job_id}")
