"""The schedules, with their next and skipped ticks."""

from datetime import UTC, datetime

from backwave.dashboard.attention import BEHIND
from backwave.dashboard.desk import Desk
from backwave.dashboard.replies import Done, Page


def listing(desk: Desk) -> Page:
    size = desk.page_size
    found = desk.app.schedules.list(after=desk.visit.text("after"), limit=size + 1)
    return Page(
        "schedules.html",
        {
            "schedules": found[:size],
            "further": found[size - 1].name if found[size:] else None,
            "overdue_before": datetime.now(UTC) - BEHIND,
        },
    )


def pause(desk: Desk) -> Done:
    schedule = desk.app.schedules.pause(desk.visit.required("name"))
    return Done(f"Paused schedule {schedule.name!r}.", "/schedules")


def resume(desk: Desk) -> Done:
    schedule = desk.app.schedules.resume(desk.visit.required("name"))
    return Done(f"Resumed schedule {schedule.name!r}.", "/schedules")


def trigger(desk: Desk) -> Done:
    job_id = desk.app.schedules.trigger(name := desk.visit.required("name")).raise_for_status()
    return Done(f"Schedule {name!r} made job {job_id}.", f"/jobs/{job_id}")
