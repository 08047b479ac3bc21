"""The kinds of connection and session that `tx=` takes."""

import functools
import importlib
import sys

from backwave.core.errors import NoOpenTransaction, UnsupportedTransaction
from backwave.store.handles.kinds import AsyncHandle, SyncHandle
from backwave.store.scripts import Dialect, Script, T, arun, run

_LIBRARIES = ("psycopg", "sqlite3")
"""Each has a module here with a function `wrap`, imported only once the application uses it."""

_KINDS = {
    "PostgreSQL": "a psycopg Connection or AsyncConnection",
    "SQLite": "a sqlite3 Connection",
}


def run_enlisted(script: Script[T], tx: object, dialect: Dialect) -> T:
    handle = sync_handle(tx, dialect)
    if handle.commits_by_itself():
        raise _no_transaction(tx, handle.advice)
    return run(script, handle)


async def arun_enlisted(script: Script[T], tx: object, dialect: Dialect) -> T:
    handle = _handle(tx, dialect)
    if not isinstance(handle, AsyncHandle):
        raise UnsupportedTransaction(
            f"{_named(tx)} is synchronous, and would block the event loop: "
            "call the method without its `a` prefix, or pass an async connection."
        )
    if await handle.commits_by_itself():
        raise _no_transaction(tx, handle.advice)
    return await arun(script, handle)


def sync_handle(tx: object, dialect: Dialect) -> SyncHandle:
    handle = _handle(tx, dialect)
    if not isinstance(handle, SyncHandle):
        raise UnsupportedTransaction(
            f"{_named(tx)} is async: await the method with the `a` prefix, such as `aenqueue`."
        )
    return handle


def _handle(tx: object, dialect: Dialect) -> SyncHandle | AsyncHandle:
    for library in _LIBRARIES:
        if library in sys.modules and (handle := _module(library).wrap(tx)):
            if handle.dialect != dialect:
                raise UnsupportedTransaction(
                    f"{_named(tx)} is connected to {handle.dialect}, but the store is on "
                    f"{dialect}: pass {_KINDS[dialect]}, on the store's own database."
                )
            return handle  # type: ignore[no-any-return]
    raise UnsupportedTransaction(f"{_named(tx)} cannot carry a job: pass {_KINDS[dialect]}.")


@functools.cache
def _module(library: str):  # type: ignore[no-untyped-def]
    return importlib.import_module(f"{__name__}.on_{library}")


def _named(tx: object) -> str:
    return f"The {type(tx).__module__.partition('.')[0]}.{type(tx).__name__} that was given"


def _no_transaction(tx: object, advice: str) -> NoOpenTransaction:
    return NoOpenTransaction(
        f"{_named(tx)} is in autocommit with no transaction open, so the write would commit "
        f"by itself: {advice}."
    )
