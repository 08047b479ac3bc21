"""The children of a `gather`: what is stored for them, and reading their outputs."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

from msgspec.structs import replace

from backwave.core.conversion import LazyList
from backwave.core.enqueues import Options
from backwave.core.errors import InvalidArguments
from backwave.core.states import JobState
from backwave.jobs.call import Call, on_one_tx, parts_of
from backwave.jobs.costs import warn_if_misspelt
from backwave.jobs.destination import destination_of
from backwave.jobs.durable.errors import CheckpointError, ChildFailed
from backwave.jobs.durable.journal import Journal
from backwave.store.admission import Submission
from backwave.store.durable import CheckpointRow, ChildRow
from backwave.store.reader_rows import JobRow
from backwave.store.rows import Batch

T_co = TypeVar("T_co", covariant=True)

PAGE = 2_000

_REFUSED = {
    "idempotency_key": "idempotency_key",
    "unique_key": "unique_key",
    "debounce_key": "debounce_key",
    "parents": "after",
}


def batch_of(journal: Journal, key: str, given: Iterable[Call]) -> Batch | None:
    """The children as a store takes them, or None if there are none."""
    try:
        calls, tx = on_one_tx(given, None)
    except InvalidArguments as error:
        raise CheckpointError(f"Gather {key!r} cannot start its children. {error}") from None
    where = destination_of(tx)
    if where.shard not in (None, journal.app_context.shard):
        raise CheckpointError(
            f"The children of {key!r} are stored with it, and not on shard {where.shard!r}."
        )
    if where.tx is not None:
        raise CheckpointError(f"The children of {key!r} are stored with it: leave out `tx=`.")
    if not calls:
        return None
    reader = journal.engine.backend.reader
    if not (found := journal.patiently(lambda: reader.jobs([journal.lease.id]))):
        raise journal.stale()
    children, last, inherited = [], None, None
    for options, payload, _ in map(parts_of, calls):
        if inherited is None or options is not last:
            last, inherited = options, _inherited(key, options, found[0])
            for budget, _ in options.cost:
                warn_if_misspelt(budget, tuple(journal.app_context.budgets))
        children.append(Call(inherited, payload))
    origin = journal.app_context.origin(journal.trace_context() if journal.trace_context else None)
    try:
        submission = Submission(children, origin, journal.engine.bounds)
    except InvalidArguments as error:
        raise CheckpointError(f"Gather {key!r} cannot start its children. {error}") from None
    if submission.refusal is not None:
        raise CheckpointError(
            f"A child of {key!r} was refused, so none starts: {submission.refusal.advice}"
        )
    return submission.batch


def _inherited(key: str, options: Options, parent: JobRow) -> Options:
    for field, name in _REFUSED.items():
        if getattr(options, field):
            raise CheckpointError(
                f"A child of {key!r} cannot have `{name}`: each is a new job, stored once, "
                "that waits for no job outside."
            )
    if options.order_key and (options.queue, options.order_key) == (parent.queue, parent.order_key):
        raise CheckpointError(
            f"A child of {key!r} has its parent's order key, so each would wait for the other."
        )
    return replace(
        options,
        priority=options.priority if options.priority_is_set else parent.priority,
        tags=options.tags or parent.tags or (),
        limit_key=options.limit_key or parent.limit_key,
    )


def failure_of(journal: Journal, gather: CheckpointRow, child_id: int) -> ChildFailed:
    child = _page(journal, gather, child_id - 1, 0, 1)[0]
    return ChildFailed(child.id, child.name, child.state, child.error)


def _page(
    journal: Journal, gather: CheckpointRow, after: int, skip: int, limit: int
) -> list[ChildRow]:
    backend, job_id = journal.engine.backend, journal.lease.id
    if page := journal.patiently(lambda: backend.children(job_id, gather.id, after, skip, limit)):
        return page
    raise _purged(gather)


def _purged(gather: CheckpointRow) -> CheckpointError:
    return CheckpointError(
        f"Children of {gather.key!r} have been purged: retry the job from that checkpoint."
    )


class Outputs(Sequence[T_co], LazyList):
    """What the children of a `gather` returned, in the order of their calls.

    It holds one page, and reads the others as they are needed. With `async for`, that does not
    block the event loop.
    """

    def __init__(self, journal: Journal, gather: CheckpointRow) -> None:
        self._journal = journal
        self._gather = gather
        self._length = gather.children or 0
        self._held: tuple[int, list[ChildRow]] = (0, [])
        """The index of a page's first child, and the page."""
        if self._length:
            self._turn_to(0)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> T_co: ...
    @overload
    def __getitem__(self, index: slice) -> list[T_co]: ...
    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(self._length)[index]
        if isinstance(chosen, range):
            return [self[each] for each in chosen]
        start, page = self._held
        if not start <= chosen < start + len(page):
            start, page = self._turn_to(chosen)
        child = page[chosen - start]
        if child.state is not JobState.SUCCEEDED:
            return ChildFailed(child.id, child.name, child.state, child.error)
        return self._journal.app_context.decode_output(child.name, child.output)

    def __iter__(self) -> Iterator[T_co]:
        return map(self.__getitem__, range(self._length))

    async def __aiter__(self) -> AsyncIterator[T_co]:
        for index in range(self._length):
            start, page = self._held
            if not start <= index < start + len(page):
                await asyncio.to_thread(self._turn_to, index)
            yield self[index]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Outputs | list):
            return NotImplemented
        return len(self) == len(other) and all(a == b for a, b in zip(self, other, strict=True))

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<outputs of the {self._length:,} children of {self._gather.key!r}>"

    def _turn_to(self, index: int) -> tuple[int, list[ChildRow]]:
        start, page = self._held
        if page and index == start + len(page):
            start, page = index, _page(self._journal, self._gather, page[-1].id, 0, PAGE)
        else:
            start = index - index % PAGE  # So that going backwards reads each page once too.
            page = _page(self._journal, self._gather, 0, start, PAGE)
            if index >= start + len(page):
                start, page = index, _page(self._journal, self._gather, 0, index, PAGE)
        self._held = start, page
        return start, page
