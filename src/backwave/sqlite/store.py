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
    """Keeps jobs in a SQLite file, which the processes of one host can share.

    An invalid option raises `ConfigurationError`.

    Args:
        path: The file, which may be the application's own. Its folder must exist. `":memory:"`
            keeps the jobs in this object alone.
        auto_migrate: By default, the first use creates or upgrades the tables. With `False`,
            missing tables raise `SchemaError`.
        bounds: The size limits, `Bounds()` by default.
        history: What is recorded of each job's past. The default is every transition, with
            tracebacks.
        synchronous: The default, `"FULL"`, flushes every commit to disk. `"NORMAL"` is faster and
            survives a crash of the process, but a power cut can undo the last commits, so that jobs
            vanish or run again. With `"OFF"`, a power cut can damage the file.
        busy_timeout: How long a call waits for another transaction's write lock, 10 seconds by
            default. It then raises `StoreUnavailable`.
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
