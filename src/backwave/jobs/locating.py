"""Finding the shards that a caller's transaction is on.

The connection's address gives a guess, which the write's own statement checks. Only an address that
is new, or a guess that proves wrong, has the database asked where it is.
"""

import functools
import time
from collections.abc import Sequence
from queue import Empty, SimpleQueue

from backwave.core.errors import BackwaveError, WrongDatabase
from backwave.jobs.app_context import AppContext, Shards
from backwave.store.base import address_of
from backwave.store.handles import handle_for
from backwave.store.places import Place, without_user
from backwave.store.scripts import Script
from backwave.store.shared_commits import spawn

_MAX_ADDRESSES = 10_000
_PATIENCE = 1.0
"""Seconds that shards get to say that they are in the same database as one that has been found."""


class Search:
    """`wanted` is the shard that the caller has in mind, if any."""

    def __init__(self, shards: Shards, tx: object, wanted: str | None) -> None:
        self._shards = shards
        self._wanted = shards.get(wanted or "")
        handle = handle_for(tx, shards.dialects)
        self.dialect = next(each for each in shards.dialects if each == handle.dialect)
        self._address = handle.address()

    def guess(self) -> Sequence[AppContext]:
        """Empty if there is none, or if it lacks the wanted shard."""
        shards, address = self._shards, self._address
        if address is None:
            return ()
        if (known := shards.by_address.get(address)) is None:
            server = without_user(address)
            known = [each for each in shards.values() if address_of(each.store) == server]
            if _share_a_schema(known):  # The address leads to several databases.
                known = []
            self._remember(known)
        return known if self._wanted is None or self._wanted in known else ()

    def forget(self, error: BackwaveError) -> None:
        """The guess was wrong. Raises the error again if it has spoilt the transaction."""
        self._remember([])
        if not isinstance(error, WrongDatabase):
            raise error

    def ask(self) -> Script[list[AppContext]]:
        every = {shard: shard.engine.raw_backend for shard in self._shards.values()}
        places = {
            shard: each.place for shard, each in every.items() if each.dialect == self.dialect
        }
        schemas = sorted({place.schema for place in places.values()})
        location, present = yield from next(iter(places.values())).ask(schemas)
        places = {
            shard: place
            for shard, place in places.items()
            if place.schema in present or shard is self._wanted or _is_yet_to_migrate(shard)
        }
        silent: list[AppContext] = []
        if any(place.is_remote for place in places.values()):
            yield functools.partial(_learn, places, location, silent)
        found = [shard for shard, place in places.items() if place.is_at(location)]
        if not found:
            for shard in silent:
                if (yield from places[shard].is_on_replica()):
                    found.append(shard)
        if not found or _share_a_schema(found):
            raise WrongDatabase(self._refusal(found, silent))
        for shard in found:
            places[shard].move_to(location)
        self._remember(found)
        return found

    def _refusal(self, found: list[AppContext], silent: list[AppContext]) -> str:
        listed = self._shards.listed
        if found:
            return (
                f"The transaction fits {listed(found)} alike, so nothing was written: "
                "give each shard a database or a schema of its own."
            )
        text = f"The transaction is on none of the app's {listed()}, so nothing was written: "
        if silent:
            return text + f"check its database, and why {listed(silent)} did not answer."
        return text + "check its database, and that `backwave migrate` has been run there."

    def _remember(self, shards: list[AppContext]) -> None:
        known = self._shards.by_address
        if len(known) >= _MAX_ADDRESSES:
            known.clear()
        if self._address is not None:
            known[self._address] = shards


def _share_a_schema(shards: Sequence[AppContext]) -> bool:
    return len({shard.engine.raw_backend.place.schema for shard in shards}) < len(shards)


def _is_yet_to_migrate(shard: AppContext) -> bool:
    return shard.engine.auto_migrate and not shard.engine.is_open


def _learn(places: dict[AppContext, Place], location: str, silent: list[AppContext]) -> None:
    """Ask the stores where they are, side by side, until each schema has been found once."""
    answers: SimpleQueue[AppContext] = SimpleQueue()

    def ask(shard: AppContext) -> None:
        try:
            places[shard].learn()
        except BackwaveError:
            silent.append(shard)
        finally:
            answers.put(shard)

    found = {place.schema for place in places.values() if place.is_at(location)}
    waiting = {shard for shard, place in places.items() if place.schema not in found}
    for shard in waiting:
        spawn(functools.partial(ask, shard), "backwave-locate")
    deadline = time.monotonic() + _PATIENCE
    while any(places[shard].schema not in found for shard in waiting):
        try:
            shard = answers.get(timeout=max(0, deadline - time.monotonic()) if found else None)
        except Empty:
            return
        waiting.remove(shard)
        if places[shard].is_at(location):
            found.add(places[shard].schema)
            deadline = time.monotonic() + _PATIENCE
