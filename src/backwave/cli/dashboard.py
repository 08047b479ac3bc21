"""`backwave dashboard`."""

import logging
import os
from contextlib import closing
from typing import Annotated

import typer

from backwave.cli.options import Schema, Target
from backwave.cli.targets import load_target


def dashboard(
    target: Target,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs credentials.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(min=0, max=65_535, metavar="N", help="0 takes any free port.")
    ] = 8750,
    credentials: Annotated[
        str | None,
        typer.Option(
            metavar="USER:PASSWORD",
            envvar="BACKWAVE_DASHBOARD_CREDENTIALS",
            help="Ask for this login. Prefer the variable, as other users can read a command line.",
        ),
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse every change.")] = False,
    schema: Schema = None,
) -> None:
    """Serve the web dashboard, and Prometheus metrics at /metrics."""
    from backwave.dashboard import Dashboard, standalone  # Only this command needs the extra.

    if credentials is None:  # Typer takes an empty variable for one that is not set.
        credentials = os.environ.get(standalone.CREDENTIALS)
    authorize = standalone.guard(host, credentials)
    with closing(load_target(target, schema)) as app, standalone.listen(host, port) as listener:
        if not (logger := logging.getLogger("backwave")).hasHandlers():
            logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
            logger.setLevel(logging.INFO)
        server = standalone.server(Dashboard(app, authorize=authorize, read_only=read_only))
        shown = f"[{host}]" if ":" in host else host or "localhost"
        url = f"http://{shown}:{listener.getsockname()[1]}/"
        print(f"The dashboard is at {url} until you press Ctrl-C.", flush=True)
        try:
            server.run([listener])
        except KeyboardInterrupt:
            pass
