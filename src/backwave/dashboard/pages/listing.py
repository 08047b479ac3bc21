"""A page of a list that may be spread over shards."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from typing import Any, Generic, TypeVar

from backwave.dashboard.context import PAGE_SIZE, PageContext

T = TypeVar("T")


@dataclass(frozen=True)
class Listing(Generic[T]):
    rows: list[tuple[str | None, T]]
    """Each with its shard, on a page about all of them."""
    more: dict[str | None, T | None]
    """For each store that has more: the last of its rows on this page, if any."""


def listed(
    context: PageContext,
    read: Callable[[PageContext, int], list[T]],
    order: Callable[[T], Any],
    *,
    reverse: bool = True,
) -> Listing[T]:
    """`read` gives up to so many of one store's, and `order` merges those of several."""
    found = context.each(lambda one: (read(one, one.page_size + 1), one.page_size))
    pages = [[(shard, row) for row in own[:size]] for shard, (own, size) in found.items()]
    rows = [*islice(merge(*pages, key=lambda each: order(each[1]), reverse=reverse), PAGE_SIZE)]
    shown, last = Counter(shard for shard, _ in rows), dict(rows)
    return Listing(rows, {x: last.get(x) for x, (own, _) in found.items() if own[shown[x] :]})
