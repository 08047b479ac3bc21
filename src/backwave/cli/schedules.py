"""`backwave schedules`."""

import re
from contextlib import AbstractContextManager, closing
from enum import StrEnum
from typing import Annotated

import typer

from backwave import NotFound, ScheduleInfo
from backwave.admin.recording import Record
from backwave.cli.actions import recorded
from backwave.cli.enqueue import prepare
from backwave.cli.options import AppName, Arguments, AsJson, Limit, OnShard, Schema, Target
from backwave.cli.reports import collect
from backwave.cli.targets import load_app, one_store, opened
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

commands = typer.Typer(name="schedules", help="List, add, pause, trigger and remove schedules.")

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name.")]

_SECONDS = re.compile(r"[0-9]*\.?[0-9]+")
_NAMES_SEARCHED = 10_000


class CatchUp(StrEnum):
    LATEST = "latest"
    ALL = "all"
    NONE = "none"


@commands.command("list")
def list_schedules(
    target: Target,
    limit: Limit = 50,
    after: Annotated[str | None, typer.Option(metavar="NAME", help="Start after this one.")] = None,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """List schedules, by name."""
    with opened(target, schema, shard) as app:
        found = _listed(app, after, limit)
    if as_json:
        print_json(found)
        return
    print_table(
        ("schedule", "when", "job", "next", "last job", "skipped"),
        [
            (each.name, _when(each), each.job, _next(each), each.last_job_id, len(each.skipped))
            for each in found
        ],
        "There are no schedules.",
    )
    if len(found) == limit:
        warn(f"There may be more: add --after {found[-1].name!r}.")


@commands.command()
def show(
    target: Target,
    name: Name,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Show a schedule, with its skipped ticks."""
    with opened(target, schema, shard) as app:
        _print(_existing(app, name), as_json)


@commands.command()
def add(
    target: AppName,
    name: Name,
    when: Annotated[str, typer.Argument(metavar="WHEN", help="A cron line, or seconds.")],
    job: Annotated[str, typer.Argument(metavar="JOB", help="The job's wire name.")],
    arguments: Arguments = "{}",
    timezone: Annotated[str, typer.Option(help="Of the cron line.")] = "UTC",
    catch_up: Annotated[CatchUp, typer.Option(help="Which missed ticks run.")] = CatchUp.LATEST,
    overlap: Annotated[bool, typer.Option(help="Tick while the last job is unfinished.")] = True,
    queue: Annotated[str | None, typer.Option(help="In place of the job's own queue.")] = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Add a schedule, or replace one that was added under this name."""
    with closing(load_app(target)) as app, _recorded(store := one_store(app, shard), "Add", name):
        added = store.schedules.add(
            name,
            float(when) if _SECONDS.fullmatch(when) else when,
            prepare(app, job, arguments, queue=queue),
            timezone=timezone,
            catch_up=catch_up.value,
            overlap=overlap,
        )
    _print(added, as_json)


@commands.command()
def pause(target: Target, name: Name, schema: Schema = None, shard: OnShard = None) -> None:
    """Make no more jobs until it is resumed."""
    with opened(target, schema, shard) as app, _recorded(app, "Pause", name):
        app.schedules.pause(_existing(app, name).name)
    say(f"Paused schedule {name!r}.")


@commands.command()
def resume(target: Target, name: Name, schema: Schema = None, shard: OnShard = None) -> None:
    """Go on from the next tick."""
    with opened(target, schema, shard) as app, _recorded(app, "Resume", name):
        app.schedules.resume(_existing(app, name).name)
    say(f"Resumed schedule {name!r}.")


@commands.command()
def trigger(
    target: Target,
    name: Name,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Enqueue the schedule's job now."""
    with opened(target, schema, shard) as app, _recorded(app, "Run", name) as record:
        result = app.schedules.trigger(_existing(app, name).name)
        record.outcome = f"It made job {result.job_id}."
    if as_json:
        print_json(result)
    else:
        say(f"Enqueued job {result.job_id}.")


@commands.command()
def remove(target: Target, name: Name, schema: Schema = None, shard: OnShard = None) -> None:
    """Delete a schedule. The jobs that it made stay."""
    with opened(target, schema, shard) as app, _recorded(app, "Remove", name):
        app.schedules.remove(_existing(app, name).name)
    say(f"Removed schedule {name!r}.")


def _recorded(app: Client, verb: str, name: str) -> AbstractContextManager[Record]:
    return recorded(app, f"schedule {name}", f"{verb} schedule {name!r}")


def _listed(app: Client, after: str | None, limit: int) -> list[ScheduleInfo]:
    def page(last: ScheduleInfo | None, left: int) -> list[ScheduleInfo]:
        return app.schedules.list(after=last.name if last else after, limit=left)

    return collect(page, limit)


def _existing(app: Client, name: str) -> ScheduleInfo:
    if schedule := app.schedules.get(name):
        return schedule
    known = (each.name for each in _listed(app, None, _NAMES_SEARCHED))
    raise NotFound(f"There is no schedule {name!r}: {nearest(name, known)}")


def _when(schedule: ScheduleInfo) -> str:
    if isinstance(schedule.when, str):
        return f"{schedule.when} ({schedule.timezone})"
    return schedule.explanation


def _next(schedule: ScheduleInfo) -> object:
    return "paused" if schedule.paused else schedule.next_tick


def _print(schedule: ScheduleInfo, as_json: bool) -> None:
    if as_json:
        print_json(schedule)
        return
    print_fields(
        {
            "schedule": schedule.name,
            "when": _when(schedule),
            "that is": schedule.explanation if isinstance(schedule.when, str) else None,
            "job": schedule.job,
            "queue": schedule.queue,
            "arguments": inline_json(schedule.arguments),
            "catch up": schedule.catch_up,
            "overlap": "yes" if schedule.overlap else "no",
            "declared": "in code" if schedule.in_code else "at run time",
            "next": _next(schedule),
            "last job": schedule.last_job_id,
        }
    )
    if schedule.skipped:
        heading("Skipped ticks")
        print_table(("tick", "reason"), [(each.at, each.reason) for each in schedule.skipped])
