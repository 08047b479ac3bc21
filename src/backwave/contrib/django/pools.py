"""Django's connection pool is sized for requests, and a job holds its connection until it ends."""

import threading
from typing import Any
from weakref import WeakSet

from django.db import connections

from backwave.jobs.current import running

_adapted: WeakSet[Any] = WeakSet()
_adapting = threading.Lock()


def adapt_pools() -> None:
    """Before a job, so that no job fails only because the others have all the connections."""
    for alias, database in connections.settings.items():
        if options := database["OPTIONS"].get("pool"):
            wrapper: Any = connections[alias]
            if wrapper.vendor == "postgresql" and (pool := wrapper.pool) not in _adapted:
                may_grow = options is True or options.get("max_size") is None
                _adapt(pool, may_grow)


def _adapt(pool: Any, may_grow: bool) -> None:
    with _adapting:
        if pool not in _adapted:
            lender = _JobLender(pool, may_grow)
            pool.getconn, pool.putconn = lender.getconn, lender.putconn
            _adapted.add(pool)


class _JobLender:
    """Grows the pool by one for each job that asks. If `max_size` was set, jobs wait instead."""

    def __init__(self, pool: Any, may_grow: bool) -> None:
        self._pool = pool
        self._may_grow = may_grow
        self._own_size = pool.max_size
        self._getconn, self._putconn = pool.getconn, pool.putconn
        self._lock = threading.Lock()
        self._asking = 0
        self._with_jobs: WeakSet[Any] = WeakSet()

    def getconn(self, timeout: float | None = None) -> Any:
        from psycopg_pool import PoolTimeout  # Installed only where a pool is used.

        if (job := running.get(None)) is None:
            return self._getconn(timeout)
        with self._lock:
            self._asking += 1
            needed = self._own_size + self._asking + len(self._with_jobs)
            if self._may_grow and needed > self._pool.max_size:
                self._pool.resize(self._pool.min_size, needed)
        try:
            while True:
                was_in_use = bool(self._with_jobs)
                try:
                    connection = self._getconn(timeout)
                except PoolTimeout:
                    # With no job to wait for, the database is down or others have the pool.
                    if job.cancelled or not (was_in_use or self._with_jobs):
                        raise
                else:
                    self._with_jobs.add(connection)
                    return connection
        finally:
            with self._lock:
                self._asking -= 1

    def putconn(self, connection: Any) -> None:
        self._with_jobs.discard(connection)
        self._putconn(connection)
