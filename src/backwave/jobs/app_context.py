"""What an app's jobs, monitor, admin and workers share: its store, clock and declarations."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec

from backwave.core.codec import TooLarge, encode_plain
from backwave.core.enqueues import Origin
from backwave.core.errors import ConfigurationError, InvalidArguments
from backwave.core.instants import Clock, instant
from backwave.core.records import Subscription
from backwave.core.settings import HistoryPolicy, Retention
from backwave.store.base import Store
from backwave.store.engine import Engine
from backwave.store.forks import reset_after_fork

if TYPE_CHECKING:
    from backwave.jobs.current import CurrentJob
    from backwave.jobs.job import Job

MAX_CONTEXT_BYTES = 8_192

Around: TypeAlias = Callable[
    ["CurrentJob"], AbstractContextManager[object] | AbstractAsyncContextManager[object]
]


class AppContext:
    def __init__(
        self,
        source: Store | Callable[[], Store],
        clock: Clock | None,
        retention: Retention,
        context: Callable[[], Mapping[str, object]] | None,
    ) -> None:
        self.jobs: dict[str, Job[..., Any]] = {}
        self.around: list[Around] = []
        self.subscriptions: list[Subscription] = []
        self.retention = retention
        self.clock = clock
        self.stand_in: Store | None = None
        """Takes the store's place while a test harness is open."""
        self._context = context
        self._source = source
        self._store = source if isinstance(source, Store) else None
        self._lock = threading.RLock()
        reset_after_fork(self)

    @property
    def store(self) -> Store:
        return self.stand_in or self._store or self._build_store()

    @property
    def engine(self) -> Engine:
        engine = self.store._engine
        if self.subscriptions and engine.history is not HistoryPolicy.OFF:
            engine.subscribe(self.subscriptions)
        return engine

    def now(self) -> int:
        if self.clock is None:
            return time.time_ns() // 1_000
        return instant(self.clock(), "What the app's clock returned", ConfigurationError)

    def origin(self, trace: str | None = None) -> Origin:
        """Captured in the caller's own thread or task, where its context variables are."""
        captured = self._context and self._context()
        if not captured:
            return Origin(self.now(), None, trace)
        if not isinstance(captured, Mapping):
            kind = type(captured).__name__
            raise ConfigurationError(f"The app's context function must return a dict, not {kind}.")
        try:
            context = encode_plain(dict(captured), "The app's context", MAX_CONTEXT_BYTES)
        except TooLarge as refusal:
            raise InvalidArguments(
                f"The app's context is {refusal.size} bytes: keep it to {MAX_CONTEXT_BYTES}, "
                "and pass the rest as arguments."
            ) from None
        return Origin(self.now(), context, trace)

    def decode_output(self, name: str, output: str | None) -> Any:
        """As the handler's return type if this app declares the job; else as plain JSON data."""
        if output is None:
            return None
        job = self.jobs.get(name)
        return job._codec.decode_output(output) if job else msgspec.json.decode(output)

    def close(self) -> None:
        """A store that was handed over ready-made is its builder's to close."""
        if self._store is not None and self._store is not self._source:
            self._store.close()

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def _build_store(self) -> Store:
        with self._lock:
            if self._store is None:
                store = self._source() if callable(self._source) else self._source
                if not isinstance(store, Store):
                    raise ConfigurationError(
                        f"The function given to App returned {type(store).__name__}: "
                        "make it return a PostgresStore or a SQLiteStore."
                    )
                self._store = store
            return self._store
