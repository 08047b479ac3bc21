"""An upgrade beside open transactions and other migrators, and one that is cut short."""

import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from backwave import App, BackwaveError, StoreUnavailable, postgres
from backwave.postgres import migrator
from backwave.postgres.migrator import online, script
from backwave.sqlite import migrator as sqlite_migrator
from backwave.sqlite.connections import Connections
from backwave.store import migrations
from support.migrations import NEXT, with_next_version
from support.waiting import wait_until

ENQUEUE = "SELECT backwave.enqueue_run('(1,9,t,f)', 'job', 'default', 1, 1, NULL, NULL, %s)"
INDEXES = (
    "SELECT indexrelid::regclass::text, indisvalid FROM pg_index "
    "JOIN pg_class ON oid = indrelid WHERE relnamespace = 'backwave'::regnamespace"
)
BUILDING = "SELECT pid FROM pg_stat_progress_create_index WHERE datname = current_database()"


@pytest.fixture
def old(pg_dsn, monkeypatch):
    """A connection to a schema of version 1, whose tables count as large."""
    monkeypatch.setattr(online, "SMALL_TABLE", -1)
    monkeypatch.setattr(online, "_HEAD_START", 0.2)
    monkeypatch.setattr(script, "LOCK_PAUSE", 0.02)
    postgres.migrate(pg_dsn, target=1)
    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        connection.execute(ENQUEUE, ["\n".join(["{}"] * 25)])
        yield connection


def is_upgraded(connection):
    postgres.verify_schema(connection)
    indexes = dict(connection.execute(INDEXES).fetchall())
    return all(indexes.values()) and {"backwave.live_plain"} == indexes.keys() & {
        "backwave.live_plain",
        "backwave.live_ready",
    }


def with_snapshot(dsn):
    connection = psycopg.connect(dsn)
    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    connection.execute("SELECT 1")
    return connection


def upgrade(dsn, progress):
    migrator.apply(dsn, "backwave", script.read_migrations(), progress=progress)


def test_several_migrators_at_once_all_finish(old, pg_dsn):
    def migrate(kind):
        with psycopg.connect(pg_dsn, autocommit=kind == "autocommit") as connection:
            postgres.migrate(pg_dsn if kind == "dsn" else connection)
            assert connection.autocommit == (kind == "autocommit")

    with ThreadPoolExecutor(5) as pool:
        list(pool.map(migrate, ["dsn", "dsn", "dsn", "idle", "autocommit"]))
    assert is_upgraded(old)


def test_a_migrator_that_dies_after_every_step_gets_there(old, pg_dsn):
    def die_at_the_second(news):
        if news.startswith("Migrating") and next(begun):
            raise KeyboardInterrupt

    deaths = 0
    while True:
        begun = itertools.count()
        try:
            upgrade(pg_dsn, die_at_the_second)
            break
        except KeyboardInterrupt:
            deaths += 1
            old.execute(ENQUEUE, ["{}"])
    assert deaths == sum(step.version == 2 for step in script.read_migrations().steps) - 1
    assert is_upgraded(old)


@pytest.mark.parametrize("then", ["migrate", "script"])
def test_a_build_lets_enqueues_through_and_one_that_is_killed_leaves_no_invalid_index(
    old, pg_dsn, monkeypatch, then
):
    monkeypatch.setattr(online, "REPORT_EVERY", 0.05)
    news = []
    with ThreadPoolExecutor() as pool, with_snapshot(pg_dsn) as reader:
        upgrading = pool.submit(upgrade, pg_dsn, news.append)
        wait_until(lambda: any(f"process {reader.info.backend_pid}" in line for line in news))
        old.execute("SET lock_timeout = 1")
        old.execute(ENQUEUE, ["{}"])
        old.execute(f"SELECT pg_terminate_backend(pid) FROM ({BUILDING}) building")
        with pytest.raises(StoreUnavailable):
            upgrading.result()
    assert not all(valid for _, valid in old.execute(INDEXES))
    postgres.migrate(pg_dsn) if then == "migrate" else old.execute(postgres.migration_sql())
    assert is_upgraded(old)


def test_a_build_gives_up_on_a_snapshot_that_never_ends(old, pg_dsn, monkeypatch):
    monkeypatch.setattr(online, "REPORT_EVERY", 0.05)
    monkeypatch.setattr(script, "PATIENCE", 0.1)
    with with_snapshot(pg_dsn), pytest.raises(StoreUnavailable, match="still works as it did"):
        postgres.migrate(pg_dsn)
    monkeypatch.setattr(script, "PATIENCE", 60)
    postgres.migrate(pg_dsn)
    assert is_upgraded(old)


@pytest.mark.parametrize("in_a_transaction", [False, True])
def test_it_asks_again_for_a_lock_and_lets_enqueues_through_meanwhile(
    old, pg_dsn, in_a_transaction
):
    def migrate():
        with psycopg.connect(pg_dsn) as connection:
            if in_a_transaction:
                connection.execute("SELECT 1")
            postgres.migrate(connection)

    waiting = "SELECT 1 FROM pg_locks WHERE relation = 'backwave.jobs'::regclass AND NOT granted"
    with ThreadPoolExecutor() as pool:
        with psycopg.connect(pg_dsn) as holder:
            holder.execute(ENQUEUE, ["{}"])
            upgrading = pool.submit(migrate)
            for _ in range(2):
                wait_until(lambda: old.execute(waiting).fetchone())
                old.execute(ENQUEUE, ["{}"])
            assert not upgrading.done()
        upgrading.result()
    assert is_upgraded(old)


def test_a_step_that_fails_is_undone_and_those_before_it_are_not_repeated(pg_dsn):
    steps = {
        "1.sql": "CREATE TABLE backwave.added (n int);",
        "2.sql": "INSERT INTO backwave.added VALUES (1); SELECT 1 / count(*) FROM backwave.queues;",
    }
    postgres.migrate(pg_dsn)
    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        with pytest.raises(BackwaveError, match="division by zero"):
            migrator.apply(pg_dsn, "backwave", with_next_version(script, steps))
        connection.execute("INSERT INTO backwave.queues VALUES ('q')")
        for _ in range(2):
            migrator.apply(pg_dsn, "backwave", with_next_version(script, steps))
        assert connection.execute("SELECT * FROM backwave.added").fetchall() == [(1,)]


def test_a_backfill_goes_in_batches_and_resumes_where_it_stopped(
    database_url, make_store, monkeypatch
):
    place = database_url.removeprefix("sqlite:///")
    on_sqlite = place != database_url
    prefix = "backwave_" if on_sqlite else "backwave."
    steps = {
        "1.sql": f"CREATE TABLE {prefix}copies (id bigint, batch bigint);",
        "2.backfill.sql": f"INSERT INTO {prefix}copies SELECT id, {{first}} FROM {prefix}jobs "
        "WHERE id BETWEEN {first} AND {last};",
    }
    app = App(make_store())
    app.enqueue_many([app.job("job")(lambda: None).prepare()] * 25)
    monkeypatch.setattr(migrations, "BACKFILL_BATCH", 10)
    monkeypatch.setattr(online, "REPORT_EVERY", 0)
    monkeypatch.setattr(sqlite_migrator, "_REPORT_EVERY", 0)

    def stop_at_a_batch(news):
        if "reached job" in news:
            raise KeyboardInterrupt(news)

    def migrate():
        if on_sqlite:
            with closing(Connections(place)) as file:
                known = with_next_version(sqlite_migrator, steps)
                sqlite_migrator.apply(file, known, progress=stop_at_a_batch)
        else:
            known = with_next_version(script, steps)
            migrator.apply(place, "backwave", known, progress=stop_at_a_batch)

    for reached in (11, 21):
        with pytest.raises(KeyboardInterrupt, match=f"reached job {reached} of 25"):
            migrate()
    migrate()
    with closing((sqlite3 if on_sqlite else psycopg).connect(place)) as connection:
        batches = connection.execute(
            f"SELECT count(*) FROM {prefix}copies GROUP BY batch ORDER BY batch"
        )
        assert batches.fetchall() == [(10,), (10,), (5,)]
        newest = connection.execute(f"SELECT max(version) FROM {prefix}schema_version")
        assert newest.fetchone() == (NEXT,)


def test_on_sqlite_it_outwaits_a_transaction_that_outlasts_the_busy_timeout(tmp_path):
    path, waited = tmp_path / "jobs.db", threading.Event()
    sqlite_migrator.migrate(path, target=1)
    known = sqlite_migrator.read_migrations()
    with closing(Connections(path, busy_timeout=0.01)) as file, ThreadPoolExecutor() as pool:
        with closing(sqlite3.connect(path)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            upgrading = pool.submit(
                sqlite_migrator.apply, file, known, None, 60, lambda _: waited.set()
            )
            wait_until(waited.is_set)
        upgrading.result()
    sqlite_migrator.verify_schema(path)
