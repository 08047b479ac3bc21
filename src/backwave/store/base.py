"""A store as an application sees it: its options, and its lifetime."""

import asyncio
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, TypeVar

from backwave.core.checks import check_type
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.store.contract import Backend
from backwave.store.engine import Engine
from backwave.store.rows import Recording

T = TypeVar("T")

_YES = ("1", "true", "yes", "on")


def recording_for(bounds: Bounds, history: HistoryPolicy) -> tuple[HistoryPolicy, Recording]:
    """The policy in effect, and what a backend records under it."""
    check_type(bounds, "bounds", Bounds)
    check_type(history, "history", HistoryPolicy)
    if os.environ.get("BACKWAVE_DISABLE_FAILURE_DETAIL", "").strip().lower() in _YES:
        history = min(history, HistoryPolicy.TRANSITIONS)
    return history, Recording(
        keep=bounds.max_transitions_per_job if history else 0,
        detail=history is HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL,
    )


class Store:
    """Where an app keeps its jobs: a `PostgresStore` or a `SQLiteStore`. Not for subclassing."""

    _engine: Engine
    _hooks: Sequence[Callable[[Any], Any]] = ()
    """Like the app's `around_job` hooks, and outside them. Observers run inside them too."""

    _has_ambient_transactions = False
    _address: Hashable = None
    """What the application's own connections to this database may be known by."""

    def __init__(
        self,
        backend: Callable[[Recording], Backend],
        auto_migrate: bool,
        bounds: Bounds,
        history: HistoryPolicy,
    ) -> None:
        check_type(auto_migrate, "auto_migrate", bool)
        history, recording = recording_for(bounds, history)
        self._engine = Engine(backend(recording), auto_migrate, bounds, history)

    @property
    def bounds(self) -> Bounds:
        """The sizes past which this store rejects, clamps or truncates."""
        return self._engine.bounds

    @property
    def history(self) -> HistoryPolicy:
        """The policy in effect, which `BACKWAVE_DISABLE_FAILURE_DETAIL` may have lowered."""
        return self._engine.history

    @property
    def supports_transactional_enqueue(self) -> bool:
        """Whether `tx=` works: on PostgreSQL and on a SQLite file, but not in memory."""
        return self._engine.can_enlist

    def close(self) -> None:
        """Close the store's connections. A later use opens new ones."""
        self._engine.close()

    async def aclose(self) -> None:
        """The async form of `close`."""
        await asyncio.to_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.aclose()

    def _ambient_transaction(self) -> object | None:
        """The transaction that an enqueue with no `tx=` joins."""
        return None

    async def _on_waiting_thread(self, work: Callable[[], T]) -> T | None:
        """Do `work` on a thread that waits for this coroutine. None if there is none."""
        return None

    def _is_in_own_transaction(self) -> bool:
        """Whether the ambient transaction is the application's, and not one around a whole test."""
        return False

    def _is_in_atomic_block(self) -> bool:
        """Whether each of this thread's calls to the store could yet be rolled back."""
        return False


def engine_of(store: Store) -> Engine:
    return store._engine  # noqa: SLF001


def hooks_of(store: Store) -> Sequence[Callable[[Any], Any]]:
    return store._hooks  # noqa: SLF001


def ambient_transaction(store: Store) -> object | None:
    return store._ambient_transaction()  # noqa: SLF001


async def on_ambient_transaction(store: Store, work: Callable[[object], T]) -> T | None:
    """Do `work` in the transaction of a thread that awaits this coroutine, or return None."""

    def on_that_thread() -> T | None:
        return None if (tx := ambient_transaction(store)) is None else work(tx)

    return await on_waiting_thread(store, on_that_thread)


async def on_waiting_thread(store: Store, work: Callable[[], T]) -> T | None:
    return await store._on_waiting_thread(work)  # noqa: SLF001


def has_ambient_transactions(store: Store) -> bool:
    return store._has_ambient_transactions  # noqa: SLF001


def is_in_own_transaction(store: Store) -> bool:
    return store._is_in_own_transaction()  # noqa: SLF001


def address_of(store: Store) -> Hashable:
    return store._address  # noqa: SLF001


def is_in_atomic_block(store: Store) -> bool:
    return store._is_in_atomic_block()  # noqa: SLF001
