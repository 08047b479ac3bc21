"""`backwave doctor`. It changes nothing."""

import shlex
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Annotated

import typer

from backwave import BackwaveError, StoreUnavailable
from backwave.app import app_context_of
from backwave.cli.doctor import work
from backwave.cli.options import AsJson, OnlyShard, Schema, Target
from backwave.cli.targets import every_store, load_target
from backwave.cli.terminal import print_json, say
from backwave.client import Client
from backwave.core.phrases import counted
from backwave.monitor.surveys import survey
from backwave.store.base import engine_of
from backwave.store.findings import Finding


def doctor(
    target: Target,
    old_after: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="When a transaction counts as old.")
    ] = 60,
    schema: Schema = None,
    shard: OnlyShard = None,
    as_json: AsJson = False,
) -> None:
    """Look for what keeps jobs from running, and say how to fix it."""
    with closing(load_target(target, schema)) as app:
        stores = every_store(app, shard)
        if app.shards:
            found = list(_examine_shards(stores, old_after))
        else:
            found = [(None, *each) for each in _examine(app, old_after)]
    problems = sum(not finding.ok for *_, finding in found)
    if as_json:
        checks: list[dict[str, object]] = [
            ({"shard": name} if name else {})
            | {"check": check, "ok": each.ok, "message": each.message, "fix": each.fix}
            for name, check, each in found
        ]
        print_json({"ok": not problems, "checks": checks})
    else:
        for name, check, finding in found:
            mark = ("ok       ", "green") if finding.ok else ("PROBLEM  ", "bold red")
            say(
                mark,
                (f"shard {name!r}, {check}: " if name else f"{check}: ", "bold"),
                finding.message,
            )
            if finding.fix:
                say(f"{'':9}Fix: {finding.fix}")
        say()
        say(f"{counted(problems, 'problem')} found." if problems else "No problems found.")
    if problems:
        raise typer.Exit(1)


def _examine_shards(
    stores: dict[str | None, Client], old_after: float
) -> Iterator[tuple[str | None, str, Finding]]:
    # Only a few at once, since each opens a listener of its own.
    answers = survey(stores, lambda each: list(_examine(each, old_after)), at_once=8)
    owners: dict[tuple[str, str], str | None] = {}
    for name, answer in answers.items():
        if isinstance(answer, BackwaveError):
            yield name, "connection", Finding.of(answer)
            continue
        for check, finding in answer:
            if finding.fix and name:
                target = f"TARGET --shard {shlex.quote(name)}"
                finding = Finding(finding.message, finding.fix.replace("TARGET", target))
            yield name, check, finding
        place = engine_of(stores[name].store).raw_backend.place
        if (
            place.location
            and (other := owners.setdefault((place.location, place.schema), name)) != name
        ):
            fix = "Give each shard a database or a schema of its own."
            yield name, "shards", Finding(f"It is the same store as shard {other!r}.", fix)


def _examine(app: Client, old_after: float) -> Iterator[tuple[str, Finding]]:
    backend = engine_of(app.store).raw_backend
    backend.check_exists()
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
