"""The kinds of connection and session that `tx=` takes."""

import asyncio
import functools
import importlib
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakValueDictionary

from backwave.core.errors import UnsupportedTransaction
from backwave.store.handles.kinds import AsyncHandle, SyncHandle, Wrap, named, no_transaction
from backwave.store.scripts import Dialect, Script, T, arun, run

_LIBRARIES = ("psycopg", "sqlite3", "sqlalchemy", "django", "asyncpg", "psycopg2", "aiosqlite")
"""Each has a module here with a function `wrap`, imported only once it is given as `tx=`."""

_DRIVERS = {"PostgreSQL": "psycopg, psycopg2 or asyncpg", "SQLite": "sqlite3 or aiosqlite"}

_turns: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()
"""Tasks that share a connection take turns: a script may read a key, and then take it."""


def run_enlisted(script: Script[T], tx: object, dialect: Dialect) -> T:
    handle = sync_handle(tx, dialect)
    if handle.commits_by_itself():
        raise no_transaction(tx, handle.advice)
    return run(script, handle)


async def arun_enlisted(script: Script[T], tx: object, dialect: Dialect) -> T:
    handle = _handle(tx, dialect)
    if not isinstance(handle, AsyncHandle):
        raise UnsupportedTransaction(
            f"{named(tx)} is synchronous, and would block the event loop: "
            "call the method without its `a` prefix, or pass an async connection."
        )
    async with _turns.setdefault(id(handle.connection), asyncio.Lock()):
        if await handle.commits_by_itself():
            raise no_transaction(tx, handle.advice)
        return await arun(script, handle)


def sync_handle(tx: object, dialect: Dialect) -> SyncHandle:
    handle = _handle(tx, dialect)
    if not isinstance(handle, SyncHandle):
        raise UnsupportedTransaction(
            f"{named(tx)} is async: await the method with the `a` prefix, such as `aenqueue`."
        )
    return handle


def handle_for(tx: object, dialects: Sequence[Dialect]) -> SyncHandle | AsyncHandle:
    """For an app whose stores may be of either kind."""
    for dialect in dialects[:-1]:
        with suppress(UnsupportedTransaction):
            return _handle(tx, dialect)
    return _handle(tx, dialects[-1])


def _handle(tx: object, dialect: Dialect) -> SyncHandle | AsyncHandle:
    # Not `type(tx)`: a proxy, such as a tracer's, gives the class of what it stands for.
    kind: type = tx.__class__
    wrap = _wrapper(kind)
    handle = wrap(tx, dialect) if wrap else None
    if handle is None:
        # What a SQLAlchemy pool lends, as `engine.raw_connection()` does.
        if wrap and (lent := getattr(tx, "driver_connection", None)) is not None:
            return _handle(lent, dialect)
        raise UnsupportedTransaction(f"{named(tx)} cannot carry a job: pass {_kinds(dialect)}.")
    if handle.dialect != dialect:
        raise UnsupportedTransaction(
            f"{named(tx)} is connected to {handle.dialect}, but the store is on "
            f"{dialect}: pass {_kinds(dialect)}, on the store's own database."
        )
    return handle


@functools.lru_cache
def _wrapper(kind: type) -> Wrap | None:
    """Go by the class's own module, so that other loaded libraries make no difference."""
    for base in kind.__mro__:
        if (library := base.__module__.partition(".")[0]) in _LIBRARIES:
            wrap: Wrap = importlib.import_module(f"{__name__}.on_{library}").wrap
            return wrap
    return None


def _kinds(dialect: Dialect) -> str:
    return (
        f"a {_DRIVERS[dialect]} Connection; a SQLAlchemy Session, scoped_session, AsyncSession, "
        "Connection or AsyncConnection; or a Django connection"
    )
