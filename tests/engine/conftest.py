import sqlite3

import psycopg
import pytest

from backwave import App, PostgresStore, Strict, WorkerGroup
from support.apps import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def make_app(make_store, clock):
    """Builds apps on one database and on `clock`. Other keywords are those of the only group."""

    def make(store=None, policy=None, *, clock=clock, retention=None, **group):
        settings = {"poll_interval": 0.05, **group}
        return App(
            store or make_store(),
            groups=[WorkerGroup("only", policy or Strict("default"), **settings)],
            clock=clock,
            **({"retention": retention} if retention else {}),
        )

    return make


@pytest.fixture
def app(make_app):
    """Its clock stands still, so no lease expires however slow the machine is."""
    return make_app()


@pytest.fixture
def memory_app():
    """For what is decided before any store is asked."""
    app = App("sqlite:///:memory:")
    yield app
    app.close()


@pytest.fixture
def pg_app(pg_dsn, clock):
    with PostgresStore(pg_dsn, auto_migrate=True) as store:
        yield App(store, clock=clock)


@pytest.fixture
def on_sqlite(database_url):
    return database_url.startswith("sqlite:")


@pytest.fixture
def prefix(on_sqlite):
    """What comes before the name of one of backwave's tables."""
    return "backwave_" if on_sqlite else "backwave."


@pytest.fixture
def connect(database_url, on_sqlite):
    """Opens connections of the application's own, and closes them afterwards."""
    opened = []

    def connect(autocommit=False):
        if on_sqlite:
            path, level = database_url.removeprefix("sqlite:///"), None if autocommit else ""
            opened.append(
                sqlite3.connect(path, timeout=60, isolation_level=level, check_same_thread=False)
            )
        else:
            opened.append(psycopg.connect(database_url, autocommit=autocommit))
        return opened[-1]

    yield connect
    for connection in opened:
        connection.close()


@pytest.fixture
def dump(connect, on_sqlite, prefix):
    """Reads the rows of each of backwave's tables."""
    connection = connect(autocommit=True)
    listing = (
        "SELECT substr(name, 10) FROM sqlite_master WHERE type = 'table' AND name GLOB 'backwave_*'"
        if on_sqlite
        else "SELECT tablename FROM pg_tables WHERE schemaname = 'backwave'"
    )
    return lambda: {
        table: connection.execute(f"SELECT * FROM {prefix}{table}").fetchall()
        for (table,) in connection.execute(listing).fetchall()
    }


@pytest.fixture
def heard(pg_dsn):
    """Gives the hints that were committed since it was last called."""
    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        connection.execute("LISTEN backwave_hints")

        def heard():
            # Notifications come in commit order, so nothing earlier can follow this one.
            connection.execute("NOTIFY backwave_hints, 'the end'")
            payloads = []
            while "the end" not in payloads:
                payloads += [each.payload for each in connection.notifies(stop_after=1)]
            return payloads[:-1]

        yield heard
