"""Opening, migrating and joining a SQLite file."""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing

import pytest

from backwave import (
    App,
    ConfigurationError,
    SchemaError,
    SQLiteStore,
    StoreUnavailable,
    UnsupportedTransaction,
)
from backwave.core.records import Subscription
from backwave.core.states import JobState
from backwave.sqlite import SCHEMA_VERSION, migrate, migration_sql, verify_schema

VERSIONS = "SELECT version FROM backwave_schema_version"
READ_ONLY = """
import os, sys
from backwave import App, SQLiteStore
job = App(SQLiteStore(sys.argv[1])).job("job")(lambda: None)
if os.geteuid() == 0:  # Root may write anything, but others may not reach the modules.
    App("sqlite:///:memory:").job("job")(lambda: None).enqueue()
    os.seteuid(65534)
job.enqueue()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "jobs.db"


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@pytest.fixture
def connect(stack, path):
    return lambda file=path, **how: stack.enter_context(closing(sqlite3.connect(file, **how)))


@pytest.fixture
def declare(stack, path):
    """An app on a store that has not been used yet, and a job of it."""

    def build(file=path, **options):
        app = App(stack.enter_context(SQLiteStore(file, **options)))
        return app, app.job("job")(lambda: None)

    return build


def objects(connection):
    return connection.execute("SELECT name, sql FROM sqlite_master ORDER BY name").fetchall()


def test_a_file_is_made_on_first_use_in_wal_mode_with_full_durability(declare, path, connect):
    app, job = declare()
    assert not path.exists()
    job.enqueue()
    assert connect().execute("PRAGMA journal_mode").fetchall() == [("wal",)]
    assert app.store._engine.backend.connections.query("PRAGMA synchronous") == [(2,)]


def test_a_relative_path_is_not_moved_by_a_later_chdir(declare, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    _, job = declare("jobs.db")
    monkeypatch.chdir(path.parent.parent)
    job.enqueue()
    assert path.exists()


def test_closing_leaves_one_file_and_a_later_use_reconnects(declare, path):
    app, job = declare()
    first = job.enqueue()
    app.store.close()
    assert os.listdir(path.parent) == ["jobs.db"]
    assert app.monitor.job(first).state == "pending"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"path": ""}, "name a file"),
        ({"path": None}, "needs the path of a file"),
        ({"path": "sqlite:///jobs.db"}, "not a URL"),
        ({"synchronous": "FULL; DROP TABLE x"}, "must be one of"),
        ({"busy_timeout": -1}, "between zero"),
        ({"timeout": 1}, "did you mean 'busy_timeout'"),
    ],
)
def test_a_bad_option_is_refused_at_once(options, advice):
    with pytest.raises(ConfigurationError, match=advice):
        SQLiteStore(**{"path": "jobs.db", **options})


def test_an_old_library_is_refused_by_name(monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(ConfigurationError, match=r"needs 3\.35 or later"):
        SQLiteStore(":memory:")


@pytest.mark.parametrize(
    ("name", "advice"),
    [("no/jobs.db", "does not exist: create"), (".", "is a folder"), ("a.txt", "not a SQLite")],
)
def test_a_path_that_cannot_hold_a_database_is_explained(declare, tmp_path, name, advice):
    notes = tmp_path / "a.txt"
    notes.write_text("Not a database.\n" * 100)
    with pytest.raises(ConfigurationError, match=advice):
        declare(tmp_path / name)[1].enqueue()
    assert notes.read_text() == "Not a database.\n" * 100


def test_a_read_only_file_is_explained(stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    path = os.path.join(folder, "jobs.db")
    migrate(path)
    os.chmod(folder, 0o755)
    os.chmod(path, 0o444)
    done = subprocess.run([sys.executable, "-c", READ_ONLY, path], capture_output=True, text=True)
    assert "ConfigurationError" in done.stderr
    assert "is read-only: let this user write" in done.stderr


def test_without_auto_migrate_nothing_is_created(declare, path, connect):
    _, job = declare(auto_migrate=False)
    with pytest.raises(SchemaError, match="does not exist: check the path"):
        job.enqueue()
    assert not path.exists()
    connection = connect()
    for tx in None, connection:
        with pytest.raises(SchemaError, match="not installed.*backwave migrate"):
            job.using(tx=tx).enqueue()
    assert objects(connection) == []
    migrate(path)
    assert job.enqueue()


@pytest.mark.parametrize("enlisted", [False, True])
def test_a_newer_schema_is_used_only_if_it_still_serves_this_version(declare, connect, enlisted):
    connection = connect()
    migrate(connection)
    tx = connection if enlisted else None
    with connection:
        connection.execute("INSERT INTO backwave_schema_version VALUES (8, ?)", [SCHEMA_VERSION])
    assert declare()[1].using(tx=tx).enqueue()
    with connection:
        connection.execute("INSERT INTO backwave_schema_version VALUES (9, 9)")
    with pytest.raises(SchemaError, match="at version 9.*upgrade backwave"):
        declare()[1].using(tx=tx).enqueue()


@pytest.mark.parametrize("isolation_level", ["", None])
def test_migrating_an_idle_connection_commits_and_leaves_it_open(connect, path, isolation_level):
    connection = connect(isolation_level=isolation_level)
    with pytest.raises(SchemaError):
        verify_schema(connection)
    migrate(connection), migrate(connection)
    verify_schema(path), verify_schema(connection)
    assert not connection.in_transaction
    assert connection.execute(VERSIONS).fetchall() == [(n + 1,) for n in range(SCHEMA_VERSION)]


def test_migrating_inside_a_transaction_is_undone_with_it(connect):
    connection = connect()
    connection.execute("BEGIN")
    migrate(connection)
    connection.rollback()
    assert objects(connection) == []


def test_the_printed_script_gives_the_same_schema_and_can_be_run_again(connect, declare):
    migrated, scripted = connect(":memory:"), connect()
    migrate(migrated)
    scripted.executescript(migration_sql())
    _, job = declare(auto_migrate=False)
    first = job.enqueue()
    scripted.executescript(migration_sql())
    assert objects(scripted) == objects(migrated)
    assert job.enqueue().job_id == first.job_id + 1


@pytest.mark.parametrize("has_written", [False, True])
def test_a_first_use_with_tx_migrates_inside_it_and_survives_a_rollback(
    declare, connect, has_written
):
    app, job = declare(busy_timeout=0)
    tx = connect()
    tx.execute("CREATE TABLE orders (id)")
    for end in tx.rollback, tx.commit:
        if has_written:
            tx.execute("INSERT INTO orders VALUES (1)")
        assert job.using(tx=tx).enqueue()
        end()
    assert app.monitor.counts()[JobState.PENDING] == 1
    assert tx.execute("SELECT count(*) FROM orders").fetchall() == [(int(has_written),)]


def test_a_first_use_with_tx_subscribes_the_observers(declare, connect):
    app, job = declare()
    engine, tx = app.store._engine, connect()
    engine.subscribe([Subscription("o", (JobState.PENDING,))])
    with tx:
        result = job.using(tx=tx).enqueue()
    deliveries, _ = engine.backend.exchange_deliveries(2**62, "o", [], {}, 10, 1)
    assert [delivery.job_id for delivery in deliveries] == [result.job_id]


@pytest.mark.parametrize("migrated", [False, True])
def test_a_transaction_on_another_file_is_refused(declare, connect, tmp_path, migrated):
    other = connect(tmp_path / "other.db")
    if migrated:
        migrate(other)
    before = list(other.iterdump())
    with pytest.raises(UnsupportedTransaction, match=r"is on .*other\.db, but the store is on"):
        declare()[1].using(tx=other).enqueue()
    assert list(other.iterdump()) == before


def test_a_transaction_may_reach_the_file_by_another_name(declare, connect, tmp_path, path):
    (tmp_path / "link.db").symlink_to(path)
    assert declare()[1].using(tx=connect(tmp_path / "link.db")).enqueue()


def test_a_lock_held_past_the_timeout_fails_writes_but_not_reads(declare, connect):
    _, job = declare(busy_timeout=0.05)
    first, holder = job.enqueue(), connect()
    holder.execute("BEGIN IMMEDIATE")
    with pytest.raises(StoreUnavailable, match="stayed locked.*tx="):
        job.enqueue()
    assert declare(busy_timeout=0)[0].monitor.job(first).state == "pending"
    holder.rollback()
    assert job.enqueue().job_id == first.job_id + 1


def test_stores_in_memory_are_apart_and_hint_their_own_watchers(declare):
    (app, job), (other, _), hints = declare(":memory:"), declare(":memory:"), []
    stop = app.store._engine.backend.watch(hints.append)
    result = job.enqueue()
    stop()
    job.enqueue()
    assert hints == [None]
    assert other.monitor.job(result) is None
    assert not app.store.supports_transactional_enqueue


def test_the_monitor_does_not_wait_for_a_sqlite_file_that_only_transactions_have_used(tmp_path):
    path = tmp_path / "jobs.db"
    with SQLiteStore(path) as store, closing(sqlite3.connect(path)) as db:
        app = App(store)
        job = app.job("job")(lambda: None).using(tx=db)
        committed = job.enqueue()
        db.commit()

        assert app.monitor.job(job.enqueue()) is None
        assert app.monitor.job(committed).state == "pending"

        db.rollback()
        app.run(burst=True)
        assert db.execute("SELECT count(*) FROM backwave_live").fetchone() == (0,)
        assert db.execute("PRAGMA journal_mode").fetchone() == ("wal",)
