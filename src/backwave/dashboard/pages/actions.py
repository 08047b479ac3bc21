"""The record of who did what, with the progress of what is under way."""

from datetime import UTC, datetime

from backwave.core.errors import OperationRefused
from backwave.dashboard.attention import BEHIND
from backwave.dashboard.context import PageContext
from backwave.dashboard.pages.listing import listed
from backwave.dashboard.replies import Done, Page

_LATEST = 5


def listing(context: PageContext) -> Page:
    subject, before = context.request.text("subject"), context.request.number("before")
    found = listed(
        context, lambda one, size: one.client.monitor.actions(subject, size, before), lambda x: x.at
    )
    silent_before = datetime.now(UTC) - BEHIND
    if any(x.outcome is None and x.updated_at > silent_before for _, x in found.rows):
        context.gaps.is_pending = True
    return Page(
        "actions.html", {"actions": found, "subject": subject, "silent_before": silent_before}
    )


def latest(context: PageContext, subject: str) -> dict[str, object]:
    """For the page of a job, a queue or a workflow."""
    found = context.client.monitor.actions(subject, _LATEST + 1)
    return {"subject": subject, "actions": found[:_LATEST], "more_actions": bool(found[_LATEST:])}


def stop(context: PageContext, action_id: int) -> Done:
    log = context.app_context.engine.backend.actions
    with context.recorded("jobs", f"Stop action {action_id}"):
        if action_id >= 2**63 or not log.ask_to_stop(action_id):
            raise OperationRefused(f"Action {action_id} is not under way.")
    return Done("Asked it to stop. What it has done stays done.", "/actions")
