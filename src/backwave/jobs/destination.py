"""What a call says of where its job goes. Most say nothing, or give only a transaction."""

from msgspec import Struct

from backwave.core.errors import InvalidArguments


class Destination(Struct, frozen=True):
    """It is carried in place of the bare transaction, once a shard has been named."""

    tx: object = None
    shard: str | None = None
    parents_shard: str | None = None


def destination_of(tx: object) -> Destination:
    return tx if type(tx) is Destination else Destination(tx)


def redirected(before: object, tx: object, shard: str | None, parents_shard: str | None) -> object:
    """`before`, with each part that is given replaced."""
    if shard is None and parents_shard is None and type(before) is not Destination:
        return before if tx is None else tx
    old = destination_of(before)
    return Destination(
        old.tx if tx is None else tx, shard or old.shard, parents_shard or old.parents_shard
    )


def combined(one: object, other: object) -> object:
    """Where two calls go that are to be stored together."""
    first, second = destination_of(one), destination_of(other)
    if first.tx is not None and second.tx is not None and first.tx is not second.tx:
        raise InvalidArguments("These calls name different transactions: give them one.")
    if first.shard and second.shard and first.shard != second.shard:
        raise InvalidArguments(
            f"These calls name shards {first.shard!r} and {second.shard!r}, but they are stored in "
            "one transaction: enqueue each shard's calls separately."
        )
    parents_shard = shard_of_parents(first.parents_shard, second.parents_shard)
    return redirected(one, second.tx, second.shard, parents_shard)


def shard_of_parents(*shards: str | None) -> str | None:
    named = sorted({shard for shard in shards if shard is not None})
    if len(named) > 1:
        raise InvalidArguments(
            f"The parents are on shards {named[0]!r} and {named[1]!r}, but a job waits only for "
            "jobs of its own shard."
        )
    return named[0] if named else None
