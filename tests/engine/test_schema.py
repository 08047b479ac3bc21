"""The migrator, the version guard, named schemas, rights, and what the SQL may not say."""

import ast
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import psycopg2
import pytest

import backwave
from backwave import (
    App,
    ConfigurationError,
    PostgresStore,
    SchemaError,
    UnsupportedTransaction,
    postgres,
    sqlite,
)
from support.apps import working
from support.postgres import url_with
from support.waiting import wait_until
from tests.engine.stories import echo_job, stored, succeeded

DOCS = Path(__file__).parents[2] / "docs"
DATABASE_CLOCK = re.compile(
    r"(?<![.\w])now\s*\(\s*\)|'now'|\b(clock|statement|transaction)_timestamp\b|\btimeofday\b"
    r"|\bcurrent_(timestamp|time|date)\b|\blocaltime(stamp)?\b|\b(unixepoch|julianday)\b",
    re.IGNORECASE,
)

MIGRATING = """
import multiprocessing, sys
from backwave import postgres, sqlite

def migrate(url):
    together.wait()
    path = url.removeprefix("sqlite:///")
    postgres.migrate(url) if path == url else sqlite.migrate(path)

forks = multiprocessing.get_context("fork")
together = forks.Barrier(10)
children = [forks.Process(target=migrate, args=sys.argv[1:]) for _ in range(10)]
for child in children:
    child.start()
for child in children:
    child.join()
print(*(child.exitcode for child in children))
"""

pytestmark = pytest.mark.unmigrated


@pytest.fixture
def dialect(on_sqlite):
    return sqlite if on_sqlite else postgres


@pytest.fixture
def role(pg_dsn):
    """The name and the URL of a role that may connect, and no more."""
    name = f"role_{uuid.uuid4().hex}"
    with psycopg.connect(pg_dsn, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {name} LOGIN PASSWORD 'hunter2'")
        yield name, url_with(pg_dsn, user=name, password="hunter2")
        owner.execute(f"DROP OWNED BY {name}")
        owner.execute(f"DROP ROLE {name}")


def test_only_a_caller_in_sql_reads_the_databases_clock():
    package, texts = Path(backwave.__file__).parent, []
    for path in package.rglob("*"):
        if "doctor" in path.with_suffix("").relative_to(package).parts:
            continue
        if path.suffix == ".sql":
            texts.append((path.name, path.read_text()))
        elif path.suffix == ".py":
            nodes = ast.walk(ast.parse(path.read_text()))
            texts += [(path.name, str(n.value)) for n in nodes if isinstance(n, ast.Constant)]
    assert sum("CREATE TABLE" in text for _, text in texts) >= 2
    assert DATABASE_CLOCK.search("at timestamptz DEFAULT NOW()")
    assert [name for name, text in texts if DATABASE_CLOCK.search(text)] == ["caller_stamp.sql"]


def test_ten_processes_migrate_an_empty_database_at_once(database_url, processes, dump, dialect):
    process = processes.python("-c", MIGRATING, database_url)
    assert (process.wait(), process.output.split()) == (0, ["0"] * 10)
    versions = [row[0] for row in dump()["schema_version"]]
    assert versions == list(range(1, dialect.SCHEMA_VERSION + 1))


def test_migrate_leaves_a_connection_open_and_changes_nothing_the_second_time(
    app, connect, dialect, dump
):
    connection = connect()
    with pytest.raises(SchemaError, match="not installed"):
        dialect.verify_schema(connection)
    dialect.migrate(connection)
    echo_job(app).enqueue()
    before = dump()
    dialect.migrate(connection)
    dialect.verify_schema(connection)
    assert connection.execute("SELECT 7").fetchone() == (7,)
    assert dump() == before


def test_without_a_schema_every_first_use_names_the_fix_and_then_the_fix_works(
    make_store, connect, dialect
):
    app, tx = App(make_store(auto_migrate=False)), connect()
    echo = echo_job(app)
    for use in (echo.enqueue, echo.using(tx=tx).enqueue, app.monitor.counts, app.run):
        with pytest.raises(SchemaError, match="not installed.*version 2.*migrate.*auto_migrate"):
            use()
    tx.rollback()
    dialect.migrate(tx)
    assert echo.enqueue()


def test_only_sqlite_migrates_unasked(database_url, on_sqlite):
    app = App(database_url)
    try:
        with ExitStack() if on_sqlite else pytest.raises(SchemaError):
            assert stored(app) == 0
    finally:
        app.close()


def test_a_newer_schema_is_refused_unless_it_still_serves_this_version(
    app, make_store, connect, prefix, dialect
):
    ours, tx = dialect.SCHEMA_VERSION, connect()
    running = echo_job(app)
    running.enqueue()
    tx.execute(f"INSERT INTO {prefix}schema_version VALUES ({ours + 1}, {ours})")
    tx.commit()
    assert echo_job(App(make_store())).enqueue()

    tx.execute(f"INSERT INTO {prefix}schema_version VALUES ({ours + 2}, {ours + 1})")
    tx.commit()
    echo = echo_job(App(make_store()))
    for use in (echo.enqueue, echo.using(tx=tx).enqueue, lambda: dialect.verify_schema(tx)):
        with pytest.raises(SchemaError, match=f"version {ours + 2}.*version {ours}: upgrade"):
            use()
    tx.rollback()
    assert running.enqueue()  # It verified once, at its first use.
    assert stored(app) == 3


def test_two_schemas_in_one_database_are_independent(pg_dsn):
    with ExitStack() as stack:
        names = ["select", "Mixed_" + "x" * 57]
        postgres.migrate(pg_dsn, schema=names[0])
        stores = [PostgresStore(pg_dsn, schema=n, auto_migrate=n != "select") for n in names]
        apps = [App(stack.enter_context(store)) for store in stores]
        jobs = [echo_job(app) for app in apps]
        tx = stack.enter_context(psycopg.connect(pg_dsn))
        for name, job in zip(names, jobs, strict=True):
            assert job.using(tx=tx, idempotency_key="k").enqueue(f"backwave.{name}")
        tx.commit()
        apps[0].admin.pause("default")
        for app in apps:
            app.run(burst=True)
        assert [job.ran for job in jobs] == [[], [f"backwave.{names[1]}"]]
        homes = "SELECT DISTINCT schemaname FROM pg_stat_user_tables"
        assert {name for (name,) in tx.execute(homes)} == set(names)
    with pytest.raises(SchemaError, match="--schema third"):
        postgres.verify_schema(pg_dsn, schema="third")


@pytest.mark.parametrize("name", ["", "a-b", 'a"; --', "1st", "é", "a\n", "x" * 64, "pg_x", None])
def test_a_schemas_name_must_be_a_plain_identifier(name, pg_server):
    for use in (PostgresStore, postgres.migrate, postgres.verify_schema):
        with pytest.raises(ConfigurationError, match="63 letters"):
            use(pg_server, schema=name)


def test_a_missing_right_is_named_and_the_documented_grants_are_enough(pg_dsn, role):
    name, dsn = role
    [block] = re.findall(r"```sql\n(GRANT.*?)```", (DOCS / "postgresql.md").read_text(), re.DOTALL)
    with pytest.raises(ConfigurationError, match="CREATE on the database"):
        postgres.migrate(dsn)
    postgres.migrate(pg_dsn)

    with PostgresStore(dsn) as store, psycopg.connect(pg_dsn, autocommit=True) as owner:
        echo = echo_job(app := App(store))
        for grant in block.replace("shop_app", name).split(";")[:3]:
            with pytest.raises(ConfigurationError, match="lacks a right") as raised:
                echo.enqueue()
            assert "hunter2" not in str(raised.value)
            owner.execute(grant)
        owner.execute(block.replace("shop_app", name))
        postgres.migrate(dsn)  # With nothing to do, it needs no further right.
        app.admin.set_limit("default", 5)
        echo.using(after=echo.enqueue(1), tags=["t"], unique_key="u").enqueue(2)
        app.run(burst=True)
        assert echo.ran == [1, 2]

        owner.execute(f"REVOKE UPDATE ON backwave.live FROM {name}")
        with pytest.raises(ConfigurationError, match="lacks a right"):
            app.run()


def test_a_server_whose_default_is_serializable_changes_nothing(pg_dsn, clock, caplog):
    def migrate_on_a_connection(schema):
        with psycopg.connect(pg_dsn) as own:
            postgres.migrate(own, schema)

    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        setting = "default_transaction_isolation = serializable"
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET {setting}")
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        list(pool.map(migrate_on_a_connection, ["other"] * 3))
        stores = [stack.enter_context(PostgresStore(pg_dsn, auto_migrate=True)) for _ in range(3)]
        apps = [App(store, clock=clock) for store in stores]
        jobs = [echo_job(app) for app in apps]
        list(pool.map(lambda app: app.admin.set_limit("default", 4), apps))
        for app in apps:
            stack.enter_context(working(app))

        def produce(job):
            return [job.using(idempotency_key=str(n)).enqueue(n).job_id for n in range(60)]

        first, second, third = pool.map(produce, jobs)
        wait_until(lambda: succeeded(apps[0]) == 60)
    assert first == second == third
    assert sorted(n for job in jobs for n in job.ran) == list(range(60))
    assert caplog.messages == []


def test_migrating_on_an_idle_psycopg2_connection_commits(pg_dsn):
    with closing(psycopg2.connect(pg_dsn)) as connection:
        postgres.migrate(connection)
    assert App(pg_dsn).monitor.counts()["pending"] == 0


def test_the_migrator_says_what_it_takes_and_which_name_is_taken(pg_dsn):
    with pytest.raises(UnsupportedTransaction, match="takes a DSN"):
        postgres.migrate(None)
    with psycopg.connect(pg_dsn) as connection:
        connection.execute("CREATE TABLE jobs (id int)")
    with pytest.raises(SchemaError, match="a schema of its own"):
        postgres.migrate(pg_dsn, "public")
