"""Which of Django's transactions a store's call is part of."""

import copy
import threading
from contextlib import suppress
from typing import Any

from asgiref.sync import AsyncToSync, sync_to_async
from django.core.exceptions import SynchronousOnlyOperation
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from backwave.store.engine import Engine
from backwave.store.handles import run_enlisted
from backwave.store.rows import Admitted, Batch
from backwave.store.writer import Writer

KEPT_BY_FLUSH = ("schema_version", "migration_steps", "job_ids", "observers", "workers")
"""The tables that `flush` keeps. A running process needs their rows, and would not rewrite them."""

_of_main_thread: dict[str, BaseDatabaseWrapper] = {}


@receiver(connection_created)
def _note(connection: BaseDatabaseWrapper, **details: Any) -> None:
    # Django also makes throwaway connections, which are not the alias's.
    in_main = threading.current_thread() is threading.main_thread()
    if in_main and connection.alias in connections and connections[connection.alias] is connection:
        _of_main_thread[connection.alias] = connection


def main_connection(alias: str) -> BaseDatabaseWrapper:
    """Return the main thread's connection, or this thread's if the main one never connected."""
    return _of_main_thread.get(alias) or connections[alias]


def check_allowed(alias: str) -> None:
    """Fail as the ORM would in a test that has no right to this database, which is the real one.

    pytest-django and Django's own test cases forbid it by replacing `ensure_connection`.
    """
    ensure_connection = BaseDatabaseWrapper.ensure_connection
    if ensure_connection.__module__ == BaseDatabaseWrapper.__module__:
        return
    stand_in: Any = copy.copy(connections[alias])
    stand_in.connection, stand_in.connect = None, lambda: None
    # The real method raised this, so the test allows the database.
    with suppress(SynchronousOnlyOperation):
        stand_in.ensure_connection()


def open_transaction(alias: str) -> BaseDatabaseWrapper | None:
    """The connection of this thread's `atomic()`, or of the one that a `TestCase` is wrapped in.

    That one holds all that a test has done, so every thread joins it: awaitable calls use threads.
    """
    if (connection := connections[alias]).in_atomic_block:
        return connection
    check_allowed(alias)  # Each of the store's calls asks this function where it is to go.
    connection = main_connection(alias)
    in_a_test = any(block._from_testcase for block in connection.atomic_blocks)  # type: ignore[attr-defined]  # noqa: SLF001
    return connection if in_a_test else None


def is_in_own_atomic_block(alias: str) -> bool:
    """The block that a `TestCase` is wrapped in does not count."""
    return not all(block._from_testcase for block in connections[alias].atomic_blocks)  # type: ignore[attr-defined]  # noqa: SLF001


def is_awaited_by_a_thread() -> bool:
    """Whether this coroutine runs under `async_to_sync`."""
    return getattr(AsyncToSync.executors, "current", None) is not None


class JoiningWriter(Writer):
    """Under `async_to_sync`, `aenqueue` joins the waiting thread's transaction, as the ORM does."""

    def __init__(self, alias: str, engine: Engine) -> None:
        super().__init__(lambda: engine.backend, lambda: engine.is_open)
        self._alias = alias
        self._engine = engine

    async def awrite(self, now: int, batch: Batch) -> Admitted:
        if is_awaited_by_a_thread():
            admitted = await sync_to_async(self._enlist)(now, batch)
            if admitted is not None:
                return admitted
        return await super().awrite(now, batch)

    def _enlist(self, now: int, batch: Batch) -> Admitted | None:
        if not (connection := connections[self._alias]).in_atomic_block:
            return None
        backend = self._engine.backend
        script = backend.enlist(now, batch, self._engine.unsubscribed)
        return run_enlisted(script, connection, backend.dialect)
