"""The arguments and options that several commands share."""

from typing import Annotated

import typer

from backwave.core.states import JobState

AppName = Annotated[str, typer.Argument(metavar="APP", help="module:attribute")]
Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="module:attribute, or a database URL.")
]
Schema = Annotated[
    str | None, typer.Option(metavar="NAME", help="The PostgreSQL schema, if TARGET is a URL.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, metavar="N", help="How many to list.")]
Before = Annotated[int | None, typer.Option(metavar="ID", help="Start below this id.")]
Arguments = Annotated[
    str, typer.Argument(metavar="JSON", help="The arguments: an object, or an array in order.")
]

ByState = Annotated[JobState | None, typer.Option(help="Only jobs in this state.")]
ByQueue = Annotated[str | None, typer.Option(help="Only jobs of this queue.")]
ByName = Annotated[str | None, typer.Option(help="Only jobs with this wire name.")]
ByTag = Annotated[str | None, typer.Option(help="Only jobs with this tag.")]
ByError = Annotated[str | None, typer.Option(help="Only dead letters with exactly this error.")]
