"""Django copies, drops and flushes databases without a signal, so those methods are wrapped."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import closing
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

from backwave.contrib.django import stores


def follow(connection: BaseDatabaseWrapper, **details: Any) -> None:
    def leave(*args: Any, suffix: str | None = None, **kwargs: Any) -> None:
        for store in (ours := stores.on(connection.alias)):
            stores.forget(store)
        if ours and connection.vendor == "sqlite":
            connection.close()  # The last connection to close moves the log into the file.
            if suffix:
                _absorb_log(str(connection.creation.get_test_db_clone_settings(suffix)["NAME"]))

    def empty(*args: Any, **kwargs: Any) -> None:
        for store in stores.on(connection.alias):
            stores.empty(store)

    _precede(connection.creation, "clone_test_db", leave)
    _precede(connection.creation, "destroy_test_db", leave)
    _precede(connection.ops, "execute_sql_flush", empty)


def _precede(owner: object, name: str, first: Callable[..., None]) -> None:
    def both(*args: Any, **kwargs: Any) -> Any:
        first(*args, **kwargs)
        return getattr(type(owner), name)(owner, *args, **kwargs)

    setattr(owner, name, both)


def _absorb_log(path: str) -> None:
    """A parallel test process closes nothing, and its log would corrupt the next run's copy."""
    if os.path.exists(path):
        with closing(sqlite3.connect(path)) as link:
            link.execute("PRAGMA schema_version")
