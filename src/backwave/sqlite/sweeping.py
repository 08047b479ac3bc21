"""Deleting expired jobs and lapsed keys, without rereading all those that must stay.

Each is looked at once when it expires. Of those that had to stay, a call looks at the next hundred,
and continues only while it finds some to delete.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

from msgspec.json import decode

from backwave.core.instants import NEVER
from backwave.core.states import JobState
from backwave.sqlite import moves
from backwave.sqlite.statements import Statements, gathered
from backwave.store.rows import Cutoffs
from backwave.store.scripts import Script

sql = Statements("sweep")

_Row: TypeAlias = list[Any]
"""It starts with its place in the sweep's order, which starts with an instant."""

_REVISITED = 100
_STEPS = 8


def purge(state: JobState, cutoffs: Cutoffs, limit: int) -> Script[int]:
    def read(after: _Row, size: int) -> Script[list[_Row]]:
        at, job_id = after
        return gathered(
            sql.expired(state=state, at=at, id=job_id, before=cutoffs[state], limit=size)
        )

    def delete(rows: list[_Row]) -> Script[int]:
        if ids := (yield from _purgeable([job_id for _, job_id in rows], cutoffs)):
            yield moves.sql.subtract_totals(ids=ids)
            yield moves.sql.drop_finished(ids=ids)
            yield sql.drop_tags(ids=ids)
            yield sql.drop_edges(ids=ids)
            yield sql.drop_jobs(ids=ids)
        return len(ids)

    return _sweep(state, [-NEVER, 0], read, delete, limit)


def drop_lapsed_keys(now: int, limit: int) -> Script[int]:
    def read(after: _Row, size: int) -> Script[list[_Row]]:
        at, scope, name, key = after
        return gathered(
            sql.lapsed_keys(at=at, scope=scope, name=name, key=key, before=now, limit=size)
        )

    def delete(rows: list[_Row]) -> Script[int]:
        if keys := [key for _, *key, has_live_job in rows if not has_live_job]:
            yield sql.drop_keys(keys=keys)
        return len(keys)

    return _sweep("keys", [-NEVER, "", "", ""], read, delete, limit)


def _purgeable(ids: list[int], cutoffs: Cutoffs) -> Script[list[int]]:
    """A job is also needed by its workflow, and by the failed parent that cancelled it."""
    jobs = yield from gathered(sql.unneeded(ids=sorted(ids), cutoffs=cutoffs))
    workflows = list({workflow for _, workflow, _ in jobs if workflow is not None})
    kept = set((yield from gathered(sql.kept_workflows(ids=workflows, cutoffs=cutoffs))))
    free: set[int] = set()
    # Parents come first, so a chain whose head has gone follows it in one pass.
    for job_id, workflow, failed_parents in jobs:
        if workflow not in kept and free.issuperset(failed_parents or ()):
            free.add(job_id)
    return sorted(free)


def _sweep(
    name: str,
    start: _Row,
    read: Callable[[_Row, int], Script[list[_Row]]],
    delete: Callable[[list[_Row]], Script[int]],
    limit: int,
) -> Script[int]:
    stored = [decode(place) for row in (yield sql.sweep(name=name)) for place in row]
    newest, revisited = before = stored or [start, start]
    revisiting, size, left = True, min(_REVISITED, limit), limit
    for step in range(1, _STEPS + 1):
        rows = yield from read(revisited if revisiting else newest, size)
        if revisiting:
            rows = [row for row in rows if row[: len(start)] <= newest]
        deleted = (yield from delete(rows)) if rows else 0
        left -= deleted
        if revisiting:
            wraps = len(rows) < size and revisited != start
            revisiting = (wraps or (len(rows) == size and deleted > 0)) and step < _STEPS // 2
            revisited = rows[-1][: len(start)] if len(rows) == size else start
        else:
            newest = rows[-1][: len(start)] if rows else newest
            if len(rows) < size:
                break
        if not left:
            break
        size = min(size, left) if revisiting and not deleted else left
    if [newest, revisited] != before:
        yield sql.move_sweep(name=name, newest=newest, revisited=revisited)
    return limit - left
