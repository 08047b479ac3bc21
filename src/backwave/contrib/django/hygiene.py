"""Looking after the ORM's connections around a job, as Django does around a request."""

import asyncio
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver

from backwave.contrib.django.pools import adapt_pools
from backwave.jobs.current import running

_thread = threading.local()


def healthy_connections(job: object) -> Any:
    adapt_pools()
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return _on_this_thread()
    # The job's ORM calls get a thread of their own, and its connections end with it.
    return ThreadSensitiveContext()


@contextmanager
def _on_this_thread() -> Iterator[None]:
    held = connections.all(initialized_only=True)
    of_a_test = [connection for connection in held if connection.in_atomic_block]
    for connection in held:
        if connection not in of_a_test:
            connection.close_if_unusable_or_obsolete()
            # A worker may idle for hours. The check is made only if the handler uses the database.
            connection.health_check_enabled = True
    try:
        with _Awaited():
            yield
    finally:
        for connection in connections.all(initialized_only=True):
            if connection not in of_a_test:
                _tidy(connection)


class _Awaited(ThreadSensitiveContext):
    """A thread's `async with`, for the coroutine of an observer or of a decorated handler."""

    def __enter__(self) -> None:
        self._entered = SyncToAsync.thread_sensitive_context.set(self)

    def __exit__(self, *details: object) -> None:
        SyncToAsync.thread_sensitive_context.reset(self._entered)
        if executor := SyncToAsync.context_to_thread_executor.pop(self, None):
            executor.shutdown(wait=False)


def _tidy(connection: BaseDatabaseWrapper) -> None:
    if connection.in_atomic_block:  # Left open, it would swallow the next job's writes.
        del connections[connection.alias]
        connection.close()
    else:
        connection.queries_log.clear()
        connection.close_if_unusable_or_obsolete()


class _Opened:
    """Closes a thread's connections when it ends.

    They are in reference cycles, so they would linger.
    """

    def __init__(self) -> None:
        self.by_alias: dict[str, BaseDatabaseWrapper] = {}
        weakref.finalize(self, _close, self.by_alias, os.getpid()).atexit = False


@receiver(connection_created)
def _close_with_its_thread(connection: BaseDatabaseWrapper, **details: Any) -> None:
    if running.get(None) or isinstance(SyncToAsync.thread_sensitive_context.get(None), _Awaited):
        if not hasattr(_thread, "opened"):
            _thread.opened = _Opened()
        _thread.opened.by_alias[connection.alias] = connection


def _close(opened: dict[str, BaseDatabaseWrapper], pid: int) -> None:
    if pid == os.getpid():  # A fork ends the child's copy of the thread, and not the connection.
        for connection in opened.values():
            connection.inc_thread_sharing()  # At exit, the main thread ends the others.
            connection.close()
