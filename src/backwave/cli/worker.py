"""`backwave worker`."""

import logging
import os
import sys
from typing import Annotated

import typer
from backwave.cli.targets import load_app

from backwave.core.errors import HandlerStuck
from backwave.worker.process import run_worker
from backwave.worker.runtime import Worker

logger = logging.getLogger("backwave")


def worker(
    app: Annotated[str, typer.Argument(metavar="APP", help="module:attribute")],
    group: Annotated[list[str] | None, typer.Option(help="Run only this group.")] = None,
    queues: Annotated[str | None, typer.Option(help="Serve these queues equally: a,b")] = None,
    concurrency: Annotated[int | None, typer.Option(min=1, help="Slots in each group.")] = None,
    burst: Annotated[bool, typer.Option("--burst", help="Exit when nothing is due.")] = False,
    lease: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    poll_interval: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
    grace: Annotated[float | None, typer.Option(metavar="SECONDS")] = None,
) -> None:
    """Run jobs until SIGINT or SIGTERM."""
    loaded = load_app(app)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    given = dict(concurrency=concurrency, lease=lease, poll_interval=poll_interval, grace=grace)  # noqa: C408
    plan = loaded._plan(
        group or (),
        () if queues is None else [queue.strip() for queue in queues.split(",")],
        **{name: value for name, value in given.items() if value is not None},
    )
    try:
        ended_cleanly = run_worker(Worker(plan, burst=burst, stop_when_stuck=True))
    except HandlerStuck:
        _exit_now(1)
    loaded.close()
    if not ended_cleanly:
        _exit_now(0)


def _exit_now(status: int) -> None:
    """An orderly exit would wait for threads that a handler left running."""
    logging.shutdown()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
