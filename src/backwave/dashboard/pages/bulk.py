"""Retrying and cancelling many jobs, each after a page that shows what it would touch."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

from backwave.admin.moves import FAILED, UNFINISHED, BulkAction, to_cancel, to_retry
from backwave.admin.plans import DONE, Verb, carry_out, described, make_plan
from backwave.admin.recording import Record
from backwave.core.errors import InvalidArguments
from backwave.core.states import JobState
from backwave.core.views import JobInfo
from backwave.dashboard.context import PageContext
from backwave.dashboard.pages import shown
from backwave.dashboard.pages.filters import Filter, filter_of
from backwave.dashboard.replies import Done, Page
from backwave.dashboard.request import address
from backwave.dashboard.sources import in_background
from backwave.jobs.app_context import AppContext
from backwave.monitor import listed
from backwave.store.filters import Match

logger = logging.getLogger("backwave")

WITHIN_A_REQUEST = 2_000
"""A change of more jobs than this goes on in the background."""
_SAMPLE = 8


@dataclass(frozen=True)
class _Choice:
    verb: Verb
    which: Match | int
    """A filter, or a workflow's id."""

    def find(self, moves: BulkAction) -> list[int]:
        if isinstance(self.which, Match):
            return moves.find(self.which)
        return moves.steps(self.which, UNFINISHED if self.verb == "cancel" else FAILED)


@dataclass(frozen=True)
class _Preview:
    label: str
    jobs: int
    descendants: int
    up_to: int
    packed_ids: str | None
    newest: list[JobInfo]
    newest_descendants: list[JobInfo]


def ask(verb: Verb, context: PageContext, workflow_id: int | None = None) -> Page:
    choice, match = _chosen(verb, context, workflow_id)
    preview = context.shared(_preview, context.app_context, choice, may_be_old=False)
    values = {"verb": verb, "match": match, "workflow_id": workflow_id, "preview": preview}
    return Page("confirm.html", values)


def act(verb: Verb, context: PageContext, workflow_id: int | None = None) -> Done:
    choice, match = _chosen(verb, context, workflow_id)
    was_shown = _was_shown(context)
    is_long = (context.request.number("jobs") or 0) > WITHIN_A_REQUEST
    if workflow_id is None:
        subject, which, then = "jobs", described(**match), address("/jobs", **match)
    else:
        subject, then = f"workflow {workflow_id}", f"/workflows/{workflow_id}"
        which = f"of {subject}"
    record = context.record(subject, f"{verb.capitalize()} the jobs {which}")
    if not is_long:
        return Done(_run(context, choice, was_shown, record), then)

    def run() -> None:
        try:
            outcome = _run(context, choice, was_shown, record)
            logger.info("Dashboard: %s", context.naming_shard(outcome))
        except Exception:
            logger.exception("The dashboard failed to %s the jobs %s.", verb, which)
        context.source.recent.forget()

    in_background(run)
    return Done(f"Began to {verb} the jobs {which}.", "/actions", goes_back=False)


def _chosen(verb: Verb, context: PageContext, workflow_id: int | None) -> tuple[_Choice, Filter]:
    match = filter_of(context.request)
    if workflow_id is not None:
        return _Choice(verb, workflow_id), match
    if verb == "retry":
        match["state"] = match["state"] or JobState.DEAD_LETTERED
        return _Choice(verb, to_retry(**match)), match
    if match["error"] is not None:
        raise InvalidArguments("Only dead letters have an error, and they cannot be cancelled.")
    return _Choice(
        verb, to_cancel(match["state"], match["queue"], match["name"], match["tag"])
    ), match


def _preview(app_context: AppContext, choice: _Choice) -> _Preview:
    plan = make_plan(app_context, choice.verb, choice.find)

    def sample(ids: list[int]) -> list[JobInfo]:
        reader = app_context.engine.backend.reader
        rows = reader.jobs(ids[:_SAMPLE]) if ids else []
        return [listed.job(row, app_context, reader) for row in rows]

    return _Preview(
        str(plan),
        len(plan.ids),
        len(plan.descendants),
        plan.up_to,
        shown.pack(plan.ids + plan.descendants),
        sample(plan.ids),
        sample(plan.descendants),
    )


def _was_shown(context: PageContext) -> Callable[[int], bool]:
    if packed := context.request.form.get("shown"):
        return shown.unpack(packed).__contains__
    up_to = context.request.number("up_to")
    return lambda job_id: up_to is None or job_id <= up_to


def _run(
    context: PageContext, choice: _Choice, was_shown: Callable[[int], bool], record: Record
) -> str:
    with record.acting():
        plan = make_plan(context.app_context, choice.verb, choice.find, was_shown)
        moves = BulkAction(context.app_context, record.advance, lambda: record.should_stop)
        return record.summarize(DONE[choice.verb], carry_out(plan, moves), len(plan.descendants))
