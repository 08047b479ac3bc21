import pytest

from support.postgres import NO_DURABILITY, scratch_database, server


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
