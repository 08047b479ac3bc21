"""The moves that several operations share. The write lock is held, and the ids are sorted."""

from collections.abc import Mapping
from types import MappingProxyType

from backwave.core.instants import MINUTE
from backwave.core.states import Cause, JobState
from backwave.sqlite.statements import Stamp, Statements, one
from backwave.store.durable import END_OF_TIME
from backwave.store.rows import LISTED_LENGTH, SUSPENDED, Note
from backwave.store.scripts import Script

sql = Statements("moves")

_NO_NOTES: Mapping[int, Note] = MappingProxyType({})


def observe(stamp: Stamp, ids: list[int], state: JobState | None = None) -> Script[None]:
    """Hand the transition that these jobs have just made to each observer that wants it.

    Naming the `state`, where all have the same, spares a look at the jobs if nobody wants it.
    """
    if stamp.keep:
        yield sql.observe(now=stamp.now, ids=ids, state=state)


def unsettled() -> Script[bool]:
    return bool((yield from one(sql.unsettled())))


def finish(
    stamp: Stamp,
    ids: list[int],
    state: JobState,
    cause: Cause | None,
    spent: int = 0,
    notes: Mapping[int, Note] = _NO_NOTES,
    detail: str | None = None,
) -> Script[bool]:
    """Move live jobs to a final state. `detail` is for those whose note has none.

    Returns whether any had children or keys.
    """
    if not ids:
        return False
    yield sql.keep_finished(
        now=stamp.now,
        keep=stamp.keep,
        state=state,
        cause=cause,
        spent=spent,
        detail=detail,
        notes={job_id: notes.get(job_id) for job_id in ids},
    )
    if large := {x for x, note in notes.items() if len(note.output or "") > LISTED_LENGTH}:
        yield sql.note_large_outputs(ids=list(large.intersection(ids)))
    ((tallies, loose_ends),) = yield sql.tally(ids=ids)
    yield sql.add_totals(tallies=tallies, state=state)
    yield sql.add_minutes(tallies=tallies, state=state, spent=spent, minute=_minute(stamp))
    if loose_ends:
        yield sql.unsettle_children(ids=ids)
        yield sql.release_unique_keys(ids=ids, finished=True)
        yield sql.release_order_keys(ids=ids)
        yield sql.unsettle_orders(ids=ids)
    yield sql.drop_live(ids=ids)
    yield from observe(stamp, ids, state)
    return bool(loose_ends)


def put_back(
    stamp: Stamp,
    ids: list[int],
    cancelled: list[int],
    cause: Cause | None,
    spent: int = 0,
    notes: Mapping[int, Note] = _NO_NOTES,
    detail: str | None = None,
) -> Script[None]:
    """End leases. `ids` become pending; an operator asked meanwhile to cancel the others."""
    if ids:
        # The readers of version 1 refuse a cause that they do not know, so a detail stands for it.
        state, suspended = JobState.PENDING, cause is Cause.SUSPENDED
        yield sql.put_back(
            now=stamp.now,
            keep=stamp.keep,
            cause=Cause.SNOOZE if suspended else cause,
            suspended=suspended,
            end_of_time=END_OF_TIME,
            expired=cause is Cause.LEASE_EXPIRED,
            spent=spent,
            detail=SUSPENDED if suspended else detail,
            notes={job_id: notes.get(job_id) for job_id in ids},
        )
        if suspended:
            yield sql.unsettle_waits(ids=ids)
        if spent:
            tallies = yield from one(sql.tally(ids=ids))
            yield sql.add_minutes(tallies=tallies, state=state, spent=spent, minute=_minute(stamp))
        yield from observe(stamp, ids, state)
    yield from finish(stamp, cancelled, JobState.CANCELLED, Cause.OPERATOR, spent, notes, detail)


def _minute(stamp: Stamp) -> int:
    return stamp.now - stamp.now % MINUTE
