"""`manage.py backwave`."""

import sys
from argparse import REMAINDER, ArgumentParser
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from importlib.metadata import distribution
from typing import Any

from django.core.management import BaseCommand, CommandError

from backwave.app import App


class Command(BaseCommand):
    help = "Run and operate the project's background jobs."
    requires_system_checks = ()

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has acted on these two already.
        parser = ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        sys.exit(_run(parser.parse_known_args(argv[2:])[1]))

    def print_help(self, prog_name: str, subcommand: str) -> None:
        _run(["--help"])

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("arguments", nargs=REMAINDER)

    def handle(self, *args: Any, **options: Any) -> None:
        """Only `call_command` reaches this."""
        with (
            redirect_stdout(options.get("stdout") or sys.stdout),
            redirect_stderr(options.get("stderr") or sys.stderr),
        ):
            status = _run(options["arguments"])
        if status:
            raise CommandError(f"backwave ended with status {status}.", returncode=status)


def _run(arguments: Sequence[str]) -> int:
    app = None if any(map(_names_an_app, arguments)) else "backwave.contrib.django:app"
    # The command line is a layer above this one, so it is run as the installed command is.
    main = distribution("backwave").entry_points.select(group="console_scripts")["backwave"].load()
    status: int = main(arguments, app=app, name="manage.py backwave")
    return status


def _names_an_app(argument: str) -> bool:
    module, _, attribute = argument.partition(":")
    return isinstance(getattr(sys.modules.get(module), attribute, None), App)
