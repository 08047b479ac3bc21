"""`backwave observers`."""

from typing import Annotated

import typer

from backwave.cli.actions import recorded
from backwave.cli.options import AsJson, OnShard, Schema, Target
from backwave.cli.targets import opened
from backwave.cli.terminal import print_json, print_table, say
from backwave.monitor import ObserverInfo

commands = typer.Typer(name="observers", help="Show observers' backlogs, and remove retired ones.")


@commands.command("list")
def list_observers(
    target: Target, schema: Schema = None, shard: OnShard = None, as_json: AsJson = False
) -> None:
    """List the stored subscriptions."""
    with opened(target, schema, shard) as app:
        (print_json if as_json else print_observers)(app.monitor.observers())


@commands.command()
def remove(
    target: Target,
    name: Annotated[str, typer.Argument(metavar="NAME")],
    schema: Schema = None,
    shard: OnShard = None,
) -> None:
    """Drop a retired observer's subscription and backlog."""
    with (
        opened(target, schema, shard) as app,
        recorded(app, f"observer {name}", f"Remove observer {name!r}"),
    ):
        app.admin.remove_observer(name)
    say(f"Removed observer {name!r}.")


def print_observers(observers: list[ObserverInfo]) -> None:
    print_table(
        ("observer", "states", "backlog", "most tries"),
        [(each.name, each.states, each.backlog, each.most_tries) for each in observers],
        "There are no observers.",
    )
