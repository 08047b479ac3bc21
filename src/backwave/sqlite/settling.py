"""Passing outcomes on to children, and order keys on to their next jobs."""

import json
from collections import Counter

from backwave.core.records import Settled
from backwave.core.states import Cause, JobState
from backwave.sqlite import durable, moves
from backwave.sqlite.statements import Stamp, Statements, gathered, one
from backwave.store.rows import Note, OutcomeGroup
from backwave.store.scripts import Script

sql = Statements("settle")

_ROUND_COST = 10
"""The least that a round counts for, so that a long chain is bounded too."""
_MOST_CHILDREN = 1_000
"""How many more edges than jobs an outcome meets by itself. It leaves the rest to `settle`."""


def settle(stamp: Stamp, limit: int) -> Script[Settled]:
    left = limit
    # A cancelled child leaves edges of its own, so a cascade goes down one level each round.
    while left > 0 and (count := (yield from _settle_edges(stamp, left))):
        left -= max(count, _ROUND_COST)
    woke = yield from durable.settle_waits(stamp, limit)
    readied = yield from _settle_orders(limit)
    return Settled(woke or readied or left < limit, (yield from moves.unsettled()))


def finish_and_free(stamp: Stamp, ids: list[int], outcome: OutcomeGroup) -> Script[bool]:
    """Finish the jobs, and free the jobs that waited only for them. Returns whether any is due."""
    parents = ids if outcome.state is JobState.SUCCEEDED else []
    ((edges, last_order),) = yield sql.dependents(ids=parents, limit=len(ids) + _MOST_CHILDREN)
    freed = (yield from _meet(stamp, json.loads(edges))) if edges != "[]" else []
    if freed:
        last_order = yield from one(sql.last_order())
    how = outcome.cause, outcome.spent, outcome.notes
    has_loose_ends = yield from moves.finish(stamp, ids, outcome.state, *how)
    if has_loose_ends and (heads := (yield from gathered(sql.next_holders(after=last_order)))):
        yield sql.hold_orders(ids=heads)
        yield sql.make_ready(ids=heads)
        yield sql.drop_held_orders(after=last_order)
        freed += heads
    return bool(freed and (yield from one(sql.any_due(ids=freed, now=stamp.now))))


def _settle_edges(stamp: Stamp, limit: int) -> Script[int]:
    edges = yield from gathered(sql.edges(limit=limit))
    if not edges:
        return 0
    yield sql.drop_edges(last=edges[-1][0])
    unfinished, met, doomed = set(), set(), {}
    for _, parent, child, parent_is_live, state, is_open, despite_parents in edges:
        if parent_is_live:
            unfinished.add(parent)
        elif is_open and (state == JobState.SUCCEEDED or despite_parents):
            met.add((parent, child))
        elif is_open:
            reason = f"Its parent, job {parent}, ended {state}." if stamp.detail else None
            doomed[child] = Note(detail=reason, error=reason)
    if unfinished:
        yield sql.flag_parents(ids=list(unfinished))
    if met:
        yield from _meet(stamp, list(met))
    yield from moves.finish(
        stamp, sorted(doomed), JobState.CANCELLED, Cause.PARENT_FAILED, notes=doomed
    )
    return len(edges)


def _meet(stamp: Stamp, edges: list[tuple[int, int]]) -> Script[list[int]]:
    """Returns the children that have no parent left to wait for."""
    counts = dict(Counter(child for _, child in edges))
    yield sql.meet_edges(edges=edges)
    yield sql.count_parents(counts=counts)
    freed: list[int] = yield from gathered(sql.freed(ids=sorted(counts)))
    if freed:
        yield sql.free(ids=freed, now=stamp.now, keep=stamp.keep)
        yield moves.sql.unsettle_orders(ids=freed)
        yield from moves.observe(stamp, freed, JobState.PENDING)
    return freed


def _settle_orders(limit: int) -> Script[bool]:
    ((last, heads),) = yield sql.heads(limit=limit)
    if last is not None:
        yield sql.drop_orders(last=last)
    if heads == "[]":
        return False
    yield sql.hold_orders(ids=heads)
    yield sql.make_ready(ids=heads)
    return True
