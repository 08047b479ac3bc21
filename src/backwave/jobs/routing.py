"""Choosing the shard of an enqueue or a signal, and having it sent there."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from backwave.core.errors import ConfigurationError, InvalidArguments, SchemaError, WrongDatabase
from backwave.jobs import locating
from backwave.jobs.app_context import AppContext
from backwave.jobs.destination import Destination, destination_of
from backwave.store.base import is_in_own_transaction, on_waiting_thread
from backwave.store.handles import arun_enlisted, run_enlisted

T = TypeVar("T")


def send(app_context: AppContext, to: object, write: Callable[[AppContext, object], T]) -> T:
    """Call `write` with the shard and the bare transaction."""
    where = _checked(app_context, to)
    if not app_context.shards:
        return write(app_context, where.tx)
    if where.tx is None:
        return write(_choose(app_context, where, _in_transaction(app_context, where)), None)
    if locate := app_context.shards.locate:
        return write(_choose(app_context, where, locate(where.tx)), where.tx)
    search = locating.Search(app_context.shards, where.tx, where.shard or where.parents_shard)
    try:
        if guess := search.guess():
            return write(_choose(app_context, where, guess), where.tx)
    except (WrongDatabase, SchemaError) as error:
        search.forget(error)
    found = run_enlisted(search.ask(), where.tx, search.dialect)
    return write(_choose(app_context, where, found), where.tx)


async def asend(
    app_context: AppContext, to: object, write: Callable[[AppContext, object], Awaitable[T]]
) -> T:
    where = _checked(app_context, to)
    if not app_context.shards:
        return await write(app_context, where.tx)
    if where.tx is None:
        stores = [] if where.shard else app_context.shards.ambient
        among = None
        if stores:
            among = await on_waiting_thread(
                stores[0].store, lambda: _in_transaction(app_context, where)
            )
        return await write(_choose(app_context, where, among or ()), None)
    if locate := app_context.shards.locate:
        return await write(_choose(app_context, where, locate(where.tx)), where.tx)
    search = locating.Search(app_context.shards, where.tx, where.shard or where.parents_shard)
    try:
        if guess := search.guess():
            return await write(_choose(app_context, where, guess), where.tx)
    except (WrongDatabase, SchemaError) as error:
        search.forget(error)
    found = await arun_enlisted(search.ask(), where.tx, search.dialect)
    return await write(_choose(app_context, where, found), where.tx)


def _checked(app_context: AppContext, to: object) -> Destination:
    where = destination_of(to)
    if where.shard is not None:
        app_context.named(where.shard)
    if app_context.shard is None:
        return where
    return Destination(where.tx, app_context.shard, where.parents_shard)


def _in_transaction(app_context: AppContext, where: Destination) -> list[AppContext]:
    """The shards on which a framework has a transaction open, unless the caller named one."""
    shards = [] if where.shard else app_context.shards.ambient
    return [shard for shard in shards if is_in_own_transaction(shard.store)]


def _choose(app_context: AppContext, where: Destination, among: Sequence[AppContext]) -> AppContext:
    """`among` are the shards that the transaction is on, if there is one."""
    shards = app_context.shards
    if where.shard is not None:
        chosen = shards[where.shard]
        if among and chosen not in among:
            raise WrongDatabase(
                f"The transaction is on {shards.listed(among)}, and not on {where.shard!r}, so "
                "nothing was written: pass a transaction on that shard, or leave one of them out."
            )
    elif len(among) == 1:
        chosen = among[0]
    else:
        hints = (app_context.implied(), shards.get(where.parents_shard or ""))
        fitting = [hint for hint in hints if hint and (not among or hint in among)]
        if not fitting:
            why = "A transaction is open on" if among else "The app has"
            raise ConfigurationError(
                f"{why} {shards.listed(among)}, and this call does not say which it is for: "
                + ("write" if among else "pass `tx=`, or write")
                + " `job.using(shard=...)` or `app.shard(...)`."
            )
        chosen = fitting[0]
    if where.parents_shard not in (None, chosen.shard):
        raise InvalidArguments(
            f"The job goes to shard {chosen.shard!r}, but its parent is on "
            f"{where.parents_shard!r}: a job waits only for jobs of its own shard."
        )
    return chosen
