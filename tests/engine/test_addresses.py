"""Saying where the database is: SQLAlchemy's URLs, and a function for credentials that rotate."""

import sqlite3
from contextlib import closing

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from backwave import App, ConfigurationError, PostgresStore, StoreUnavailable
from backwave.postgres.sqlalchemy_urls import as_libpq
from support.apps import working
from support.postgres import url_with
from support.waiting import wait_until


@pytest.mark.parametrize(
    ("url", "meaning"),
    [
        ("+asyncpg://h/d?ssl=verify-full", "host=h dbname=d sslmode=verify-full"),
        ("+asyncpg://h?ssl=true&timeout=2.5", "host=h sslmode=require connect_timeout=3"),
        ("+asyncpg://h?prepared_statement_cache_size=0&command_timeout=5", "host=h"),
        ("+psycopg://h?prepare_threshold=0&sslmode=", "host=h"),
        ("+psycopg://h?options=-c+a%3D1+-c+b%3Dx%2By", "host=h options='-c a=1 -c b=x+y'"),
        ("://h?options=-c+a%3D1", "host=h options='-c a=1'"),
        ("+psycopg:///d?host=a:1&host=b&host=c%3A3", "dbname=d host=a,b,c port=1,,3"),
        (":///d?host=a:1&host=b:2", "dbname=d host=a,b port=1,2"),
        ("+psycopg2://?host=a,b&port=1&port=2&database=d", "dbname=d host=a,b port=1,2"),
        ("+psycopg2://u@/d?host=/run/pg", "user=u dbname=d host=/run/pg"),
        ("+pg8000:///d?unix_sock=/run/pg/.s.PGSQL.7", "dbname=d host=/run/pg port=7"),
        (
            "+psycopg://me@corp:a/b?c%40+%@h:1/d",
            "user=me@corp password=a/b?c@+% host=h port=1 dbname=d",
        ),
        ("+psycopg://[::1]:1/d", "host=::1 port=1 dbname=d"),
        # These are libpq's own.
        ("+psycopg://a:1,b:2/d?user=me@corp", "host=a,b port=1,2 dbname=d user=me@corp"),
        ("://h?password=a+b", "host=h password=a+b"),
        (":///d?host=::1", "host=::1 dbname=d"),
    ],
)
def test_a_sqlalchemy_url_keeps_its_meaning(url, meaning):
    assert conninfo_to_dict(as_libpq(f"postgresql{url}")) == conninfo_to_dict(meaning)


@pytest.mark.parametrize("rest", ["@h?tiemout=1", "@h?timeout=soon", "@h?timeout=inf", "@x@h/d"])
def test_a_url_that_means_nothing_is_refused_without_its_password(rest):
    with pytest.raises(ConfigurationError) as raised:
        App(f"postgresql+asyncpg://me:secret{rest}")
    assert "secret" not in str(raised.value)


def test_a_store_connects_by_a_sqlalchemy_url(pg_dsn):
    given = conninfo_to_dict(pg_dsn)
    host = "host={host}:{port}".format_map(given)
    query = f"{host}&{host}&ssl=prefer&statement_cache_size=0&options=-c+work_mem%3D1MB"
    url = f"postgresql+asyncpg://{given['user']}:{given.get('password', '')}@/{given['dbname']}"
    with PostgresStore(f"{url}?{query}", auto_migrate=True) as store:
        assert App(store).monitor.counts()["pending"] == 0


@pytest.mark.parametrize(
    ("url", "file"),
    [
        ("sqlite+aiosqlite:///jobs.db?check_same_thread=false&timeout=20", "jobs.db"),
        ("sqlite:///file:jobs.db?mode=rwc&cache=private&uri=true", "jobs.db"),
        ("sqlite:///my%20jobs.db", "my jobs.db"),
        ("sqlite:///file:jobs?mode=memory&cache=shared&uri=true", None),
        ("sqlite:///%3Amemory%3A", None),
        ("sqlite+pysqlite://", None),
    ],
)
def test_a_sqlite_url_names_the_file_that_sqlalchemy_opens(url, file, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with App(url).store as store:
        App(store).job("ship")(lambda: None).enqueue().raise_for_status()
    assert [path.name for path in tmp_path.iterdir()] == ([file] if file else [])


def test_a_sqlite_file_with_a_percent_sign_in_its_name_still_opens(tmp_path):
    (tmp_path / "a%20b.db").touch()
    with App(f"sqlite:///{tmp_path}/a%20b.db").store as store:
        App(store).monitor.counts()
    assert [path.name for path in tmp_path.iterdir()] == ["a%20b.db"]


def test_the_timeout_of_a_sqlite_url_is_the_stores(tmp_path):
    app = App(f"sqlite:///{tmp_path}/jobs.db?timeout=0.05")
    ship = app.job("ship")(lambda: None)
    with app.store, closing(sqlite3.connect(tmp_path / "jobs.db")) as other:
        ship.enqueue()
        other.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreUnavailable, match="0.05 s"):
            ship.enqueue()


def test_the_functions_are_asked_for_each_new_connection(pg_dsn):
    token = "first"

    def dsn(name):
        return lambda: url_with(pg_dsn, application_name=f"{name} {token}")

    def sessions(what="application_name"):
        others = "datname = current_database() AND application_name ~ '^(pool|listener) '"
        return {
            row[0] for row in server.execute(f"SELECT {what} FROM pg_stat_activity WHERE {others}")
        }

    store = PostgresStore(dsn("pool"), listen_dsn=dsn("listener"), auto_migrate=True)
    app = App(store)
    app.job("ship")(lambda: None)
    with store, psycopg.connect(pg_dsn, autocommit=True) as server, working(app):
        wait_until(lambda: sessions() == {"pool first", "listener first"})
        token = "second"

        def all_are_new():
            sessions("application_name ~ 'first' AND pg_terminate_backend(pid)")
            return sessions() == {"pool second", "listener second"}

        wait_until(all_are_new)


def test_a_function_that_fails_is_an_outage_that_passes(pg_dsn):
    answers = [pg_dsn] * 5 + [None]
    issuer_is_up = False

    def dsn():
        if not issuer_is_up:
            raise TimeoutError
        return answers.pop()

    with PostgresStore(dsn, auto_migrate=True) as store:
        ship = App(store).job("ship")(lambda: None)
        with pytest.raises(StoreUnavailable, match="raised TimeoutError"):
            ship.enqueue()
        issuer_is_up = True
        with pytest.raises(ConfigurationError, match="returned NoneType"):
            ship.enqueue()
        assert ship.enqueue()
