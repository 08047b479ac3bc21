"""The arguments and options that several commands share."""

from typing import Annotated

import typer

from backwave.core.checks import MAX_COUNT
from backwave.core.states import JobState

AppName = Annotated[str, typer.Argument(metavar="APP", help="module:attribute")]
Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="module:attribute, or a database URL.")
]
Schema = Annotated[
    str | None, typer.Option(metavar="NAME", help="The PostgreSQL schema, if TARGET is a URL.")
]
OnShard = Annotated[
    str | None, typer.Option("--shard", metavar="NAME", help="Which shard, if the app has several.")
]
OnlyShard = Annotated[
    str | None, typer.Option("--shard", metavar="NAME", help="Only this shard, and not every one.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")]
Before = Annotated[int | None, typer.Option(metavar="ID", help="Start below this id.")]
Arguments = Annotated[
    str, typer.Argument(metavar="JSON", help="The arguments: an object, or an array in order.")
]
New = Annotated[bool, typer.Option("--new", help="Use this name, although it is not known yet.")]
Per = Annotated[float | None, typer.Option(metavar="SECONDS", help="[default: 1]")]

ByState = Annotated[JobState | None, typer.Option(help="Only jobs in this state.")]
ByQueue = Annotated[str | None, typer.Option(help="Only jobs of this queue.")]
ByName = Annotated[str | None, typer.Option(help="Only jobs with this wire name.")]
ByTag = Annotated[str | None, typer.Option(help="Only jobs with this tag.")]
ByError = Annotated[
    str | None, typer.Option(help="Only dead letters with this error, as `jobs errors` gives it.")
]


def count_or_none(text: str, what: str, most: int = MAX_COUNT) -> int | None:
    """Read an `N|none`."""
    if text.lower() == "none":
        return None
    if not (text.isdecimal() and len(text) <= 20 and 1 <= int(text) <= most):
        raise typer.BadParameter(f"give a number from 1 to {most:,}, or none.", param_hint=what)
    return int(text)
