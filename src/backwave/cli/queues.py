"""`backwave queues`."""

from typing import Annotated

import typer

from backwave import JobState, NotFound
from backwave.admin.api import change_queue
from backwave.cli.actions import recorded
from backwave.cli.options import AsJson, New, OnShard, Per, Schema, Target, count_or_none
from backwave.cli.reports import report_overrides
from backwave.cli.targets import opened
from backwave.cli.terminal import print_json, print_table, say, warn
from backwave.client import Client, app_context_of
from backwave.core.checks import nearest
from backwave.core.instants import positive_span
from backwave.core.phrases import declared, period
from backwave.limits import changes
from backwave.monitor import QueueInfo
from backwave.store.rows import QueueChanges

commands = typer.Typer(name="queues", help="Pause, resume and limit queues, for every worker.")

Queue = Annotated[str, typer.Argument(metavar="QUEUE")]

_COUNTED = (
    JobState.AWAITING_PARENTS,
    JobState.LEASED,
    JobState.SUCCEEDED,
    JobState.DEAD_LETTERED,
    JobState.CANCELLED,
)


@commands.command("list")
def list_queues(
    target: Target, schema: Schema = None, shard: OnShard = None, as_json: AsJson = False
) -> None:
    """List the queues, with their depths and settings."""
    with opened(target, schema, shard) as app:
        (print_json if as_json else print_queues)(app.monitor.queues())


@commands.command()
def pause(
    target: Target, queue: Queue, new: New = False, schema: Schema = None, shard: OnShard = None
) -> None:
    """Start none of a queue's jobs. Running ones finish."""
    with opened(target, schema, shard) as app:
        _check_known(app, queue, new)
        with recorded(app, f"queue {queue}", f"Pause queue {queue!r}"):
            app.admin.pause(queue)
    say(f"Paused queue {queue!r}.")


@commands.command()
def resume(
    target: Target, queue: Queue, new: New = False, schema: Schema = None, shard: OnShard = None
) -> None:
    """Undo a pause."""
    with opened(target, schema, shard) as app:
        _check_known(app, queue, new)
        with recorded(app, f"queue {queue}", f"Resume queue {queue!r}"):
            app.admin.resume(queue)
    say(f"Resumed queue {queue!r}.")


@commands.command()
def limit(
    target: Target,
    queue: Queue,
    jobs: Annotated[str | None, typer.Argument(metavar="N|none", help="Jobs at once.")] = None,
    key: Annotated[
        str | None, typer.Option(metavar="N|none", help="Jobs at once for each limit_key.")
    ] = None,
    rate: Annotated[
        str | None, typer.Option(metavar="N|none", help="Starts in each --per.")
    ] = None,
    key_rate: Annotated[
        str | None, typer.Option(metavar="N|none", help="Starts in each --per for each limit_key.")
    ] = None,
    per: Per = None,
    new: New = False,
    schema: Schema = None,
    shard: OnShard = None,
) -> None:
    """Set a queue's limits, or lift them with `none`. Those not named stay as they are."""
    given = {"N": jobs, "--key": key, "--rate": rate, "--key-rate": key_rate}
    counts = {what: count_or_none(text, what) for what, text in given.items() if text is not None}
    if not counts or (per is not None and rate is None and key_rate is None):
        raise typer.BadParameter(
            "give a number of jobs, --key N, or --rate N or --key-rate N [--per SECONDS]."
        )
    per = 1 if per is None else per
    positive_span(per, "--per")  # Before anything is changed.
    with opened(target, schema, shard) as app:
        _check_known(app, queue, new)
        settings: QueueChanges = {}
        if jobs is not None:
            settings |= changes.limit(counts["N"])
        if key is not None:
            settings |= changes.key_limit(counts["--key"])
        if rate is not None:
            settings |= changes.rate(counts["--rate"], per)
        if key_rate is not None:
            settings |= changes.key_rate(counts["--key-rate"], per)
        _change(app, queue, settings)
        _say_settings(app, queue)


@commands.command()
def fair(
    target: Target,
    queue: Queue,
    off: Annotated[bool, typer.Option("--off", help="Go back to oldest first.")] = False,
    new: New = False,
    schema: Schema = None,
    shard: OnShard = None,
) -> None:
    """Serve a queue's limit keys in turn."""
    with opened(target, schema, shard) as app:
        _check_known(app, queue, new)
        _change(app, queue, changes.fair(not off))
        _say_settings(app, queue)


def print_queues(queues: list[QueueInfo]) -> None:
    print_table(
        (
            "queue",
            "pending",
            "due",
            "oldest",
            "awaiting",
            "leased",
            "succeeded",
            "dead",
            "cancelled",
            "workers",
            "settings",
            "overrides",
        ),
        [
            (
                queue.name,
                queue.counts[JobState.PENDING],
                queue.due,
                queue.oldest_due_age,
                *(queue.counts[state] or None for state in _COUNTED),
                len(queue.workers),
                _settings(queue),
                declared(queue.overrides),
            )
            for queue in queues
        ],
        "There are no queues yet: one appears with its first job.",
    )


def _change(app: Client, queue: str, settings: QueueChanges) -> None:
    with recorded(app, f"queue {queue}", f"Set queue {queue!r}: {changes.described(settings)}"):
        change_queue(app_context_of(app), queue, settings)


def _say_settings(app: Client, queue: str) -> None:
    [changed] = [each for each in app.monitor.queues() if each.name == queue]
    say(f"Queue {queue!r}: {', '.join(_settings(changed)) or 'no limits'}.")
    report_overrides(changed.overrides)


def _settings(queue: QueueInfo) -> tuple[str, ...]:
    settings = (
        queue.paused and "paused",
        queue.limit and f"limit {queue.limit}",
        queue.key_limit and f"key limit {queue.key_limit}",
        queue.rate_per and f"rate {queue.rate} per {period(queue.rate_per)}",
        queue.key_rate_per and f"key rate {queue.key_rate} per {period(queue.key_rate_per)}",
        queue.fair and "fair",
    )
    return tuple(each for each in settings if isinstance(each, str))


def _check_known(app: Client, queue: str, new: bool) -> None:
    """A queue may be set up before its first job, so only a likely typo is refused."""
    if new or queue in (known := app.monitor.known().queues):
        return
    if (advice := nearest(queue, known)).endswith("?"):
        raise NotFound(f"There is no queue {queue!r}: {advice} If not, add --new.")
    warn(f"Queue {queue!r} has no jobs or workers yet.")
