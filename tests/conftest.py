import gc
import importlib
import shutil
import signal
import sys

import pytest

from backwave import App, postgres
from backwave.jobs import telemetry
from backwave.platforms import HANG_UP_SIGNALS
from support.apps import open_store
from support.memory_folder import use_memory_folder
from support.postgres import NO_DURABILITY, scratch_database, server
from support.processes import Processes

READY_APPS = {
    *("app", "pg_app", "far_app", "make_app", "sleepy", "scene", "pg_scene"),
    *("shop", "make_store", "meter", "pinned"),
}
"""Fixtures whose store would migrate on first use. A copy of a migrated database is cheaper."""

OTEL_SDK = telemetry._SDK
MEMORY_FOLDER = pytest.StashKey()

collect_ignore = [] if sys.platform == "win32" else ["windows"]  # For `make test-windows`.


def pytest_configure(config):
    # Under nohup or in the background these are ignored, which every child would inherit.
    for number in (*HANG_UP_SIGNALS, signal.SIGINT):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    config.addinivalue_line("markers", "unmigrated: starts on an empty database, even with `app`")
    config.stash[MEMORY_FOLDER] = use_memory_folder()
    # Collecting some tests imports the SDK, which would turn tracing on for all the others.
    telemetry._SDK = "only for tests that use `tracing`"


def pytest_collection_finish():
    """A full collection stops every thread, and need not go through all that was imported."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session):
    result = yield
    if (folder := session.config.stash[MEMORY_FOLDER]) and not session.testsfailed:
        shutil.rmtree(folder, ignore_errors=True)
    return result


@pytest.fixture
def tracing(monkeypatch):
    """As in an application that has imported OpenTelemetry's SDK."""
    importlib.import_module(OTEL_SDK)
    monkeypatch.setattr(telemetry, "_SDK", OTEL_SDK)


@pytest.fixture(scope="session")
def pg_server():
    """A superuser's URL. Each test process has a server of its own."""
    # Autovacuum would change plans and remove dead rows under the tests that count them.
    with server({**NO_DURABILITY, "autovacuum_naptime": "1d"}) as dsn:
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
