import pytest

from backwave import App
from support.apps import open_store
from support.postgres import NO_DURABILITY, scratch_database, server
from support.processes import Processes


@pytest.fixture(scope="session")
def pg_server():
    """A superuser's URL. Each test process has a server of its own."""
    with server(NO_DURABILITY) as dsn:
        yield dsn


@pytest.fixture
def pg_dsn(pg_server):
    """The URL of an empty PostgreSQL database."""
    with scratch_database(pg_server) as dsn:
        yield dsn


@pytest.fixture(params=["postgres", "sqlite"])
def database_url(request, tmp_path):
    """The URL of an empty database, once for each store."""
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
