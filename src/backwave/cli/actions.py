"""`backwave actions`, and the recording of what the other commands change."""

import getpass
import os
import socket
from contextlib import AbstractContextManager
from typing import Annotated

import typer

from backwave.admin.recording import Operator, Record
from backwave.cli.options import AsJson, Before, Limit, OnShard, Schema, Target
from backwave.cli.reports import collect
from backwave.cli.targets import opened
from backwave.cli.terminal import print_json, print_table, warn
from backwave.client import Client, app_context_of
from backwave.monitor import ActionInfo


def actions(
    target: Target,
    subject: Annotated[
        str | None, typer.Option(metavar="TEXT", help='As in "job 7" or "queue emails".')
    ] = None,
    limit: Limit = 50,
    before: Before = None,
    schema: Schema = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """List who changed what from the dashboard or the command line, newest first."""
    with opened(target, schema, shard) as app:
        found: list[ActionInfo] = collect(
            lambda last, left: app.monitor.actions(subject, left, last.id if last else before),
            limit,
        )
    if as_json:
        print_json(found)
        return
    print_table(
        ("id", "at", "operator", "from", "action", "outcome"),
        [(x.id, x.at, x.operator, x.source, x.description, _outcome(x)) for x in found],
        "No action is recorded.",
    )
    if len(found) == limit:
        warn(f"There may be more: add --before {found[-1].id}.")


def recorded(app: Client, subject: str, description: str) -> AbstractContextManager[Record]:
    operator = Operator(os.environ.get("BACKWAVE_OPERATOR") or _login(), "command line")
    return Record(app_context_of(app), operator, subject, description).acting()


def _outcome(action: ActionInfo) -> str:
    progress = " at {:,} of {:,}".format(*action.progress) if action.progress else ""
    return action.outcome or f"Unfinished{progress}."


def _login() -> str:
    try:
        user = os.environ.get("SUDO_USER") or getpass.getuser()
    except (OSError, KeyError):  # As in a container that runs under a bare uid.
        user = "unknown"
    return f"{user}@{socket.gethostname()}"
