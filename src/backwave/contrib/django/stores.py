"""A store that follows `DATABASES`, which the test runner changes after the app is built."""

from collections.abc import Callable, Hashable
from typing import Any, Literal, TypeVar
from weakref import WeakSet

from asgiref.sync import sync_to_async
from django.db import connections

from backwave.contrib.django import on_postgres, on_sqlite
from backwave.contrib.django.hygiene import healthy_connections
from backwave.contrib.django.joining import is_awaited_by_a_thread, is_in_own_atomic_block
from backwave.core.checks import check_type, nearest, reject_unknown_kwargs
from backwave.core.errors import ConfigurationError
from backwave.core.instants import Duration
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.postgres.address import Dsn
from backwave.store.base import Store, recording_for
from backwave.store.engine import Engine

T = TypeVar("T")

_VENDORS = {"postgresql": on_postgres, "sqlite": on_sqlite}
_WHERE = ("NAME", "HOST", "PORT")
"""The settings that identify a database. Credentials are left out, because they may rotate."""

_stores: WeakSet["DjangoStore"] = WeakSet()


@reject_unknown_kwargs
def store(
    alias: str = "default",
    *,
    bounds: Bounds = Bounds(),
    history: HistoryPolicy = HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL,
    schema: str = "backwave",
    hints: bool = True,
    listen_dsn: Dsn | None = None,
    pool_size: int = 5,
    synchronous: Literal["OFF", "NORMAL", "FULL", "EXTRA"] = "FULL",
    busy_timeout: Duration = 10,
) -> Store:
    """Return a store on one of Django's databases. Inside `atomic()`, it joins the transaction.

    Options for the other kind of database are ignored.

    Args:
        alias: The key in `DATABASES`, `"default"` by default.
        bounds: See `PostgresStore`.
        history: See `PostgresStore`.
        schema: See `PostgresStore`.
        hints: See `PostgresStore`.
        listen_dsn: See `PostgresStore`.
        pool_size: See `PostgresStore`.
        synchronous: See `SQLiteStore`.
        busy_timeout: See `SQLiteStore`.
    """
    check_type(alias, "alias", str)
    options: dict[str, dict[str, Any]] = {
        "postgresql": {
            "schema": schema,
            "hints": hints,
            "listen_dsn": listen_dsn,
            "pool_size": pool_size,
        },
        "sqlite": {"synchronous": synchronous, "busy_timeout": busy_timeout},
    }
    return DjangoStore(alias, bounds, history, options)


class DjangoStore(Store):
    _hooks = (healthy_connections,)
    _has_ambient_transactions = True

    def __init__(
        self, alias: str, bounds: Bounds, history: HistoryPolicy, options: dict[str, dict[str, Any]]
    ) -> None:
        self._alias = self._address = alias
        self._bounds = bounds
        self._history, self._recording = recording_for(bounds, history)
        self._options = options
        self._engines: dict[Hashable, Engine] = {}
        _stores.add(self)

    @property
    def _engine(self) -> Engine:  # type: ignore[override]
        place = tuple(map(self._settings().get, _WHERE))
        return self._engines.get(place) or self._move_to(place)

    def close(self) -> None:
        for engine in list(self._engines.values()):
            engine.close()

    def _forget(self) -> None:
        """A database of the same name may come back empty."""
        self.close()
        self._engines.clear()

    def _empty(self) -> None:
        connection, backend = connections[self._alias], self._engine.raw_backend
        _VENDORS[connection.vendor].empty(connection, backend)

    def _ambient_transaction(self) -> object | None:
        connection = connections[self._alias]
        if connection.connection is None:
            return None if connection.settings_dict["AUTOCOMMIT"] else connection
        return None if connection.autocommit else connection

    async def _on_waiting_thread(self, work: Callable[[], T]) -> T | None:
        return await sync_to_async(work)() if is_awaited_by_a_thread() else None

    def _is_in_own_transaction(self) -> bool:
        if connections[self._alias].in_atomic_block:
            return self._is_in_atomic_block()
        return self._ambient_transaction() is not None

    def _is_in_atomic_block(self) -> bool:
        return is_in_own_atomic_block(self._alias)

    def _settings(self) -> Any:
        try:
            return connections.settings[self._alias]
        except KeyError:
            advice = nearest(self._alias, connections.settings)
            raise ConfigurationError(f"DATABASES has no alias {self._alias!r}: {advice}") from None

    def _move_to(self, place: Hashable) -> Engine:
        connection = connections[self._alias]
        if (vendor := _VENDORS.get(connection.vendor)) is None:
            raise ConfigurationError(
                f"DATABASES[{self._alias!r}] is {connection.display_name}, and backwave needs "
                "PostgreSQL or SQLite: add a database of that kind, and pass its alias to store()."
            )
        backend = vendor.backend(connection, self._recording, **self._options[connection.vendor])
        engine = vendor.DjangoEngine(self._alias, backend, self._bounds, self._history)
        for old in self._engines.keys() - {place}:
            if left := self._engines.pop(old, None):
                left.close()
        return self._engines.setdefault(place, engine)


def on(alias: str) -> list[DjangoStore]:
    return [each for each in _stores if each._alias == alias]  # noqa: SLF001


def forget(store: DjangoStore) -> None:
    store._forget()  # noqa: SLF001


def empty(store: DjangoStore) -> None:
    store._empty()  # noqa: SLF001
