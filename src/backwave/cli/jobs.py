"""`backwave jobs`."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated

import typer
from msgspec.json import decode
from msgspec.structs import asdict, replace

from backwave import JobInfo, NotFound, OperationRefused, Transition
from backwave.admin import BulkResult
from backwave.admin.moves import to_cancel, to_retry
from backwave.admin.plans import described
from backwave.cli import options
from backwave.cli.actions import recorded
from backwave.cli.bulk import DryRun, UpTo, change_many
from backwave.cli.checkpoints import print_checkpoints, print_children, print_signals
from backwave.cli.options import AsJson, ByName, ByQueue, ByState, ByTag, OnShard, Schema, Target
from backwave.cli.reports import collect, report_bulk
from backwave.cli.targets import opened
from backwave.cli.terminal import (
    heading,
    inline_json,
    print_fields,
    print_json,
    print_table,
    say,
    warn,
)
from backwave.client import Client
from backwave.core.checks import nearest
from backwave.core.codec import encode_plain
from backwave.core.failures import headline
from backwave.monitor.samples import some_children

commands = typer.Typer(name="jobs", help="List, inspect, retry, cancel and reorder jobs.")

Ids = Annotated[list[int] | None, typer.Argument(metavar="ID", help="Or give filters.")]


@commands.command("list")
def list_jobs(
    target: Target,
    state: ByState = None,
    queue: ByQueue = None,
    name: ByName = None,
    tag: ByTag = None,
    error: options.ByError = None,
    limit: options.Limit = 50,
    before: options.Before = None,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """List jobs, newest first."""
    with opened(target, schema, shard) as app:
        jobs: list[JobInfo] = collect(
            lambda last, left: app.monitor.jobs(
                state,
                queue,
                name,
                tag,
                left,
                last.id if last else before,
                error=error,
                whole=as_json,
            ),
            limit,
        )
        if not jobs:
            _suggest(app, queue, name)
    if as_json:
        print_json([*map(_as_json, jobs)])
        return
    print_table(
        (
            "id",
            "name",
            "queue",
            "state",
            "priority",
            "attempt",
            "due",
            "expires",
            "cost",
            "tags",
            "error",
        ),
        [
            (
                job.id,
                job.name,
                job.queue,
                job.state,
                job.priority or None,
                job.attempt,
                _due(job),
                job.expires_at,
                _cost(job),
                job.tags,
                job.error,
            )
            for job in jobs
        ],
        "No jobs match.",
    )
    if len(jobs) == limit:
        warn(f"There may be more: add --before {jobs[-1].id}.")


@commands.command()
def show(
    target: Target,
    job_id: Annotated[int, typer.Argument(metavar="ID")],
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Show a job, why it is not running, its checkpoints, its children and its history."""
    with opened(target, schema, shard) as app:
        job = app.monitor.job(job_id)
        reasons, history = app.monitor.why(job_id), app.monitor.history(job_id)
        checkpoints, signals = app.monitor.checkpoints(job_id), app.monitor.signals(job_id)
        samples = some_children(app.monitor, job_id, checkpoints, whole=as_json)
    if job is None:
        raise NotFound(f"Job {job_id} has only just been enqueued: ask again.")
    if as_json:
        children = {gather.key: [*map(_as_json, jobs)] for gather, jobs in samples}
        durable = {"checkpoints": checkpoints, "signals": signals, "children": children}
        print_json({**_as_json(job), "why": reasons, "history": history, **durable})
        return
    _print_job(_as_stored(job))
    if reasons:
        heading("Why it is not running")
        for reason in reasons:
            say(reason.message)
    if checkpoints:
        print_checkpoints(checkpoints)
    if signals:
        print_signals(signals)
    for gather, jobs in samples:
        print_children(gather, jobs)
    if history:
        _print_history(history)


@commands.command()
def errors(
    target: Target,
    queue: ByQueue = None,
    name: ByName = None,
    limit: options.Limit = 50,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Group the dead letters by error."""
    with opened(target, schema, shard) as app:
        if not (groups := app.monitor.errors(queue, name, limit)):
            _suggest(app, queue, name)
    if as_json:
        print_json(groups)
        return
    print_table(
        ("jobs", "name", "error", "last", "last job"),
        [(each.count, each.name, each.error, each.last_at, each.last_job_id) for each in groups],
        "There are no dead letters.",
    )


@commands.command()
def retry(
    target: Target,
    ids: Ids = None,
    state: ByState = None,
    queue: ByQueue = None,
    name: ByName = None,
    tag: ByTag = None,
    error: options.ByError = None,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
    from_checkpoint: Annotated[
        str | None, typer.Option(metavar="KEY", help="Forget this checkpoint and those after it.")
    ] = None,
    dry_run: DryRun = False,
    up_to: UpTo = None,
) -> None:
    """Retry jobs by id, or the dead letters that match the filters."""
    _check_chosen(ids, dry_run or up_to is not None, state, queue, name, tag, error)
    if from_checkpoint is not None and len(set(ids or ())) != 1:
        raise typer.BadParameter("give the id of one job.", param_hint="--from-checkpoint")
    with opened(target, schema, shard) as app:
        if ids:
            # A child that came back with its parent, earlier in the list, counts as retried.
            final = {job.id for job in map(app.monitor.job, ids) if job and job.state.is_final}

            def retry_one(job_id: int) -> None:
                job = app.monitor.job(job_id)
                if job_id not in final or job is None or job.state.is_final:
                    start = "" if from_checkpoint is None else f" from {from_checkpoint!r}"
                    with recorded(app, f"job {job_id}", f"Retry job {job_id}{start}"):
                        app.admin.retry(job_id, from_checkpoint=from_checkpoint)

            result = _each(sorted(set(ids)), retry_one)
        else:
            match = to_retry(state, queue, name, tag, error)
            shown = min(match.states, default=state)
            which = described(state=shown, queue=queue, name=name, tag=tag, error=error)
            result = change_many(
                app,
                "retry",
                lambda moves: moves.find(match),
                "jobs",
                which,
                dry_run,
                up_to,
                as_json,
            )
        if not result.matched:
            _suggest(app, queue, name)
    report_bulk("Retried", result, as_json)


@commands.command()
def cancel(
    target: Target,
    ids: Ids = None,
    state: ByState = None,
    queue: ByQueue = None,
    name: ByName = None,
    tag: ByTag = None,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
    dry_run: DryRun = False,
    up_to: UpTo = None,
) -> None:
    """Cancel jobs by id, or the unfinished ones that match the filters."""
    _check_chosen(ids, dry_run or up_to is not None, state, queue, name, tag)
    with opened(target, schema, shard) as app:

        def cancel_one(job_id: int) -> None:
            with recorded(app, f"job {job_id}", f"Cancel job {job_id}"):
                if not app.admin.cancel(job_id):
                    raise OperationRefused(f"Job {job_id} has already finished.")

        if ids:
            result = _each(sorted(set(ids), reverse=True), cancel_one)
        else:
            match = to_cancel(state, queue, name, tag)
            which = described(state=state, queue=queue, name=name, tag=tag)
            result = change_many(
                app,
                "cancel",
                lambda moves: moves.find(match),
                "jobs",
                which,
                dry_run,
                up_to,
                as_json,
            )
        if not result.matched:
            _suggest(app, queue, name)
    report_bulk("Cancelled", result, as_json)


# Unknown options are let through, since a negative priority looks like one.
@commands.command("priority", context_settings={"ignore_unknown_options": True})
def set_priority(
    target: Target,
    job_id: Annotated[int, typer.Argument(metavar="ID")],
    priority: Annotated[int, typer.Argument(metavar="N", help="From -100 to 100.")],
    schema: Schema = None,
    shard: OnShard = None,
) -> None:
    """Change a waiting job's priority. The highest goes first."""
    what = f"Give job {job_id} priority {priority}"
    with opened(target, schema, shard) as app, recorded(app, f"job {job_id}", what):
        app.admin.set_priority(job_id, priority)
    say(f"Job {job_id} has priority {priority}.")


@commands.command("run-now")
def run_now(
    target: Target,
    job_id: Annotated[int, typer.Argument(metavar="ID")],
    schema: Schema = None,
    shard: OnShard = None,
) -> None:
    """Make a delayed or backing-off job due."""
    with (
        opened(target, schema, shard) as app,
        recorded(app, f"job {job_id}", f"Run job {job_id} now"),
    ):
        app.admin.run_now(job_id)
    say(f"Made job {job_id} due.")


def _cost(job: JobInfo) -> tuple[str, ...]:
    return tuple(f"{budget}={amount}" for budget, amount in sorted(job.cost.items()))


def _as_stored(job: JobInfo) -> JobInfo:
    """An APP gives the output its type, and a URL does not. Both should print the same."""
    return replace(job, output=decode(encode_plain(job.output, "An output")))


def _due(job: JobInfo) -> datetime | None:
    return job.due_at if job.has_due_time else None


def _as_json(job: JobInfo) -> dict[str, object]:
    return {**asdict(_as_stored(job)), "due_at": _due(job)}


def _check_chosen(ids: list[int] | None, is_planned: bool, *filters: str | None) -> None:
    if ids and is_planned:
        raise typer.BadParameter("--dry-run and --up-to go with filters, not with job ids.")
    if bool(ids) == any(each is not None for each in filters):
        raise typer.BadParameter("give either job ids, or filters such as --state and --queue.")


def _each(ids: list[int], act: Callable[[int], None]) -> BulkResult:
    refused = {}
    for job_id in ids:
        try:
            act(job_id)
        except (NotFound, OperationRefused) as error:
            refused[job_id] = str(error)
    return BulkResult(len(ids), len(ids) - len(refused), refused)


def _suggest(app: Client, queue: str | None, name: str | None) -> None:
    if queue is None and name is None:
        return
    known = app.monitor.known()
    for what, given, names in (("queue", queue, known.queues), ("job named", name, known.names)):
        if given is not None and given not in names:
            warn(f"There is no {what} {given!r}: {nearest(given, names)}")


def _print_job(job: JobInfo) -> None:
    progress = job.progress and " of ".join(str(n) for n in job.progress if n is not None)
    print_fields(
        {
            "id": job.id,
            "name": job.name,
            "queue": job.queue,
            "state": job.state,
            "cancel": "requested" if job.cancel_requested else None,
            "priority": job.priority or None,
            "cost": _cost(job),
            "attempt": job.attempt,
            "failures": job.failures,
            "arguments": inline_json(job.arguments),
            "output": None if job.output is None else inline_json(job.output),
            "error": job.error,
            "progress": progress,
            "tags": job.tags,
            "parents": job.parents,
            "gathered by": job.gathered_by,
            "workflow": job.workflow_id,
            "unique key": job.unique_key,
            "limit key": job.limit_key,
            "order key": job.order_key,
            "context": inline_json(job.context) if job.context else None,
            "enqueued": job.enqueued_at,
            "scheduled for": job.scheduled_for,
            "due": _due(job),
            "expires": job.expires_at,
            "started": job.started_at,
            "finished": job.finished_at,
            "worker": job.worker,
            "lease expires": job.lease_expires_at,
        }
    )


def _print_history(history: list[Transition]) -> None:
    heading("History")
    print_table(
        ("at", "state", "attempt", "cause", "detail"),
        [
            (each.at, each.state, each.attempt, each.cause, each.detail and headline(each.detail))
            for each in history
        ],
    )
    if traced := [each for each in history if "\n" in (each.detail or "")]:
        heading(f"Failure of attempt {traced[-1].attempt}")
        for line in (traced[-1].detail or "").split("\n"):
            say(line.expandtabs())
