"""`backwave status`."""

from contextlib import closing
from typing import Any

import typer

from backwave import BackwaveError, JobState
from backwave.cli.budgets import print_budgets
from backwave.cli.observers import print_observers
from backwave.cli.options import AsJson, OnlyShard, Schema, Target
from backwave.cli.queues import print_queues
from backwave.cli.targets import every_store, load_target
from backwave.cli.terminal import heading, print_json, print_table, say
from backwave.client import Client
from backwave.monitor.surveys import survey

_PATIENCE = 6
"""Seconds, which is enough for a connection that times out to say so."""


def status(
    target: Target, schema: Schema = None, shard: OnlyShard = None, as_json: AsJson = False
) -> None:
    """Show the queues, the budgets, the live workers and the observers."""
    with closing(load_target(target, schema)) as app:
        stores = every_store(app, shard)
        if not app.shards:
            (print_json if as_json else _print)(_read(app))
            return
        found = survey(stores, _read, patience=_PATIENCE)
    up = [each for each in found.values() if not isinstance(each, BackwaveError)]
    if as_json:
        shards = {
            name: {"error": str(each)} if isinstance(each, BackwaveError) else each
            for name, each in found.items()
        }
        counts = {state: sum(each["counts"][state] for each in up) for state in JobState}
        print_json({"counts": counts, "shards": shards})
    else:
        for name, each in found.items():
            say((f"Shard {name!r}", "bold underline"))
            if isinstance(each, BackwaveError):
                say(("PROBLEM  ", "bold red"), str(each))
            else:
                _print(each)
            say()
        say(f"{len(up)} of {len(found)} shards answered.")
    if len(up) < len(found):
        raise typer.Exit(1)


def _read(client: Client) -> dict[str, Any]:
    monitor = client.monitor
    queues = monitor.queues()
    return {
        "counts": {state: sum(queue.counts[state] for queue in queues) for state in JobState},
        "queues": queues,
        "workers": monitor.workers(),
        "observers": monitor.observers(),
        "budgets": monitor.budgets(),
    }


def _print(found: dict[str, Any]) -> None:
    queues, workers = found["queues"], found["workers"]
    budgets, observers = found["budgets"], found["observers"]
    say(("Queues", "bold"))
    print_queues(queues)
    if budgets:
        heading("Budgets")
        print_budgets(budgets)
    heading("Workers")
    print_table(
        ("worker", "queues", "running", "slots", "started"),
        [
            (each.id, each.queues + each.patterns, each.running, each.concurrency, each.started_at)
            for each in workers
        ],
        "No worker is live: start one with `backwave worker APP`.",
    )
    if observers:
        heading("Observers")
        print_observers(observers)
