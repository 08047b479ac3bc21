import sqlite3
from contextlib import ExitStack, contextmanager

import psycopg
import pytest

from backwave import App, Strict, WorkerGroup
from backwave.testing import Harness
from support.apps import Clock, working


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def h(app, clock):
    """`app` on a virtual clock, and on its real store."""
    with Harness(app, start=clock.now, store=app.store, raise_errors=False) as harness:
        yield harness


@pytest.fixture
def make_app(make_store):
    """Builds apps that poll often, each with its own connections, as separate processes have."""

    def make(*, concurrency=20, poll_interval=0.05, store=None, **options):
        group = WorkerGroup(
            "default", Strict("default"), concurrency=concurrency, poll_interval=poll_interval
        )
        return App(store or make_store(), groups=[group], **options)

    return make


@pytest.fixture
def all_working():
    """A block in which each of some apps has a worker."""

    @contextmanager
    def work(apps):
        with ExitStack() as stack:
            for each in apps:
                stack.enter_context(working(each))
            yield

    return work


@pytest.fixture
def tx(database_url):
    """A connection of the application's own, which begins a transaction at its first write."""
    if database_url.startswith("sqlite"):
        connection = sqlite3.connect(database_url.removeprefix("sqlite:///"), timeout=60)
    else:
        connection = psycopg.connect(database_url)
    yield connection
    connection.close()
