"""Cancelling or retrying many jobs: saying what that will touch, and then doing it."""

from typing import Annotated

import typer

from backwave.admin import BulkResult
from backwave.admin.moves import BulkAction
from backwave.admin.plans import DONE, Find, Plan, Verb, carry_out, make_plan
from backwave.cli.actions import recorded
from backwave.cli.terminal import print_json, progress_bar, say, warn
from backwave.client import Client, app_context_of

DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Say what it would touch, and change nothing.")
]
UpTo = Annotated[
    int | None,
    typer.Option(min=0, metavar="ID", help="Touch no job with a higher id. --dry-run gives it."),
]

_LISTED = 10


def change_many(
    app: Client,
    verb: Verb,
    find: Find,
    subject: str,
    which: str,
    dry_run: bool,
    up_to: int | None,
    as_json: bool,
) -> BulkResult:
    """`which` describes the jobs, for the record. A dry run prints the plan, and exits."""
    with progress_bar("Finding the jobs"):
        plan = make_plan(app_context_of(app), verb, find, lambda x: up_to is None or x <= up_to)
    if dry_run:
        _show(plan, plan.up_to if up_to is None else min(up_to, plan.up_to), as_json)
        raise typer.Exit
    return _run(app, plan, subject, which)


def _show(plan: Plan, up_to: int, as_json: bool) -> None:
    if as_json:
        found = {"jobs": plan.ids, "descendants": plan.descendants, "left_out": plan.left_out}
        print_json({**found, "up_to": up_to})
        return
    say(f"This would {plan.verb} {plan}.")
    for label, ids in (("Jobs", plan.ids), ("Descendants", plan.descendants)):
        if ids:
            more = ", ... (--json lists all)" * (len(ids) > _LISTED)
            say(f"{label}: {', '.join(map(str, ids[:_LISTED]))}{more}")
    say(f"To touch none that is enqueued from now on, run it with --up-to {up_to}.")


def _run(app: Client, plan: Plan, subject: str, which: str) -> BulkResult:
    if not plan.ids:
        return BulkResult(len(plan.left_out), 0, plan.left_out)
    doing = f"{plan.verb.capitalize()} {plan}"
    if plan.descendants:
        warn(f"This will {plan.verb} {plan}.")
    with recorded(app, subject, f"{doing} {which}") as record, progress_bar(doing) as show:

        def progress(done: int, total: int) -> None:
            record.advance(done, total)
            show(done, total)

        moves = BulkAction(app_context_of(app), progress, lambda: record.should_stop)
        result = carry_out(plan, moves)
        record.summarize(DONE[plan.verb], result, len(plan.descendants))
    if record.should_stop:
        warn("It was asked to stop, from the dashboard.")
    return result
