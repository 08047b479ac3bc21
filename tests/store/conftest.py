import sqlite3
from contextlib import ExitStack, closing

import psycopg
import pytest

from backwave import PostgresStore, SQLiteStore
from support.postgres import scratch_database
from tests.store.rig import Rig

KEPT = {"schema_version", "migration_steps"}
TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'backwave'"


@pytest.fixture(scope="session")
def migrated_dsn(pg_server, pg_template):
    with scratch_database(pg_server, pg_template) as dsn:
        yield dsn


@pytest.fixture
def emptied_dsn(migrated_dsn):
    """Emptying one database for each test is several times quicker than migrating a new one."""
    with psycopg.connect(migrated_dsn) as connection:
        tables = {name for (name,) in connection.execute(TABLES)} - KEPT
        connection.execute(";".join(f"DELETE FROM backwave.{table}" for table in tables))
    return migrated_dsn


@pytest.fixture
def rigs(request, tmp_path):
    """Builds rigs from a kind of store and its options. Those of one kind share a database."""
    with ExitStack() as stack:

        def build(kind, **options):
            if kind == "postgres":
                place, connect = request.getfixturevalue("emptied_dsn"), psycopg.connect
                store = PostgresStore(place, **options)
            else:
                place, connect = tmp_path / "jobs.db", sqlite3.connect
                store = SQLiteStore(place, **{"synchronous": "OFF", **options})
            return Rig(
                stack.enter_context(store), lambda: stack.enter_context(closing(connect(place)))
            )

        yield build


@pytest.fixture(params=["postgres", "sqlite"])
def make_rig(request, rigs):
    return lambda **options: rigs(request.param, **options)


@pytest.fixture
def rig(make_rig):
    """An empty store, once of each kind."""
    return make_rig()
