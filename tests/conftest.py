import signal
import sys

import pytest

from backwave import App, postgres
from backwave.platforms import HANG_UP_SIGNALS
from support.apps import open_store
from support.postgres import NO_DURABILITY, scratch_database, server
from support.processes import Processes

READY_APPS = {"app", "make_app", "pg_app", "scene", "pg_scene", "shop"}
"""Fixtures whose store would migrate on first use. A copy of a migrated database is cheaper."""

collect_ignore = [] if sys.platform == "win32" else ["windows"]  # For `make test-windows`.


def pytest_configure(config):
    # Under nohup or in the background these are ignored, which every child would inherit.
    for number in (*HANG_UP_SIGNALS, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    config.addinivalue_line("markers", "unmigrated: starts on an empty database, even with `app`")


@pytest.fixture(scope="session")
def pg_server():
    """A superuser's URL. Each test process has a server of its own."""
    with server(NO_DURABILITY) as dsn:
        yield dsn


@pytest.fixture(scope="session")
def pg_template(pg_server):
    with scratch_database(pg_server) as dsn:
        postgres.migrate(dsn)
        yield dsn


@pytest.fixture
def pg_dsn(pg_server, request):
    """The URL of a new PostgreSQL database: migrated for a test of `READY_APPS`, else empty."""
    is_ready = READY_APPS & {*request.fixturenames} and "unmigrated" not in request.keywords
    template = request.getfixturevalue("pg_template") if is_ready else None
    with scratch_database(pg_server, template) as dsn:
        yield dsn


@pytest.fixture(params=["postgres", "sqlite"])
def database_url(request, tmp_path):
    """The URL of a new database, once for each store."""
    if request.param == "postgres":
        return request.getfixturevalue("pg_dsn")
    return f"sqlite:///{tmp_path / 'jobs.db'}"


@pytest.fixture
def make_store(database_url):
    """Builds stores on `database_url` from their options, and closes them afterwards."""
    stores = []

    def make(**options):
        stores.append(open_store(database_url, **options))
        return stores[-1]

    yield make
    for store in stores:
        store.close()


@pytest.fixture
def app(make_store):
    """An app with no jobs yet, once for each store."""
    return App(make_store())


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
        for process in started.started:
            print(process.args, process.output[-4_000:], sep="\n")  # Shown if the test failed.
