"""`backwave enqueue`."""

import inspect
import logging
from contextlib import closing
from typing import Annotated, Any, Unpack

import msgspec
import typer

from backwave import App, Call, InvalidArguments, NotFound
from backwave.cli.options import AppName, Arguments, AsJson
from backwave.cli.targets import load_app
from backwave.cli.terminal import print_json, say
from backwave.core.checks import nearest
from backwave.jobs.job import spec_of
from backwave.jobs.options import Using
from backwave.jobs.registry import jobs_in


def enqueue(
    target: AppName,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The job's wire name.")],
    arguments: Arguments = "{}",
    queue: Annotated[str | None, typer.Option(help="In place of the job's own queue.")] = None,
    delay: Annotated[float | None, typer.Option(metavar="SECONDS", help="Run it later.")] = None,
    tag: Annotated[list[str] | None, typer.Option(help="May be repeated.")] = None,
    after: Annotated[list[int] | None, typer.Option(metavar="ID", help="A parent.")] = None,
    idempotency_key: Annotated[str | None, typer.Option(metavar="KEY")] = None,
    unique_key: Annotated[str | None, typer.Option(metavar="KEY")] = None,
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
        )
        # With no handler, the log's line about a rejection would repeat ours on stderr.
        (logger := logging.getLogger("backwave")).addHandler(quiet := logging.NullHandler())
        try:
            [result] = app.enqueue_many([call])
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
    if isinstance(given, list):
        try:
            given = inspect.signature(spec_of(job).function).bind(*given).arguments
        except TypeError as error:
            raise InvalidArguments(f"The arguments do not fit job {name!r}: {error}.") from None
    args, kwargs = spec_of(job).codec.decode(msgspec.json.encode(given).decode())
    return job.using(**options).prepare(*args, **kwargs)
