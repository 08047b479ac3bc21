"""`old` runs a snippet on the released wheel, and `new` on today's code, over one database.

Each has the names of `subject.names`. Neither migrates unless it is told to.
"""

from contextlib import contextmanager
from functools import partial

import pytest

from backwave import postgres
from support.postgres import scratch_database
from support.snippets import Released, Today
from tests.upgrade import catalogue


@pytest.fixture(scope="session")
def released():
    with Released() as process:
        yield process


@pytest.fixture(scope="session")
def upgraded_template(released, pg_server):
    with scratch_database(pg_server) as dsn:
        released("import backwave.postgres; backwave.postgres.migrate(dsn)", dsn=dsn)
        postgres.migrate(dsn)
        yield dsn


@pytest.fixture
def pg_dsn(pg_server, request):
    """For a test that starts `upgraded`, a copy is cheaper than both migrations."""
    is_upgraded = "upgraded" in request.fixturenames
    template = request.getfixturevalue("upgraded_template") if is_upgraded else None
    with scratch_database(pg_server, template) as dsn:
        yield dsn


@contextmanager
def on_database(run, url):
    run("from tests.upgrade import subject; globals().update(subject.names(url))", url=url)
    yield run
    run("exits.close()")


@pytest.fixture
def old(released, database_url):
    """The release has installed its schema."""
    with on_database(released, database_url):
        released("cli('migrate', url)")
        yield released


@pytest.fixture
def new(database_url):
    with on_database(Today(), database_url) as today:
        yield today


@pytest.fixture
def upgraded(old, new):
    new("cli('migrate', url)")


@pytest.fixture
def on_postgres(database_url):
    return not database_url.startswith("sqlite")


@pytest.fixture
def query(database_url):
    return partial(catalogue.query, database_url)
