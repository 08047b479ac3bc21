"""The schedules, with their next and skipped ticks."""

from datetime import UTC, datetime

from backwave.dashboard.attention import BEHIND
from backwave.dashboard.context import PageContext
from backwave.dashboard.pages.listing import listed
from backwave.dashboard.replies import Done, Page
from backwave.schedules import ScheduleInfo


def listing(context: PageContext) -> Page:
    after = context.request.text("after")
    most_skipped: dict[str | None, int] = {}

    def read(one: PageContext, size: int) -> list[ScheduleInfo]:
        most_skipped[one.source.name] = one.client.store.bounds.max_recorded_skipped_ticks
        return one.client.schedules.list(after=after, limit=size)

    return Page(
        "schedules.html",
        {
            "schedules": listed(context, read, lambda schedule: schedule.name, reverse=False),
            "most_skipped": most_skipped,
            "overdue_before": datetime.now(UTC) - BEHIND,
        },
    )


def pause(context: PageContext) -> Done:
    name = context.request.required("name")
    with context.recorded(f"schedule {name}", f"Pause schedule {name!r}"):
        context.client.schedules.pause(name)
    return Done(f"Paused schedule {name!r}.", "/schedules")


def resume(context: PageContext) -> Done:
    name = context.request.required("name")
    with context.recorded(f"schedule {name}", f"Resume schedule {name!r}"):
        context.client.schedules.resume(name)
    return Done(f"Resumed schedule {name!r}.", "/schedules")


def trigger(context: PageContext) -> Done:
    name = context.request.required("name")
    with context.recorded(f"schedule {name}", f"Run schedule {name!r}") as record:
        job_id = context.client.schedules.trigger(name).raise_for_status()
        record.outcome = f"It made job {job_id}."
    return Done(f"Schedule {name!r} made job {job_id}.", f"/jobs/{job_id}")
