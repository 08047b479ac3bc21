"""The `backwave` command."""

import functools
import sys
from collections.abc import Sequence
from importlib.metadata import version
from typing import Annotated, Any

import typer

from backwave.cli import (
    actions,
    budgets,
    dashboard,
    doctor,
    enqueue,
    jobs,
    migrate,
    observers,
    queues,
    schedules,
    signal,
    status,
    worker,
    workflows,
)
from backwave.cli.targets import is_database
from backwave.cli.terminal import escape_what_cannot_be_encoded, warn
from backwave.core.errors import BackwaveError

__all__ = ["main"]

commands = typer.Typer(name="backwave", rich_markup_mode=None)
for _command in (
    worker.worker,
    migrate.migrate,
    enqueue.enqueue,
    status.status,
    doctor.doctor,
    actions.actions,
    dashboard.dashboard,
):
    commands.command()(_command)
# Unknown options are let through, since a negative number looks like one.
commands.command(context_settings={"ignore_unknown_options": True})(signal.signal)
for _group in (jobs, queues, budgets, schedules, workflows, observers):
    commands.add_typer(_group.commands)


def _show_version(asked: bool) -> None:
    if asked:
        print("backwave", version("backwave"))
        raise typer.Exit


@commands.callback()
def _options(
    show_version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Run and operate durable background jobs.

    APP is module:attribute, found from the current folder. TARGET is an APP or a database URL.
    """


def main(
    argv: Sequence[str] | None = None, *, app: str | None = None, name: str = "backwave"
) -> int:
    """Run one command and return its exit status: 0 done, 1 failed, 2 wrong usage.

    With `app`, a `module:attribute`, no command takes an APP or a TARGET. `name` is the program's
    name in the help.
    """
    arguments = list(sys.argv[1:] if argv is None else argv)
    escape_what_cannot_be_encoded()
    command = typer.main.get_command(commands)
    if app is not None:
        _fill_in(command, app)
    try:
        return command.main(arguments, name, standalone_mode=False) or 0
    except BackwaveError as error:
        warn(_without_passwords(str(error), arguments))
        return 1
    except typer.TyperException as error:
        _explain_usage(error, arguments)
        return 2


def _fill_in(command: Any, app: str) -> None:
    if hasattr(command, "commands"):
        for each in command.commands.values():
            _fill_in(each, app)
    else:
        target = command.params.pop(0)
        command.callback = functools.partial(command.callback, **{target.name: app})


def _explain_usage(error: Any, arguments: list[str]) -> None:
    context = getattr(error, "ctx", None)
    if context and error.format_message() == "Missing command.":
        print(context.get_help(), file=sys.stderr)
        return
    warn(message := _without_passwords(error.format_message(), arguments))
    if message.startswith("No such command 'why'"):
        warn("The command 'jobs show' says why a job is not running.")
    elif context and message.startswith("Missing argument"):
        warn(context.get_usage())  # The missing one may be an earlier one, such as the TARGET.
    if context:
        warn(f"Try '{context.command_path} --help'.")


def _without_passwords(message: str, arguments: list[str]) -> str:
    """A URL in the wrong place on the line is quoted back by whatever refuses it."""
    for argument in arguments:
        if is_database(argument) and ("@" in argument or "password" in argument):
            for quoted in (repr(argument)[1:-1], argument):
                message = message.replace(quoted, "<database URL>")
    return message
