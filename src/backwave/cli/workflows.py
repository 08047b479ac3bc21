"""`backwave workflows`."""

from typing import Annotated

import typer
from msgspec.structs import asdict, astuple

from backwave import NotFound, WorkflowInfo
from backwave.admin.moves import FAILED, UNFINISHED, BulkAction
from backwave.admin.plans import DONE, Verb
from backwave.cli.bulk import DryRun, UpTo, change_many
from backwave.cli.options import AsJson, Before, Limit, OnShard, Schema, Target
from backwave.cli.reports import collect, report_bulk
from backwave.cli.targets import opened
from backwave.cli.terminal import heading, print_fields, print_json, print_table, warn
from backwave.client import Client

commands = typer.Typer(name="workflows", help="List, inspect, retry and cancel workflows.")

Id = Annotated[int, typer.Argument(metavar="ID", help="The id of the workflow's first step.")]


@commands.command("list")
def list_workflows(
    target: Target,
    limit: Limit = 50,
    before: Before = None,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """List workflows, newest first."""
    with opened(target, schema, shard) as app:
        found: list[WorkflowInfo] = collect(
            lambda last, left: app.monitor.workflows(left, last.id if last else before), limit
        )
    if as_json:
        print_json(found)
        return
    rows = [_summary(each) for each in found]
    print_table(
        [*rows[0]] if rows else [], [[*row.values()] for row in rows], "There are no workflows."
    )
    if len(found) == limit:
        warn(f"There may be more: add --before {found[-1].id}.")


@commands.command()
def show(
    target: Target,
    workflow_id: Id,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Show a workflow's steps, and what each comes after."""
    with opened(target, schema, shard) as app:
        workflow, steps = app.monitor.workflow(workflow_id), app.monitor.steps(workflow_id)
    if workflow is None:
        raise NotFound(f"There is no workflow {workflow_id}: `workflows list` shows their ids.")
    if as_json:
        print_json({**asdict(workflow), "steps": steps})
        return
    print_fields(_summary(workflow))
    heading("Steps")
    print_table(("id", "name", "queue", "state", "after"), map(astuple, steps))


@commands.command()
def retry(
    target: Target,
    workflow_id: Id,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
    dry_run: DryRun = False,
    up_to: UpTo = None,
) -> None:
    """Retry every dead-lettered or cancelled step."""
    with opened(target, schema, shard) as app:
        _change(app, "retry", workflow_id, dry_run, up_to, as_json)


@commands.command()
def cancel(
    target: Target,
    workflow_id: Id,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
    dry_run: DryRun = False,
    up_to: UpTo = None,
) -> None:
    """Cancel every unfinished step."""
    with opened(target, schema, shard) as app:
        _change(app, "cancel", workflow_id, dry_run, up_to, as_json)


def _change(
    app: Client, verb: Verb, workflow_id: int, dry_run: bool, up_to: int | None, as_json: bool
) -> None:
    def find(moves: BulkAction) -> list[int]:
        return moves.steps(workflow_id, UNFINISHED if verb == "cancel" else FAILED)

    subject = f"workflow {workflow_id}"
    result = change_many(app, verb, find, subject, f"of {subject}", dry_run, up_to, as_json)
    report_bulk(DONE[verb], result, as_json)


def _summary(workflow: WorkflowInfo) -> dict[str, object]:
    return {
        "id": workflow.id,
        "name": workflow.name,
        "state": workflow.state,
        "enqueued": workflow.enqueued_at,
        "steps": tuple(f"{count} {state}" for state, count in workflow.counts.items() if count),
    }
