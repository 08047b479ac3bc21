"""The application under test. `CHAOS_DSN` names its database, and its folder holds the ledger."""

import os
import threading
from pathlib import Path

import psycopg

from backwave import App, Retry, Strict, WorkerGroup, current_job
from chaos.ledger import Book, Token, has_effect
from chaos.nemesis import LEASE

_TIMING = {"lease": LEASE, "poll_interval": 0.25, "grace": 5}
_PERSISTENT = Retry(max_attempts=1_000, backoff=0.05)

DSN = os.environ["CHAOS_DSN"]
app = App(
    DSN,
    groups=[
        WorkerGroup("notes", Strict("default"), concurrency=100, **_TIMING),
        WorkerGroup("effects", Strict("effects"), concurrency=8, **_TIMING),
    ],
)
_runs = Book(Path("runs"))
_local = threading.local()


def call_for(token: Token):
    return (effect if has_effect(token) else plain if token[1] % 4 == 0 else note).prepare(*token)


def _work(batch: int, place: int) -> None:
    if place == 7 and current_job().attempt == 1:
        raise RuntimeError("This job fails once.")
    _runs.write(batch, place)


@app.job("note", retry=_PERSISTENT)
async def note(batch: int, place: int) -> None:
    _work(batch, place)


@app.job("plain", retry=_PERSISTENT)
def plain(batch: int, place: int) -> None:
    _work(batch, place)


@app.job("effect", queue="effects", retry=_PERSISTENT)
def effect(batch: int, place: int) -> None:
    _work(batch, place)
    if not hasattr(_local, "connection") or _local.connection.closed:
        _local.connection = psycopg.connect(DSN, autocommit=True)
    connection = _local.connection
    with connection.transaction():
        connection.execute("INSERT INTO effects VALUES (%s, %s)", (batch, place))
        current_job().complete_in(connection)
