import psycopg
import pytest

from backwave import SQLiteStore
from support.apps import open_store
from support.postgres import scratch_database
from tests.scale.meters import PostgresMeter, SQLiteMeter


@pytest.fixture(params=["postgres", "sqlite"])
def metered(request, tmp_path):
    if request.param == "sqlite":
        with SQLiteStore(tmp_path / "jobs.db", synchronous="OFF") as store:
            yield store, SQLiteMeter(store)
        return
    server, template = map(request.getfixturevalue, ("pg_server", "pg_template"))
    with scratch_database(server, template) as dsn, open_store(dsn) as store:
        with psycopg.connect(dsn, autocommit=True) as connection:
            yield store, PostgresMeter(store, connection)
