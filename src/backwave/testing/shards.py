"""Giving each of an app's stores a stand-in, for as long as a harness is open."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from backwave.core.checks import check_type
from backwave.core.errors import ConfigurationError, UnsupportedTransaction
from backwave.jobs.app_context import AppContext
from backwave.store.base import Store, address_of, engine_of
from backwave.store.handles import handle_for
from backwave.store.handles.kinds import SyncHandle
from backwave.store.places import without_user
from backwave.store.scripts import run
from backwave.testing.stores import MemoryStore, StandIn, real_source


def given_stores(app_context: AppContext, given: object) -> dict[str | None, Store]:
    """A harness's `store`, by shard. Empty if jobs are to be kept in memory."""
    if given is None:
        return {}
    shards = app_context.shards
    if shards and not (isinstance(given, Mapping) and given.keys() == shards.keys()):
        raise ConfigurationError(
            f"The app has {shards.listed()}, so a harness's store is a dict with one for each, "
            "as in {name: app.shard(name).store for name in app.shards}."
        )
    stores: dict[Any, Any] = {**given} if shards and isinstance(given, Mapping) else {None: given}
    for store in stores.values():
        check_type(store, "A harness's store", Store)
    return stores


def stand_in(
    app_context: AppContext,
    stores: Mapping[str | None, Store],
    admit: Callable[[], None],
    stack: ExitStack,
) -> None:
    shards, reals = app_context.shards, {}
    for each in app_context.each_store():
        source = real_source(each.source)
        # Which shard a transaction is on can only be told from the real ones.
        reals[each] = real = source.build() if shards and not stores else source.store
        store = stores.get(each.shard) or stack.enter_context(
            MemoryStore(real, joins_as_real=bool(shards))
        )
        stack.callback(setattr, each, "source", each.source)
        each.source = StandIn(store, each.source, admit)
    stack.callback(shards.reset, shards.locate)
    shards.reset(None if stores else lambda tx: _shards_of(tx, reals))


def _shards_of(tx: object, reals: Mapping[AppContext, Any]) -> Sequence[AppContext]:
    """As far as that shows without connecting. A mock is on none, so the call must name one."""
    with suppress(UnsupportedTransaction):
        handle = handle_for(tx, ("PostgreSQL", "SQLite"))
        if (address := without_user(handle.address())) is not None:
            return [shard for shard, real in reals.items() if address_of(real) == address]
        if handle.dialect == "SQLite" and isinstance(handle, SyncHandle):
            places = {shard: engine_of(real).raw_backend.place for shard, real in reals.items()}
            files = {shard: place for shard, place in places.items() if not place.is_remote}
            return [
                shard for shard, file in files.items() if file.is_at(run(file.ask(()), handle)[0])
            ]
    return ()
