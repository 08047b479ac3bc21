"""SQLAlchemy 2. Statements go through it, since its driver may not have begun yet."""

import sys
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

from sqlalchemy import __version__, event, table
from sqlalchemy.engine import Connection, Engine
from sqlalchemy.exc import UnboundExecutionError
from sqlalchemy.orm import Session, scoped_session

from backwave.core.errors import UnsupportedTransaction
from backwave.store.handles import on_sqlite3
from backwave.store.handles.kinds import (
    AsyncHandle,
    SyncHandle,
    dialect_of,
    named,
    with_dollar_marks,
    with_percent_marks,
)
from backwave.store.places import Login, server_address
from backwave.store.scripts import Dialect, Rows

_A_WRITE = table("backwave").update()
"""Shown to a session's `get_bind`, which may send anything else to a replica."""

_UNTOUCHED = {"no_parameters": True}
_TOO_OLD = __version__.startswith("1.")


def wrap(tx: object, dialect: Dialect) -> SyncHandle | AsyncHandle | None:
    if isinstance(tx, scoped_session):
        tx = tx()
    if isinstance(tx, Session | Connection):
        return _Sync(tx, dialect)
    if asyncio := sys.modules.get("sqlalchemy.ext.asyncio"):  # Importing it needs greenlet.
        if isinstance(tx, asyncio.async_scoped_session):
            tx = tx()
        if isinstance(tx, asyncio.AsyncSession):
            return _Async(tx, _Sync(tx.sync_session, dialect))
        if isinstance(tx, asyncio.AsyncConnection):
            if tx.sync_connection is None:
                raise UnsupportedTransaction(
                    f"{named(tx)} has not started: write `async with engine.begin() as conn:`."
                )
            return _Async(tx, _Sync(tx.sync_connection, dialect))
    return None


class _Sync(SyncHandle):
    advice = "use an engine or connection whose isolation_level is not AUTOCOMMIT"

    def __init__(self, tx: Session | Connection, dialect: Dialect) -> None:
        if _TOO_OLD:
            raise UnsupportedTransaction(
                f"{named(tx)} comes from SQLAlchemy {__version__}, and `tx=` needs version 2: "
                "upgrade it, or pass the driver's connection, as in "
                "`tx=session.connection().connection`."
            )
        self._tx = tx
        self._bind = _bind(tx, dialect) if isinstance(tx, Session) else tx
        self.dialect = dialect_of(self._bind.dialect.name)

    @property
    def _connection(self) -> Connection:
        if isinstance(self._tx, Session):
            return self._tx.connection({"bind": self._bind})
        return self._tx

    def address(self) -> Hashable:
        engine = self._bind.engine
        if self.dialect == "SQLite":
            return None
        url = engine.url
        if not url.host:
            return weakref.ref(engine)
        return Login(server_address(url.host, url.port, url.database), url.username)

    def commits_by_itself(self) -> bool:
        connection = self._connection
        if self.dialect != "SQLite":
            return bool(connection.connection.autocommit)
        driver = connection.connection.driver_connection
        if on_sqlite3.begins_lazily(driver):
            if connection.in_nested_transaction():
                event.listen(connection, "release_savepoint", _outlast_release)
        elif not connection.in_transaction():
            connection.exec_driver_sql("SELECT 1").all()  # A "begin" listener may send BEGIN now.
        return on_sqlite3.commits_by_itself(driver)

    def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        connection = self._connection
        if values:
            marked = _marked(sql, values, connection.dialect.paramstyle)
            result = connection.exec_driver_sql(marked, tuple(values))
        else:
            result = connection.exec_driver_sql(sql, execution_options=_UNTOUCHED)
        rows = result.all() if result.returns_rows else []
        if self.dialect == "SQLite":
            on_sqlite3.check_began(connection.connection.driver_connection, sql, self.advice)
        return rows


class _Async(AsyncHandle):
    advice = _Sync.advice

    def __init__(self, tx: Any, inner: _Sync) -> None:
        self.connection = tx
        self._inner = inner
        self.dialect = inner.dialect

    def address(self) -> Hashable:
        return self._inner.address()

    async def commits_by_itself(self) -> bool:
        return bool(await self.connection.run_sync(lambda _: self._inner.commits_by_itself()))

    async def execute(self, sql: str, values: Sequence[str | int | None]) -> Rows:
        rows: Rows = await self.connection.run_sync(lambda _: self._inner.execute(sql, values))
        return rows


def _bind(session: Session, dialect: Dialect) -> Engine | Connection:
    """The session's default database, or else the only one of the store's kind in its `binds`."""
    try:
        default = session.get_bind(clause=_A_WRITE)
    except UnboundExecutionError:
        default = None
    if default is not None and dialect_of(default.dialect.name) == dialect:
        return default
    mapped = vars(session).get("_Session__binds", getattr(session, "binds", {}))  # Private in 2.0.
    binds: set[Engine | Connection] = set(mapped.values())
    fitting = [bind for bind in binds if dialect_of(bind.dialect.name) == dialect]
    if len(fitting) == 1:
        return fitting[0]
    if not fitting and (unfit := default or next(iter(binds), None)):
        return unfit
    raise UnsupportedTransaction(
        f"{named(session)} has no default bind, so say which database holds the jobs: "
        'pass `session.connection(bind_arguments={"mapper": Order})`, with one of its models.'
    )


def _marked(sql: str, values: Sequence[object], paramstyle: str) -> str:
    if paramstyle == "numeric_dollar":
        return with_dollar_marks(sql, values)
    return sql if paramstyle == "qmark" else with_percent_marks(sql, values)[0]


def _outlast_release(connection: Connection, name: str, context: None) -> None:
    # sqlite3 sends no BEGIN before a SAVEPOINT, and then releasing it commits, with the job. Here
    # the release hits a second savepoint of that name, and the outer commit or rollback decides.
    connection.dialect.do_savepoint(connection, name)
