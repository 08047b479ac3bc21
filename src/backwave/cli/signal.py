"""`backwave signal`."""

from typing import Annotated

import msgspec
import typer

from backwave import OperationRefused, SignalResult, SignalStatus
from backwave.cli.actions import recorded
from backwave.cli.options import AsJson, OnShard, Schema, Target
from backwave.cli.targets import opened
from backwave.cli.terminal import print_json, say


def signal(
    target: Target,
    job_id: Annotated[int, typer.Argument(metavar="ID")],
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The name that the job passes to `receive`.")
    ],
    value: Annotated[str | None, typer.Argument(metavar="JSON", help="[default: null]")] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Change the value of a signal that the job has.")
    ] = False,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Send a job a signal."""
    if replace and value is None:
        raise typer.BadParameter("--replace needs the new value.", param_hint="JSON")
    try:
        given = None if value is None else msgspec.json.decode(value)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise typer.BadParameter(
            f"write a value, as in '{{\"ok\": true}}' or '\"yes\"' ({error}).", param_hint="JSON"
        ) from None
    what = (
        f"Replace signal {name!r} of job {job_id}"
        if replace
        else f"Send job {job_id} the signal {name!r}"
    )
    with opened(target, schema, shard) as app, recorded(app, f"job {job_id}", what) as record:
        if replace:
            app.admin.replace_signal(job_id, name, given)
            result = SignalResult(SignalStatus.OK)
        else:
            result = app.signal(job_id, name, given)
        if result.status is SignalStatus.FINISHED:
            raise OperationRefused(f"Job {job_id} has finished, so the signal was not stored.")
        if not result:
            record.outcome = "The job already had that signal, and keeps its value."
    if as_json:
        print_json(result)
    elif replace:
        say(f"Replaced the signal {name!r} of job {job_id}. If the job failed on it, retry it.")
    elif result:
        say(f"Sent job {job_id} the signal {name!r}.")
    else:
        say(f"Job {job_id} already has the signal {name!r}: use --replace to change it.")
