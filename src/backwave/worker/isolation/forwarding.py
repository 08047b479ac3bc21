"""A child's store calls, which the worker makes for it, so that a child opens no connection."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any, cast

from backwave.store import forks
from backwave.store.actions import ActionLog
from backwave.store.base import Store, engine_of, is_in_atomic_block
from backwave.store.contract import Backend
from backwave.store.engine import Engine
from backwave.store.reader import query_of, reading_through

_LOCAL = ("enlist", "complete", "close", "migration_sql")
"""The prefixes of the methods that need no connection of the store's."""
_QUERY = "query"


def forward(store: Store, call: Callable[..., Any]) -> None:
    """In a child. `call` takes the arguments of `perform`, after the engine."""
    engine = engine_of(store)
    engine.close()  # The app's import may have used it.
    engine.raw_backend = cast(Backend, _ForwardingBackend(store, engine.raw_backend, call))


def perform(engine: Engine, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In the worker."""
    backend = engine.backend
    if method == "learn":
        backend.place.learn()
    if method in ("open", "learn"):
        return backend.place.learnt()
    if method == _QUERY:
        return query_of(backend.reader)(*args, **kwargs)
    return attrgetter(method)(backend)(*args, **kwargs)


class _ForwardingActions:
    def __init__(self, local: ActionLog, route: Callable[..., Any]) -> None:
        self._local = local
        self._route = route

    def __getattr__(self, name: str) -> Any:
        return functools.partial(self._route, f"actions.{name}", getattr(self._local, name))


class _ForwardingBackend:
    def __init__(self, store: Store, local: Backend, call: Callable[..., Any]) -> None:
        self._store = store
        self._local = local
        self._call = call
        self._depth = forks.depth
        query = functools.partial(self._route, _QUERY, query_of(local.reader))
        self.reader = reading_through(local.reader, query)
        self.actions = _ForwardingActions(local.actions, self._route)
        self._learn_locally = local.place.learn
        vars(local.place)["learn"] = self._learn

    def open(self, auto_migrate: bool) -> None:
        if forks.depth != self._depth:
            self._local.open(auto_migrate)
        else:
            self._local.place.adopt(self._call("open", (), {}))

    def subscribe(self, subscriptions: object) -> None:
        """The worker has done so."""

    async def try_enqueue(self, now: int, batch: object) -> None:
        """A call to the worker blocks, so it needs a thread."""

    def _learn(self) -> None:
        if forks.depth != self._depth:
            self._learn_locally()
        else:
            self._local.place.adopt(self._call("learn", (), {}))

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._local, name)
        if name.startswith(_LOCAL) or not callable(found):
            return found
        return functools.partial(self._route, name, found)

    def _route(self, method: str, local: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        # A fork has no link to the worker. Inside `atomic()`, a call is on Django's connection.
        if forks.depth != self._depth or is_in_atomic_block(self._store):
            return local(*args, **kwargs)
        return self._call(method, args, kwargs)
