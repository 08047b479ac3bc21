"""What an app's jobs, monitor, admin and workers share: its store, its clock and its jobs."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from backwave.core.codec import TooLarge, encode_plain
from backwave.core.enqueues import Origin
from backwave.core.errors import ConfigurationError, InvalidArguments
from backwave.core.instants import Clock, instant
from backwave.core.plain_codec import decode_plain
from backwave.core.records import Subscription
from backwave.core.settings import HistoryPolicy, Retention
from backwave.jobs.spec import JobSpec
from backwave.jobs.store_source import StoreSource
from backwave.store.base import Store, engine_of
from backwave.store.engine import Engine

MAX_CONTEXT_BYTES = 8_192


class AppContext:
    def __init__(
        self,
        source: StoreSource,
        clock: Clock | None,
        retention: Retention,
        context: Callable[[], Mapping[str, object]] | None,
        raises_refusals: bool = False,
    ) -> None:
        self.jobs: dict[str, JobSpec] = {}
        self.subscriptions: list[Subscription] = []
        self.budgets: dict[str, int] = {}
        """The amounts that the app declares."""
        self.raises_refusals = raises_refusals
        self.retention = retention
        self.clock = clock
        self.source = source
        self._context = context

    @property
    def store(self) -> Store:
        return self.source.store or self.source.build()

    @property
    def engine(self) -> Engine:
        engine = engine_of(self.store)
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
        spec = self.jobs.get(name)
        return spec.codec.decode_output(output) if spec else decode_plain(output)
