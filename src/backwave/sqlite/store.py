"""The SQLite store's options."""

import os
from typing import Literal

from backwave.core.checks import check_choice, reject_unknown_kwargs
from backwave.core.errors import ConfigurationError
from backwave.core.instants import SECOND, Duration, span
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.sqlite.backend import SQLiteBackend
from backwave.sqlite.connections import BUSY_TIMEOUT, Connections
from backwave.store.base import Store


class SQLiteStore(Store):
    """Jobs in a SQLite file, shared by the processes of one host. It may be the application's own.

    `":memory:"` in place of a path keeps them in this object alone. `synchronous` is SQLite's
    setting: below `"FULL"`, a power cut can undo the last commits. `busy_timeout` is how long a
    call waits for another transaction's write lock before it raises `StoreUnavailable`.
    """

    @reject_unknown_kwargs
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        auto_migrate: bool = True,
        bounds: Bounds = Bounds(),
        history: HistoryPolicy = HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL,
        synchronous: Literal["OFF", "NORMAL", "FULL", "EXTRA"] = "FULL",
        busy_timeout: Duration = BUSY_TIMEOUT,
    ) -> None:
        levels = ("OFF", "NORMAL", "FULL", "EXTRA")
        check_choice(synchronous, "synchronous", levels, ConfigurationError)
        seconds = span(busy_timeout, "busy_timeout", ConfigurationError) / SECOND
        connections = Connections(path, synchronous, seconds)
        super().__init__(
            lambda recording: SQLiteBackend(connections, recording, auto_migrate),
            auto_migrate,
            bounds,
            history,
        )
