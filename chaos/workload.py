"""The application under test. `CHAOS_DSN` names its database, and its folder holds the ledger."""

import os
import secrets
import threading
from contextlib import suppress
from pathlib import Path

import psycopg

from backwave import App, Retry, Strict, WorkerGroup, current_job
from chaos.ledger import CHILDREN, FOLLOWERS, STORIES, Book, Fact, Sight, Token, has_effect
from chaos.nemesis import BAIT, LEASE

_TIMING = {"lease": LEASE, "poll_interval": 0.25, "grace": 5}
_PERSISTENT = Retry(max_attempts=1_000, backoff=0.05)

DSN = os.environ["CHAOS_DSN"]
app = App(
    DSN,
    groups=[
        WorkerGroup("notes", Strict("default"), concurrency=100, **_TIMING),
        WorkerGroup("effects", Strict("effects"), concurrency=8, **_TIMING),
        WorkerGroup("followers", Strict(FOLLOWERS), concurrency=2, **_TIMING),
        WorkerGroup("stories", Strict(STORIES), concurrency=4, **_TIMING),
    ],
    children=1,
)
_runs = Book(Path("runs"))
_sights = Book(Path("sights"))
_facts = Book(Path("facts"))
_local = threading.local()


def call_for(token: Token):
    if has_effect(token) and token[1] % 25 < 5:
        return isolated_effect.prepare(*token)
    return (effect if has_effect(token) else plain if token[1] % 4 == 0 else note).prepare(*token)


def _connection() -> psycopg.Connection:
    if not hasattr(_local, "connection") or _local.connection.closed:
        _local.connection = psycopg.connect(DSN, autocommit=True)
    return _local.connection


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
    connection = _connection()
    with connection.transaction():
        connection.execute("INSERT INTO effects VALUES (%s, %s)", (batch, place))
        current_job().complete_in(connection)


@app.job("isolated-effect", queue="effects", retry=_PERSISTENT, isolate=True)
def isolated_effect(batch: int, place: int) -> None:
    with _connection().transaction():
        effect(batch, place)
        with suppress(FileNotFoundError):  # Unless this is the one that takes the nemesis's bait.
            Path(BAIT).rename(f"{BAIT}-{os.getpid()}")
            threading.Event().wait()


def _is_stored(batch: int) -> bool:
    found = _connection().execute("SELECT FROM batches WHERE number = %s", [batch])
    return found.fetchone() is not None


@app.job("refresh", queue=FOLLOWERS, retry=_PERSISTENT)
def refresh(batch: int) -> None:
    _sights.write(batch, Sight.ROW if _is_stored(batch) else Sight.NO_ROW)


@app.job("index", queue=FOLLOWERS, retry=_PERSISTENT)
def index(batch: int, is_last: bool) -> None:
    if not is_last:
        _sights.write(batch, Sight.FIRST_ARGUMENTS)
    else:
        _sights.write(batch, Sight.LAST_ARGUMENTS if _is_stored(batch) else Sight.UNCOMMITTED)


def _draw() -> int:
    return secrets.randbits(62)


def _write_step(connection: psycopg.Connection, batch: int) -> None:
    connection.execute("INSERT INTO steps VALUES (%s)", [batch])


@app.job("story", queue=STORIES, retry=_PERSISTENT, isolate=True)
def story(batch: int) -> None:
    """No wait for a signal or a child has a deadline, so a lost wake-up stops it for good."""
    job, connection = current_job(), _connection()
    _facts.write(batch, Fact.DRAWN, job.checkpoint("draw", _draw))
    with connection.transaction():
        job.checkpoint_in(connection, "write", _write_step, connection, batch)
    value = job.receive("go", int)
    for child_id in job.gather("children", [child.prepare(batch)] * CHILDREN):
        _facts.write(batch, Fact.GATHERED, child_id)
    job.sleep("pause", 0.1)
    _facts.write(batch, Fact.RECEIVED, value)


@app.job("child", queue=STORIES, retry=_PERSISTENT)
async def child(batch: int) -> int:
    _facts.write(batch, Fact.CHILD, current_job().id)
    return current_job().id


@app.job("approve", queue=STORIES, retry=_PERSISTENT)
def approve(batch: int, story_id: int) -> None:
    """It starts with the story, so the signal races the wait."""
    connection = _connection()
    with connection.transaction():
        app.signal(story_id, "go", batch, tx=connection if batch % 2 else None)
