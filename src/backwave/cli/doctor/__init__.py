"""`backwave doctor`. It changes nothing."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated

import typer

from backwave import App, BackwaveError, StoreUnavailable
from backwave.app import app_context_of
from backwave.cli.doctor import work
from backwave.cli.options import AsJson, Schema, Target
from backwave.cli.targets import opened
from backwave.cli.terminal import print_json, say
from backwave.core.phrases import counted
from backwave.store.base import engine_of
from backwave.store.findings import Finding


def doctor(
    target: Target,
    old_after: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="When a transaction counts as old.")
    ] = 60,
    schema: Schema = None,
    as_json: AsJson = False,
) -> None:
    """Look for what keeps jobs from running, and say how to mend it."""
    with opened(target, schema) as app:
        engine_of(app.store).raw_backend.check_exists()
        found = list(_examine(app, old_after))
    problems = sum(not finding.ok for _, finding in found)
    if as_json:
        checks = [
            {"check": check, "ok": each.ok, "message": each.message, "fix": each.fix}
            for check, each in found
        ]
        print_json({"ok": not problems, "checks": checks})
    else:
        for check, finding in found:
            mark = ("ok       ", "green") if finding.ok else ("PROBLEM  ", "bold red")
            say(mark, (f"{check}: ", "bold"), finding.message)
            if finding.fix:
                say(f"{'':9}Fix: {finding.fix}")
        say()
        say(f"{counted(problems, 'problem')} found." if problems else "No problems found.")
    if problems:
        raise typer.Exit(1)


def _examine(app: App, old_after: float) -> Iterator[tuple[str, Finding]]:
    backend = engine_of(app.store).raw_backend
    try:
        backend.open(auto_migrate=False)
    except BackwaveError as error:
        yield "connection" if isinstance(error, StoreUnavailable) else "schema", Finding.of(error)
        if isinstance(error, StoreUnavailable):
            return
        checks = backend.checks(app_context_of(app).now, old_after, has_schema=False)
    else:
        yield "schema", Finding("This release can work on it.")
        checks = backend.checks(app_context_of(app).now, old_after, has_schema=True)
        checks |= {"queues": partial(work.queues, app), "names": partial(work.names, app)}

    for name, check in checks.items():
        try:
            yield from ((name, finding) for finding in check())
        except BackwaveError as error:
            yield name, Finding.of(error)
