"""The ways of single drivers, and of SQLAlchemy."""

import asyncio
import subprocess
import sys

import asyncpg
import psycopg2
import pytest
import sqlalchemy as sa
from sqlalchemy import orm
from sqlalchemy.ext.asyncio import create_async_engine

from backwave import App, NoOpenTransaction, UnsupportedTransaction, postgres, sqlite
from support.apps import open_store
from tests.frameworks.handles import KINDS, alchemy_url, rows


class Base(orm.DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


class Report(Base):
    __tablename__ = "reports"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)


on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def ship(app):
    app.monitor.counts()
    return app.job("ship")(lambda order: None)


@pytest.fixture
def make_engine(database_url):
    engines = []

    def make(url=database_url, **options):
        driver = "pysqlite" if url.startswith("sqlite") else "psycopg"
        engines.append(sa.create_engine(alchemy_url(url, driver), **options))
        return engines[-1]

    yield make
    for engine in engines:
        engine.dispose()


@pytest.fixture
def engine(make_engine):
    Base.metadata.create_all(made := make_engine())
    return made


def shipped(app):
    return sorted(job.arguments["order"] for job in app.monitor.jobs())


def test_pending_objects_stay_pending_and_commit_with_the_job(app, ship, engine, database_url):
    with orm.Session(engine) as session, session.begin():
        session.add(order := Order(id=1))
        ship.using(tx=session).enqueue(order.id)
        assert order in session.new
    assert (shipped(app), rows(database_url, "SELECT id FROM orders")) == ([1], [(1,)])


def test_a_flush_that_fails_at_the_commit_takes_the_job(app, ship, engine, database_url):
    rows(database_url, "INSERT INTO orders VALUES (1)")
    with pytest.raises(sa.exc.IntegrityError), orm.Session(engine) as session, session.begin():
        session.add(Order(id=1))
        ship.using(tx=session).enqueue(1)
    assert shipped(app) == []


@pytest.mark.parametrize("shape", [orm.Session, sa.Engine.connect])
def test_a_savepoint_that_opens_the_transaction_does_not_commit_it(app, ship, engine, shape):
    with shape(engine) as tx:
        for order, end in enumerate([tx.rollback, tx.commit]):
            with tx.begin_nested():
                with tx.begin_nested():
                    ship.using(tx=tx).enqueue(order)
                    ship.using(tx=tx).enqueue(order)
            assert shipped(app) == []
            end()
    assert shipped(app) == [1, 1]


@on_sqlite
@pytest.mark.parametrize("shape", [orm.Session, sa.Engine.connect])
def test_sqlite_with_begin_sent_by_a_listener(app, ship, make_engine, shape):
    engine = make_engine(connect_args={"isolation_level": None})
    sa.event.listen(engine, "begin", lambda conn: conn.exec_driver_sql("BEGIN IMMEDIATE"))
    with shape(engine) as tx:
        for order, end in enumerate([tx.rollback, tx.commit]):
            ship.using(tx=tx).enqueue(order)
            end()
    assert shipped(app) == [1]


def test_a_session_with_one_bind_for_its_models(app, ship, engine):
    with orm.Session(binds={Base: engine}) as session, session.begin():
        ship.using(tx=session).enqueue(1)
        assert shipped(app) == []
    assert shipped(app) == [1]


@on_postgres
def test_of_several_binds_the_one_of_the_stores_kind_is_used(app, ship, engine, make_engine):
    with orm.Session(make_engine("sqlite://"), binds={Order: engine}) as session, session.begin():
        ship.using(tx=session).enqueue(1)
    assert shipped(app) == [1]


def test_binds_that_leave_a_doubt_are_refused_with_the_way_out(app, ship, engine, make_engine):
    with orm.Session(binds={Order: engine, Report: make_engine()}) as session, session.begin():
        with pytest.raises(UnsupportedTransaction, match=r"session.connection\(bind_arguments"):
            ship.using(tx=session).enqueue(1)
        ship.using(tx=session.connection(bind_arguments={"mapper": Order})).enqueue(2)
    assert shipped(app) == [2]


@on_postgres
def test_a_routing_session_sees_an_enqueue_as_a_write(app, ship, engine, make_engine):
    replica = make_engine(execution_options={"postgresql_readonly": True})

    class Routing(orm.Session):
        def get_bind(self, mapper=None, clause=None):
            return engine if isinstance(clause, sa.Update | sa.Delete) else replica

    with Routing() as session, session.begin():
        ship.using(tx=session).enqueue(1)
    assert shipped(app) == [1]


def test_what_holds_no_transaction_is_refused_with_the_kinds_that_do(app, ship, engine):
    for wrong in (engine, orm.sessionmaker(engine), "a string"):
        with pytest.raises(
            UnsupportedTransaction, match="Connection; a SQLAlchemy Session.*Django"
        ):
            ship.using(tx=wrong).enqueue(1)
    unstarted = create_async_engine("sqlite+aiosqlite://").connect()
    with pytest.raises(UnsupportedTransaction, match="has not started"):
        asyncio.run(ship.using(tx=unstarted).aenqueue(1))
    assert shipped(app) == []


@on_postgres
def test_psycopg2s_with_block_is_a_transaction_even_under_autocommit(app, ship, database_url):
    connection = psycopg2.connect(database_url)
    connection.autocommit = True
    with connection:
        ship.using(tx=connection).enqueue(1)
        assert shipped(app) == []
    with pytest.raises(NoOpenTransaction, match="with conn:"):
        ship.using(tx=connection).enqueue(2)
    connection.close()
    assert shipped(app) == [1]


@on_postgres
def test_a_connection_lent_by_an_asyncpg_pool(app, ship, database_url):
    async def main():
        async with asyncpg.create_pool(database_url, min_size=1) as pool:
            with pytest.raises(UnsupportedTransaction, match="asyncpg.Pool"):
                await ship.using(tx=pool).aenqueue(1)
            async with pool.acquire() as connection, connection.transaction():
                await ship.using(tx=connection).aenqueue(2)

    asyncio.run(main())
    assert shipped(app) == [2]


@pytest.mark.parametrize(
    "kind",
    ["psycopg2", "django-postgres", "django-sqlite"]
    + [f"Connection-{driver}" for driver in ("psycopg", "psycopg2", "pysqlite")]
    + [f"AsyncConnection-{driver}" for driver in ("asyncpg", "aiosqlite")],
)
def test_migrate_sends_its_script_untouched_on_the_callers_transaction(kind, request, tmp_path):
    database, make = KINDS[kind]
    url = request.getfixturevalue("pg_dsn") if database == "postgres" else f"sqlite:///{tmp_path}/a"
    migrate = (postgres if database == "postgres" else sqlite).migrate
    handle = make(url)
    with handle.closing, handle.transaction():
        handle.done(handle.tx.run_sync(migrate)) if handle.is_async else migrate(handle.tx)
    with open_store(url, auto_migrate=False) as store:
        app = App(store)
        job = app.job("ship")(lambda order: order).using(unique_key="k").enqueue(1)
        app.run(burst=True)
        assert app.monitor.job(job).output == 1
    if database == "postgres":
        functions = "SELECT prosrc FROM pg_proc WHERE pronamespace = 'backwave'::regnamespace"
        through_the_handle = sorted(rows(url, functions))
        rows(url, "DROP SCHEMA backwave CASCADE")
        postgres.migrate(url)
        assert through_the_handle == sorted(rows(url, functions)) != []


def test_no_framework_is_imported_for_an_application_that_uses_none(tmp_path):
    script = """
import sqlite3, sys
import backwave, backwave.cli

app = backwave.App("sqlite:///jobs.db")
job = app.job("job")(lambda: None)
with sqlite3.connect("jobs.db") as connection:
    job.using(tx=connection).enqueue()
try:
    job.using(tx=object()).enqueue()
except backwave.UnsupportedTransaction:
    app.run(burst=True)
    print({"django", "sqlalchemy", "asyncpg", "psycopg2", "aiosqlite", "fastapi"} & {*sys.modules})
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"set()\n"
