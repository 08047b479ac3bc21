"""`backwave status`."""

from backwave import JobState
from backwave.cli.budgets import print_budgets
from backwave.cli.observers import print_observers
from backwave.cli.options import AsJson, Schema, Target
from backwave.cli.queues import print_queues
from backwave.cli.targets import opened
from backwave.cli.terminal import heading, print_json, print_table, say


def status(target: Target, schema: Schema = None, as_json: AsJson = False) -> None:
    """Show the queues, the budgets, the live workers and the observers."""
    with opened(target, schema) as app:
        queues, workers = app.monitor.queues(), app.monitor.workers()
        budgets, observers = app.monitor.budgets(), app.monitor.observers()
    if as_json:
        counts = {state: sum(queue.counts[state] for queue in queues) for state in JobState}
        print_json(
            {
                "counts": counts,
                "queues": queues,
                "workers": workers,
                "observers": observers,
                "budgets": budgets,
            }
        )
        return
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
