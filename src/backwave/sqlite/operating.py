"""What an operator does to jobs: cancel, retry, and change a priority or a due time."""

from collections.abc import Sequence

from msgspec.json import decode

from backwave.core.states import Cause, JobState
from backwave.sqlite import enqueueing, moves
from backwave.sqlite.statements import Stamp, Statements, gathered
from backwave.store.contract import KeyHeld
from backwave.store.scripts import Script

sql = Statements("operate")


def cancel(stamp: Stamp, ids: Sequence[int]) -> Script[list[int]]:
    waiting, running = map(decode, (yield sql.cancellable(ids=list(ids)))[0])
    if running:
        yield sql.request_cancel(ids=running)
    yield from moves.finish(stamp, waiting, JobState.CANCELLED, Cause.OPERATOR)
    return sorted(waiting + running)


def retry(stamp: Stamp, ids: Sequence[int]) -> Script[list[int]]:
    """Retry the jobs, then, level by level, what they cancelled and their failed children."""
    asked = level = set(ids)
    everyone: list[int] = []
    while level and (revived := (yield from _revive(stamp, sorted(level)))):
        everyone += revived
        children = yield from gathered(sql.finished_children(ids=revived))
        level = {child for child, by_parent in children if by_parent or child in asked}
        level.update((yield from gathered(sql.failed_children(ids=revived))))
    return everyone


def restart(stamp: Stamp, job_id: int, key: str) -> Script[list[int]]:
    if not (yield from gathered(sql.revivable(ids=[job_id], now=stamp.now))):
        return []
    yield sql.forget_signals(job=job_id, key=key)
    yield sql.forget_checkpoints(job=job_id, key=key)
    return (yield from retry(stamp, [job_id]))


def set_priority(job_id: int, priority: int) -> Script[bool]:
    for (options,) in (yield sql.waiting_options(id=job_id)):
        yield moves.sql.change_options(id=job_id, options=decode(options) | {"priority": priority})
        yield sql.rank_anew(id=job_id)
        yield sql.set_priority(id=job_id, priority=priority)
        return True
    return False


def make_due(now: int, job_id: int, due_at: int) -> Script[bool]:
    return bool((yield sql.make_due(now=now, id=job_id, due_at=due_at)))


def _revive(stamp: Stamp, asked: list[int]) -> Script[list[int]]:
    jobs = yield from gathered(sql.revivable(ids=asked, now=stamp.now))
    ids = [job_id for job_id, _, _ in jobs]
    if ids:
        keyed = [(("unique", name, key), job_id) for job_id, name, key in jobs if key is not None]
        yield from _retake_keys(stamp.now, sorted(keyed))
        yield sql.revive(ids=ids, now=stamp.now, keep=stamp.keep)
        yield moves.sql.subtract_totals(ids=ids)
        yield moves.sql.drop_finished(ids=ids)
        yield sql.unsettle_parents(ids=ids)
        yield moves.sql.unsettle_orders(ids=ids)
        yield from moves.observe(stamp, ids)
    return ids


def _retake_keys(now: int, keyed: list[tuple[enqueueing.Key, int]]) -> Script[None]:
    held = yield from enqueueing.holders(now, [key for key, _ in keyed])
    for key, job_id in keyed:
        if key in held:
            raise KeyHeld(job_id, held[key][0])
        held[key] = [job_id]
    if keyed:
        yield enqueueing.sql.take_keys(keys=[(*key, held[key], None) for key, _ in keyed])
