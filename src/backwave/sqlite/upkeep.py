"""Deleting what is no longer needed, and keeping the list of workers."""

from msgspec.json import decode, encode

from backwave.core.instants import HOUR
from backwave.sqlite.presence import is_alive, is_visible
from backwave.sqlite.settings import rank_keyed_jobs
from backwave.sqlite.statements import Statements, gathered, one
from backwave.sqlite.sweeping import drop_lapsed_keys
from backwave.store.rows import Presence
from backwave.store.scripts import Script

sql = Statements("upkeep")

_UNSEEN_KEPT = HOUR
"""How long a worker in another container stays listed. If it lives, it announces itself anew."""


def tidy(now: int, minutes_before: int, limit: int, actions_before: int) -> Script[bool]:
    count = yield from drop_lapsed_keys(now, limit)
    ((spends, old),) = yield sql.old_spends(now=now, limit=limit)
    if old:
        yield sql.drop_spends(spends=spends)
    last = yield from one(sql.last_old_minute(before=minutes_before, limit=limit))
    if last is not None:
        yield sql.drop_minutes(last=last)
    if actions := (yield from gathered(sql.old_actions(before=actions_before, limit=limit))):
        yield sql.drop_actions(ids=actions)
    workers = decode((yield from one(sql.workers())), type=list[tuple[int, Presence]])
    if gone := [worker.id for expires_at, worker in workers if _gone(worker, now - expires_at)]:
        yield sql.drop_workers(ids=gone)
    yield from _forget_statistics()
    ranked = yield from rank_keyed_jobs()
    return ranked or limit in (count, old, len(actions))


def announce(presence: Presence, expires_at: int) -> Script[None]:
    if not (yield from one(sql.is_announced(id=presence.id))):
        description = encode(presence).decode()
        yield sql.announce(id=presence.id, expires_at=expires_at, description=description)


def retire(worker: str) -> Script[None]:
    yield sql.drop_workers(ids=[worker])


def _forget_statistics() -> Script[None]:
    """Undo an application's ANALYZE, for our tables alone.

    It mostly finds them nearly empty, and SQLite then scans them however large they grow. With no
    statistics it takes every table to be large, and uses the indexes.
    """
    if (yield from one(sql.has_statistics())) and (yield from one(sql.is_analyzed())):
        yield sql.drop_statistics()
        yield sql.change_schema()
        yield sql.restore_schema()
        yield sql.reload_statistics()


def _gone(worker: Presence, overdue: int) -> bool:
    return not is_alive(worker) if is_visible(worker) else overdue > _UNSEEN_KEPT
