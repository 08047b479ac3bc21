"""What an app's jobs, monitor, admin and workers share: its store, its clock and its jobs."""

import functools
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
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
from backwave.store.base import Store, engine_of, has_ambient_transactions
from backwave.store.engine import Engine
from backwave.store.scripts import Dialect

MAX_CONTEXT_BYTES = 8_192
_MAX_LISTED = 20


class Shards(dict[str, "AppContext"]):
    """An app's shards by name, and what they have in common. Empty for an app with one store."""

    def __init__(self) -> None:
        self.connections: dict[Hashable, Any] = {}
        """What the schemas of one database share."""
        self.by_address: dict[Hashable, list[AppContext]] = {}
        """Where the callers' connections have been found to lead."""
        self.locate: Callable[[object], Sequence[AppContext]] | None = None
        """A harness's way to tell which of them a transaction is on."""

    def reset(self, locate: "Callable[[object], Sequence[AppContext]] | None") -> None:
        """Their stores have been replaced."""
        self.locate = locate
        self.by_address.clear()
        for name in ("dialects", "ambient"):
            vars(self).pop(name, None)

    @functools.cached_property
    def dialects(self) -> list[Dialect]:
        return sorted({shard.engine.raw_backend.dialect for shard in self.values()})

    @functools.cached_property
    def ambient(self) -> list["AppContext"]:
        """Those whose stores join a framework's transactions."""
        return [shard for shard in self.values() if has_ambient_transactions(shard.store)]

    def listed(self, some: Sequence["AppContext"] = ()) -> str:
        """These shards, or all, for a message."""
        names = [repr(shard.shard) for shard in some or self.values()]
        if len(names) > _MAX_LISTED:
            names[_MAX_LISTED:] = [f"{len(names) - _MAX_LISTED} more"]
        *most, last = names
        return f"shards {', '.join(most)} and {last}" if most else f"shard {last}"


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
        self.shards = Shards()
        self.shard: str | None = None
        """The name of the one shard that this context is for."""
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

    @property
    def max_payload_bytes(self) -> int:
        return self.store.bounds.max_payload_bytes

    def each_store(self) -> list["AppContext"]:
        """The context of each shard, or else this one."""
        return list(self.shards.values()) or [self]

    def implied(self) -> "AppContext | None":
        """The context of the store that is meant when a call names none, if that can be known."""
        return self

    def chosen(self) -> "AppContext":
        if (implied := self.implied()) is None:
            raise ConfigurationError(
                f"The app has {self.shards.listed()}, and this call does not say which it is for: "
                f"make it on one, as in `app.shard({next(iter(self.shards))!r}).monitor`."
            )
        return implied

    def named(self, shard: str) -> "AppContext":
        if not self.shards:
            raise ConfigurationError(
                f"There is no shard {shard!r:.80}, since the app has one store: leave it out, "
                "or give the app a dict of stores."
            )
        if not isinstance(shard, str) or shard not in self.shards:
            raise ConfigurationError(
                f"There is no shard {shard!r:.80}: the app has {self.shards.listed()}."
            )
        if self.shard not in (None, shard):
            raise InvalidArguments(
                f"That belongs to shard {shard!r}, but the call was made on shard {self.shard!r}."
            )
        return self.shards[shard]

    def holding(self, result: object) -> "AppContext":
        """The shard that a result names. A bare id names none."""
        shard = getattr(result, "shard", None)
        return self.chosen() if shard is None else self.named(shard)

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
