"""`old` runs a snippet on the released wheel, and `new` on today's code, over one database.

Each has the names of `subject.names`. Neither migrates unless it is told to.
"""

from contextlib import contextmanager
from functools import partial

import pytest

from support.snippets import Released, Today
from tests.upgrade import catalogue


@pytest.fixture(scope="session")
def released():
    with Released() as process:
        yield process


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
