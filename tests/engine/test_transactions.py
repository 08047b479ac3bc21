"""Enqueueing on the caller's own transaction."""

import asyncio
import sqlite3
from contextlib import closing

import psycopg
import pytest
from psycopg.rows import dict_row

from backwave import (
    App,
    InvalidArguments,
    NoOpenTransaction,
    PostgresStore,
    SchemaError,
    SQLiteStore,
    UnsupportedTransaction,
)
from support.postgres import scratch_database
from tests.engine.stories import echo_job, stored


@pytest.fixture
def tx(app, connect):
    """A connection to a migrated database that has a table of the application's."""
    stored(app)
    connection = connect()
    connection.execute("CREATE TABLE orders (id integer)")
    connection.commit()
    return connection


def orders(connection):
    return [row[0] for row in connection.execute("SELECT id FROM orders ORDER BY id")]


def test_a_job_appears_with_the_commit_and_never_after_a_rollback(app, tx, dump):
    echo = echo_job(app)
    rich = echo.using(tx=tx, after=echo.enqueue("parent"), tags=["t"], idempotency_key="k")
    before = dump()
    # Here the enqueue is the first statement, so the driver has not begun yet.
    assert rich.enqueue("rolled back")
    assert echo.using(tx=tx).enqueue("rolled back")
    tx.execute("INSERT INTO orders VALUES (1)")
    tx.rollback()
    assert dump() == before

    tx.execute("INSERT INTO orders VALUES (2)")
    job = rich.enqueue("committed")
    assert app.monitor.job(job) is None
    tx.commit()
    app.run(burst=True)
    assert (echo.ran, orders(tx)) == (["parent", "committed"], [2])


def test_a_savepoint_takes_back_only_its_own_job(app, tx):
    echo = echo_job(app)
    echo.using(tx=tx).enqueue("kept")
    tx.execute("SAVEPOINT mine")
    echo.using(tx=tx).enqueue("undone")
    tx.execute("ROLLBACK TO mine")
    tx.commit()
    app.run(burst=True)
    assert echo.ran == ["kept"]


def test_every_refusal_leaves_the_transaction_usable(app, tx):
    echo, wordy = echo_job(app), echo_job(app, "n" * 129)
    echo.using(idempotency_key="k").enqueue()
    tx.execute("INSERT INTO orders VALUES (1)")
    results = [
        echo.using(tx=tx, idempotency_key="k").enqueue(),
        echo.using(tx=tx, after=10**6).enqueue(),
        echo.using(tx=tx, after=range(2_000)).enqueue(),
        echo.using(tx=tx).enqueue("x" * 70_000),
        wordy.using(tx=tx).enqueue(),
    ]
    assert not any(results)
    tx.execute("INSERT INTO orders VALUES (2)")
    tx.commit()
    assert (orders(tx), stored(app)) == ([1, 2], 1)


def test_100000_jobs_get_their_results_in_order_and_a_rollback_leaves_none(app, tx, prefix):
    echo = echo_job(app)
    results = app.enqueue_many((echo.prepare(n) for n in range(100_000)), tx=tx)
    payloads = dict(tx.execute(f"SELECT id, payload FROM {prefix}jobs").fetchall())
    assert [payloads[r.job_id] for r in results] == [f'{{"value":{n}}}' for n in range(100_000)]
    tx.rollback()
    assert stored(app) == 0


def test_a_handle_that_would_commit_by_itself_is_refused_until_it_has_begun(app, connect):
    echo, connection = echo_job(app), connect(autocommit=True)
    assert app.store.supports_transactional_enqueue is True
    with pytest.raises(NoOpenTransaction, match=r"BEGIN IMMEDIATE|conn.transaction\(\)"):
        echo.using(tx=connection).enqueue()
    assert stored(app) == 0
    connection.execute("BEGIN")
    assert echo.using(tx=connection).enqueue()
    connection.execute("COMMIT")
    assert stored(app) == 1


def test_a_handle_of_another_kind_is_refused_naming_the_right_kinds(app, tx, on_sqlite, pg_server):
    echo = echo_job(app)
    with closing(psycopg.connect(pg_server) if on_sqlite else sqlite3.connect(":memory:")) as other:
        for handle in (object(), "a URL", False, tx.cursor(), other):
            with pytest.raises(TypeError, match="sqlite3" if on_sqlite else "psycopg") as raised:
                echo.using(tx=handle).enqueue()
            assert raised.type is UnsupportedTransaction
    with pytest.raises(InvalidArguments, match="different transactions"):
        app.enqueue_many([echo.using(tx=object()).prepare()], tx=tx)
    assert stored(app) == 0


def test_the_callers_row_and_cursor_factories_have_no_say(app, tx, on_sqlite):
    if on_sqlite:
        tx.row_factory, tx.text_factory = (lambda cursor, row: None), bytes
    else:
        tx.row_factory, tx.cursor_factory = dict_row, psycopg.RawCursor
    job = echo_job(app).using(tx=tx, tags=["100%?"]).enqueue("%s ? $1")
    tx.commit()
    info = app.monitor.job(job)
    assert (info.arguments, info.tags) == ({"value": "%s ? $1"}, ("100%?",))
    assert not on_sqlite or tx.text_factory is bytes


def test_an_async_connection_carries_jobs_too(pg_app, pg_dsn):
    echo = echo_job(pg_app)

    async def story():
        async with await psycopg.AsyncConnection.connect(pg_dsn, row_factory=dict_row) as tx:
            await echo.using(tx=tx).aenqueue("rolled back")
            await tx.rollback()
            keyed = echo.using(idempotency_key="k")
            calls = [keyed.prepare("committed"), keyed.prepare("twice")]
            assert [*map(bool, await pg_app.aenqueue_many(calls, tx=tx))] == [True, False]
            assert stored(pg_app) == 0
            await tx.commit()

            with pytest.raises(UnsupportedTransaction, match="aenqueue"):
                echo.using(tx=tx).enqueue("not awaited")
            await tx.set_autocommit(True)
            with pytest.raises(NoOpenTransaction):
                await echo.using(tx=tx).aenqueue("by itself")
            async with tx.transaction():
                await echo.using(tx=tx).aenqueue("in a block")

    asyncio.run(story())
    pg_app.run(burst=True)
    assert echo.ran == ["committed", "in a block"]


def test_under_repeatable_read_what_is_newer_than_the_snapshot_is_unseen(pg_app, pg_dsn):
    echo = echo_job(pg_app)
    stored(pg_app)
    with psycopg.connect(pg_dsn) as tx:
        tx.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        tx.execute("SELECT 1")
        newer = echo.using(idempotency_key="k").enqueue()
        duplicate = echo.using(tx=tx, idempotency_key="k").enqueue()
        assert (duplicate.status, duplicate.job_id) == ("duplicate", None)
        assert echo.using(tx=tx, after=newer).enqueue().status == "unknown_parent"
        assert echo.using(tx=tx).enqueue()
    assert stored(pg_app) == 2


def test_a_connection_to_a_database_without_the_schema_is_named_as_the_fault(pg_app, pg_server):
    with closing(psycopg.connect(pg_server)) as elsewhere:
        with pytest.raises(SchemaError, match="this connection's database"):
            echo_job(pg_app).using(tx=elsewhere).enqueue()


def test_a_database_whose_encoding_is_sql_ascii_takes_a_transaction(pg_server):
    with scratch_database(pg_server) as dsn:
        name = psycopg.conninfo.conninfo_to_dict(dsn)["dbname"]
        with psycopg.connect(pg_server, autocommit=True) as server:
            server.execute(f"DROP DATABASE {name}")
            server.execute(f"CREATE DATABASE {name} TEMPLATE template0 ENCODING 'SQL_ASCII'")
        with PostgresStore(dsn, auto_migrate=True) as store, psycopg.connect(dsn) as tx:
            job = echo_job(app := App(store)).using(tx=tx).enqueue("é")
            tx.commit()
            app.run(burst=True)
            assert app.monitor.job(job).output == "é"


def test_sqlite_refuses_a_transaction_that_is_not_on_the_stores_file(memory_app, tmp_path):
    assert memory_app.store.supports_transactional_enqueue is False
    with SQLiteStore(tmp_path / "jobs.db") as store:
        for app in (memory_app, App(store)):
            with closing(sqlite3.connect(tmp_path / "other.db")) as tx:
                with pytest.raises(UnsupportedTransaction, match="leave out"):
                    echo_job(app).using(tx=tx).enqueue()
                assert not tx.execute("SELECT * FROM sqlite_master").fetchall()


def test_sqlite_migrates_under_the_callers_own_write_lock(tmp_path):
    path = tmp_path / "shop.db"
    with closing(sqlite3.connect(path)) as tx, SQLiteStore(path, busy_timeout=0) as store:
        tx.execute("CREATE TABLE orders (id integer)")
        echo = echo_job(app := App(store))
        for ending in (tx.rollback, tx.commit):
            tx.execute("INSERT INTO orders VALUES (1)")
            assert echo.using(tx=tx).enqueue()
            ending()
        assert (orders(tx), stored(app)) == ([1], 1)
        names = {name for (name,) in tx.execute("SELECT name FROM sqlite_master")} - {"orders"}
        assert all(name.startswith(("backwave_", "sqlite_")) for name in names)
