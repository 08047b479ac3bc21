"""Connections as applications really hold them: traced, pooled, lazy, and in other encodings."""

import asyncio
import sqlite3
import sys
import types
from contextlib import closing

import psycopg
import psycopg2
import psycopg_pool
import pytest
import sqlalchemy as sa
from django.utils.functional import SimpleLazyObject
from opentelemetry.instrumentation.asyncpg import AsyncPGInstrumentor
from opentelemetry.instrumentation.psycopg import PsycopgInstrumentor
from opentelemetry.instrumentation.psycopg2 import Psycopg2Instrumentor
from opentelemetry.instrumentation.sqlite3 import SQLite3Instrumentor
from sqlalchemy import orm

from backwave import App, UnsupportedTransaction, current_job
from backwave.store.handles import on_sqlalchemy
from support.apps import open_store
from support.postgres import url_with
from tests.frameworks.handles import KINDS, alchemy_url

DRIVERS = [kind for kind in KINDS if "session" not in kind.lower()]
on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


def kinds(names):
    cases = [pytest.param(*KINDS[name], id=name) for name in names]
    return pytest.mark.parametrize(("database_url", "kind"), cases, indirect=["database_url"])


@pytest.fixture
def ship(app):
    app.monitor.counts()
    return app.job("ship")(lambda order: None)


@pytest.fixture
def traced(tracing):
    tracers = [AsyncPGInstrumentor, PsycopgInstrumentor, Psycopg2Instrumentor, SQLite3Instrumentor]
    for tracer in tracers:
        tracer().instrument(skip_dep_check=True)
    yield
    for tracer in tracers:
        tracer().uninstrument()


def shipped(app):
    return [job.arguments["order"] for job in app.monitor.jobs()]


def roll_back_then_commit(ship, tx):
    for order, end in [("lost", tx.rollback), ("kept", tx.commit)]:
        ship.using(tx=tx).enqueue(order).raise_for_status()
        end()


def connect(url):
    if url.startswith("sqlite"):
        return sqlite3.connect(url.removeprefix("sqlite:///"))
    return psycopg2.connect(url)


@kinds(DRIVERS)
def test_opentelemetry_traces_every_driver(traced, app, ship, database_url, kind):
    handle = kind(database_url)
    with handle.closing:
        with pytest.raises(KeyError), handle.transaction():
            handle.call(ship.using(tx=handle.tx), "enqueue", "lost")
            raise KeyError
        with handle.transaction():
            job = handle.call(ship.using(tx=handle.tx), "enqueue", "kept")
    app.run(burst=True)
    assert (shipped(app), app.monitor.job(job).state) == (["kept"], "succeeded")


def test_a_lazy_proxy_stands_for_its_connection(app, ship, database_url):
    with closing(connect(database_url)) as connection:
        roll_back_then_commit(ship, SimpleLazyObject(lambda: connection))
    assert shipped(app) == ["kept"]


@pytest.mark.parametrize(
    ("database_url", "driver"),
    [("postgres", "psycopg"), ("postgres", "psycopg2"), ("sqlite", "pysqlite")],
    indirect=["database_url"],
)
def test_what_a_sqlalchemy_pool_lends(app, ship, database_url, driver):
    engine = sa.create_engine(alchemy_url(database_url, driver), poolclass=sa.NullPool)
    with closing(engine.raw_connection()) as lent:
        roll_back_then_commit(ship, lent)
    with pytest.raises(UnsupportedTransaction, match="cannot carry a job"):
        ship.using(tx=lent).enqueue("given back")
    assert shipped(app) == ["kept"]


@on_postgres
def test_what_psycopg_pool_lends(app, ship, database_url):
    async def enqueue():
        async with psycopg_pool.AsyncConnectionPool(database_url, min_size=1, open=False) as pool:
            async with pool.connection() as connection:
                await ship.using(tx=connection).aenqueue("kept")

    with psycopg_pool.ConnectionPool(database_url, min_size=1, open=False) as pool:
        with pool.connection() as connection:
            roll_back_then_commit(ship, connection)
        with pytest.raises(UnsupportedTransaction, match="ConnectionPool"):
            ship.using(tx=pool).enqueue("no transaction")
    asyncio.run(enqueue())
    assert shipped(app) == ["kept", "kept"]


def test_other_libraries_that_are_loaded_have_no_say(app, ship, database_url, monkeypatch):
    for library in ("sqlalchemy", "django", "asyncpg", "aiosqlite"):
        monkeypatch.setitem(sys.modules, library, types.ModuleType(library))  # It lacks every name.
        monkeypatch.delitem(sys.modules, f"backwave.store.handles.on_{library}", raising=False)

    class Unseen(
        sqlite3.Connection if "sqlite" in database_url else psycopg2.extensions.connection
    ):
        """Nothing has been remembered about this class."""

    with closing(Unseen(database_url.removeprefix("sqlite:///"))) as connection:
        roll_back_then_commit(ship, connection)
    with pytest.raises(UnsupportedTransaction, match="cannot carry a job"):
        ship.using(tx=types.SimpleNamespace()).enqueue(1)
    assert shipped(app) == ["kept"]


@on_postgres
def test_a_session_of_sqlalchemy_1_is_refused_with_a_way_that_works(
    app, ship, database_url, monkeypatch
):
    monkeypatch.setattr(on_sqlalchemy, "_TOO_OLD", True)
    engine = sa.create_engine(alchemy_url(database_url, "psycopg2"), poolclass=sa.NullPool)
    with orm.Session(engine) as session, session.begin():
        with pytest.raises(UnsupportedTransaction, match=r"session.connection\(\).connection"):
            ship.using(tx=session).enqueue("refused")
        ship.using(tx=session.connection().connection).enqueue("kept")
    assert shipped(app) == ["kept"]


TEXT = "é € 日本語 🦀 ? %s \\ '"


@pytest.mark.parametrize(
    ("kind", "encoding"),
    [
        ("psycopg", "LATIN1"),
        ("psycopg", "SQL_ASCII"),
        ("psycopg", "SJIS"),
        ("psycopg-async", "WIN1251"),
        ("psycopg2", "LATIN1"),
        ("psycopg2", "SQL_ASCII"),
        ("Connection-psycopg2", "LATIN1"),
        ("django-postgres", "UTF8"),
        ("asyncpg", None),
        ("AsyncConnection-asyncpg", None),
    ],
)
def test_text_arrives_whatever_the_clients_encoding(pg_dsn, kind, encoding):
    handle = KINDS[kind][1](url_with(pg_dsn, client_encoding=encoding) if encoding else pg_dsn)
    with handle.closing, open_store(pg_dsn) as store:
        app = App(store)
        echo = app.job("echo")(lambda text: text)
        with handle.transaction():
            plain = handle.call(echo.using(tx=handle.tx), "enqueue", TEXT)
            keyed = handle.call(echo.using(tx=handle.tx, idempotency_key=TEXT), "enqueue", TEXT)
        assert echo.using(idempotency_key=TEXT).enqueue("again").job_id == keyed.job_id
        assert [app.monitor.job(job).arguments for job in (plain, keyed)] == [{"text": TEXT}] * 2


@on_postgres
def test_an_output_arrives_through_a_latin_1_connection(app, database_url):
    @app.job("greet")
    def greet() -> None:
        with psycopg.connect(database_url, client_encoding="LATIN1") as connection:
            current_job().complete_in(connection, output=TEXT)

    job = greet.enqueue()
    app.run(burst=True)
    assert app.monitor.job(job).output == TEXT
