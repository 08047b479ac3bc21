"""`backwave enqueue`."""

import logging
from contextlib import closing
from datetime import datetime
from typing import Annotated, Any, Unpack

import msgspec
import typer

from backwave import App, Call, NotFound
from backwave.cli.options import AppName, Arguments, AsJson, OnShard
from backwave.cli.targets import load_app, one_store
from backwave.cli.terminal import print_json, say
from backwave.core.checks import nearest
from backwave.core.named_calls import BY_POSITION
from backwave.jobs.job import spec_of
from backwave.jobs.options import Using
from backwave.jobs.registry import jobs_in


def enqueue(
    target: AppName,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The job's wire name.")],
    arguments: Arguments = "{}",
    queue: Annotated[
        str | None, typer.Option(help="Use this queue instead of the job's own.")
    ] = None,
    delay: Annotated[float | None, typer.Option(metavar="SECONDS", help="Run it later.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    after: Annotated[list[int] | None, typer.Option(metavar="ID", help="A parent.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(metavar="KEY")] = None,
    unique_key: Annotated[str | None, typer.Option(metavar="KEY")] = None,
    limit_key: Annotated[str | None, typer.Option(metavar="KEY")] = None,
    priority: Annotated[int | None, typer.Option(metavar="N", help="From -100 to 100.")] = None,
    cost: Annotated[
        list[str] | None, typer.Option(metavar="BUDGET=N", help="May be repeated.")
    ] = None,
    expires_in: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Start no attempt after this.")
    ] = None,
    expires_at: Annotated[
        str | None, typer.Option(metavar="INSTANT", help="As in 2030-01-31T09:00:00Z.")
    ] = None,
    debounce_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="Replace the waiting job that has this key.")
    ] = None,
    max_delay: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="The longest that debouncing delays it.")
    ] = None,
    shard: OnShard = None,
    as_json: AsJson = False,
) -> None:
    """Enqueue one job."""
    with closing(load_app(target)) as app:
        call = prepare(
            app,
            name,
            arguments,
            queue=queue,
            delay=delay,
            tags=tag,
            after=after,
            idempotency_key=idempotency_key,
            unique_key=unique_key,
            limit_key=limit_key,
            priority=priority,
            cost=_cost(cost) if cost else None,
            expires_in=expires_in,
            expires_at=None if expires_at is None else _instant(expires_at),
            debounce_key=debounce_key,
            max_delay=max_delay,
        )
        # With no handler, the log's line about a rejection would repeat ours on stderr.
        (logger := logging.getLogger("backwave")).addHandler(quiet := logging.NullHandler())
        try:
            [result] = one_store(app, shard).enqueue_many([call])
        finally:
            logger.removeHandler(quiet)
    job_id = result.raise_for_status()
    if as_json:
        print_json(result)
    else:
        say(f"Enqueued job {job_id}." if result else f"Job {job_id} already holds that key.")


def prepare(app: App, name: str, arguments: str, **options: Unpack[Using]) -> Call:
    """Read the JSON as the handler's annotated types, as a worker will."""
    jobs = jobs_in(app)
    if (job := jobs.get(name)) is None:
        raise NotFound(f"The app has no job named {name!r}: {nearest(name, jobs)}")
    try:
        # Each value stays raw, so that a decimal keeps its digits.
        given: Any = msgspec.json.decode(arguments, type=dict[str, msgspec.Raw] | list[msgspec.Raw])
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise typer.BadParameter(
            f"write an object or an array, as in '{{\"order_id\": 7}}' ({error}).",
            param_hint="JSON",
        ) from None
    named = {BY_POSITION: given} if isinstance(given, list) else given
    args, kwargs = spec_of(job).codec.decode(msgspec.json.encode(named).decode())
    return job.using(**options).prepare(*args, **kwargs)


def _cost(parts: list[str]) -> dict[str, int]:
    cost = {}
    for part in parts:
        budget, _, amount = part.rpartition("=")
        if not (budget and amount.isdecimal() and len(amount) <= 20):
            raise typer.BadParameter("write BUDGET=N, as in tokens=1200.", param_hint="--cost")
        if budget in cost:
            raise typer.BadParameter(f"name budget {budget!r} only once.", param_hint="--cost")
        cost[budget] = int(amount)
    return cost


def _instant(text: str) -> datetime:
    try:
        at: datetime = msgspec.convert(text, Annotated[datetime, msgspec.Meta(tz=True)])
    except (msgspec.ValidationError, UnicodeError):
        raise typer.BadParameter(
            "write an instant with its zone, as in 2030-01-31T09:00:00Z.", param_hint="--expires-at"
        ) from None
    return at
