"""An app with several stores: a context for each shard, and one for the app that stands for all."""

import functools
import inspect
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from backwave.core.checks import check_text
from backwave.core.errors import ConfigurationError
from backwave.jobs.app_context import AppContext
from backwave.jobs.current import attempt_of, running
from backwave.jobs.store_source import StoreSource
from backwave.store.base import Store
from backwave.store.engine import Engine

F = TypeVar("F", bound=Callable[..., Any])

observed: ContextVar[AppContext] = ContextVar("backwave.observed")
"""The context of the store whose transitions an observer is being given."""


class ShardContext(AppContext):
    def __init__(self, name: str, source: StoreSource, app: AppContext) -> None:
        vars(self).update(vars(app))  # The jobs, subscriptions and budgets are the same objects.
        self.source = source
        self.shard = name

    @property
    def engine(self) -> Engine:
        engine = super().engine
        if not engine.raw_backend.place.is_shard:
            engine.raw_backend.place.become_shard(self.shards.connections)
        return engine


class WholeContext(AppContext):
    """It has no store of its own, and uses that of the running job's shard."""

    def add_shards(self, sources: Mapping[str, StoreSource]) -> None:
        if not sources:
            raise ConfigurationError('App needs at least one shard, as in App({"eu": url}).')
        for name, source in sources.items():
            if "," in check_text(name, "A shard's name", 63, error=ConfigurationError):
                raise ConfigurationError(f"Shard {name!r} has a comma in its name: rename it.")
            self.shards[name] = ShardContext(name, source, self)

    @property
    def store(self) -> Store:
        return self.chosen().store

    @property
    def engine(self) -> Engine:
        return self.chosen().engine

    @property
    def max_payload_bytes(self) -> int:
        return max(shard.max_payload_bytes for shard in self.shards.values())

    def implied(self) -> AppContext | None:
        job = running.get(None)
        served = attempt_of(job).app_context if job else observed.get(None)
        if served is not None and served.shards is self.shards:
            return served
        return next(iter(self.shards.values())) if len(self.shards) == 1 else None


def on_its_shard(method: F) -> F:
    """For a monitor's or admin's method: a result as its first argument says which shard."""
    first = list(inspect.signature(method).parameters)[1]

    @functools.wraps(method)
    def routed(self: Any, *args: Any, **kwargs: Any) -> Any:
        app_context: AppContext = self._app_context
        if app_context.shards:
            self = type(self)(app_context.holding(args[0] if args else kwargs.get(first)))
        return method(self, *args, **kwargs)

    return cast(F, routed)
