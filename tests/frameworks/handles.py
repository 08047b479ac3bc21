"""Every kind of handle behind one synchronous face, so that one suite runs on them all."""

import asyncio
import inspect
import sqlite3
from contextlib import ExitStack, contextmanager

import aiosqlite
import asyncpg
import django
import psycopg
import psycopg2
import psycopg2.extras
import sqlalchemy as sa
from django.conf import settings
from django.db import connection, connections, transaction
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from sqlalchemy import orm
from sqlalchemy.ext import asyncio as aio


class Handle:
    """`tx` is what `tx=` is given. With `autocommit`, its writes would commit by themselves."""

    is_async = False

    def __init__(self, url, autocommit=False):
        self.closing = ExitStack()
        self._runner = self.closing.enter_context(asyncio.Runner())
        self.tx = self.connect(url, autocommit)

    def done(self, result):
        async def wait():
            return await result

        return self._runner.run(wait()) if inspect.isawaitable(result) else result

    def closes(self, opened, method="close"):
        opened = self.done(opened) if inspect.iscoroutine(opened) else opened
        self.closing.callback(lambda: self.done(getattr(opened, method)()))
        return opened

    def call(self, owner, method, *args, **kwargs):
        """Call the method, or its awaitable twin."""
        return self.done(getattr(owner, "a" * self.is_async + method)(*args, **kwargs))

    def execute(self, sql):
        self.done(self.tx.execute(sql))

    @contextmanager
    def within(self, block):
        with ExitStack() as stack:
            if self.is_async:
                self.done(block.__aenter__())
                stack.push(lambda *error: self.done(block.__aexit__(*error)))
            else:
                stack.enter_context(block)
            yield

    @contextmanager
    def transaction(self):
        try:
            yield
        except BaseException:
            self.done(self.tx.rollback())
            raise
        self.done(self.tx.commit())

    @contextmanager
    def savepoint(self):
        self.execute("SAVEPOINT theirs")
        try:
            yield
        except BaseException:
            self.execute("ROLLBACK TO theirs")
            raise
        self.execute("RELEASE theirs")


class Psycopg(Handle):
    def connect(self, url, autocommit):
        kind = psycopg.AsyncConnection if self.is_async else psycopg.Connection
        cursor = psycopg.AsyncRawCursor if self.is_async else psycopg.RawCursor
        options = {"autocommit": autocommit, "row_factory": dict_row, "cursor_factory": cursor}
        return self.closes(kind.connect(url, **options))


class AsyncPsycopg(Psycopg):
    is_async = True


class Psycopg2(Handle):
    def connect(self, url, autocommit):
        opened = self.closes(psycopg2.connect(url, cursor_factory=psycopg2.extras.RealDictCursor))
        opened.autocommit = autocommit
        return opened

    def execute(self, sql):
        self.tx.cursor().execute(sql)


class Asyncpg(Handle):
    is_async = True

    def connect(self, url, autocommit):
        opened = self.closes(asyncpg.connect(url))
        codec = {"encoder": repr, "decoder": repr, "schema": "pg_catalog"}
        self.done(opened.set_type_codec("jsonb", **codec))
        return opened

    def transaction(self):
        return self.within(self.tx.transaction())


class Sqlite3(Handle):
    def connect(self, url, autocommit):
        connect = aiosqlite.connect if self.is_async else sqlite3.connect
        level = None if autocommit else ""
        opened = self.done(connect(url.removeprefix("sqlite:///"), isolation_level=level))
        opened.row_factory, opened.text_factory = (lambda cursor, row: {"row": row}), bytes
        return self.closes(opened)


class Aiosqlite(Sqlite3):
    is_async = True


class Django(Handle):
    def connect(self, url, autocommit):
        if not settings.configured:
            settings.configure(LOGGING_CONFIG=None)
            django.setup()
        if url.startswith("sqlite"):
            database = {"ENGINE": "django.db.backends.sqlite3", "NAME": url[len("sqlite:///") :]}
        else:
            options = conninfo_to_dict(url)
            database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
            database["OPTIONS"] = options
        connections.settings.update(connections.configure_settings({"default": database}))
        connections["default"] = self.closes(connections.create_connection("default"))
        return connection

    def execute(self, sql):
        self.tx.cursor().execute(sql)

    def transaction(self):
        return transaction.atomic()

    savepoint = transaction


def alchemy_url(url, driver):
    scheme, _, rest = url.partition("://")
    return f"{scheme}+{driver}://{rest}"


def alchemy(driver, shape):
    class Alchemy(Handle):
        is_async = shape.lower().startswith("async")

        def connect(self, url, autocommit):
            create = aio.create_async_engine if self.is_async else sa.create_engine
            options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}
            engine = self.closes(create(alchemy_url(url, driver), **options), "dispose")
            return self.closes(self.done(_SHAPES[shape](engine)))

        def execute(self, sql):
            self.done(self.tx.execute(sa.text(sql)))

        def savepoint(self):
            return self.within(self.tx.begin_nested())

    return Alchemy


_SHAPES = {
    "Session": orm.Session,
    "scoped_session": lambda engine: orm.scoped_session(orm.sessionmaker(engine)),
    "Connection": lambda engine: engine.connect(),
    "AsyncSession": aio.AsyncSession,
    "async_scoped_session": lambda engine: aio.async_scoped_session(
        aio.async_sessionmaker(engine), lambda: "one scope"
    ),
    "AsyncConnection": lambda engine: engine.connect(),
}
_SYNC, _ASYNC = list(_SHAPES)[:3], list(_SHAPES)[3:]

KINDS = {
    "psycopg": ("postgres", Psycopg),
    "psycopg-async": ("postgres", AsyncPsycopg),
    "psycopg2": ("postgres", Psycopg2),
    "asyncpg": ("postgres", Asyncpg),
    "django-postgres": ("postgres", Django),
    "sqlite3": ("sqlite", Sqlite3),
    "aiosqlite": ("sqlite", Aiosqlite),
    "django-sqlite": ("sqlite", Django),
    **{
        f"{shape}-{driver}": (
            "sqlite" if "sqlite" in driver else "postgres",
            alchemy(driver, shape),
        )
        for driver, shapes in [
            ("psycopg", _SYNC + _ASYNC),
            ("psycopg2", _SYNC),
            ("asyncpg", _ASYNC),
            ("pysqlite", _SYNC),
            ("aiosqlite", _ASYNC),
        ]
        for shape in shapes
    },
}


def rows(url, sql):
    """Run a statement on a connection of its own, and commit."""
    opened = (
        sqlite3.connect(url.removeprefix("sqlite:///"), timeout=30)
        if url.startswith("sqlite")
        else psycopg.connect(url)
    )
    try:
        cursor = opened.execute(sql)
        found = cursor.fetchall() if cursor.description else []
        opened.commit()
        return found
    finally:
        opened.close()
