"""Changing the rules of a queue or a budget."""

from typing import Any

from msgspec.json import decode

from backwave.sqlite.statements import Statements, gathered
from backwave.store.rows import BudgetChanges, QueueChanges
from backwave.store.scripts import Script

sql = Statements("settings")

_BATCH = 2_000


def change_queue(queue: str, changes: QueueChanges) -> Script[bool]:
    """Returns whether `rank_keyed_jobs` may have work."""
    yield sql.add_queue(queue=queue)
    before = yield from gathered(sql.queue(queue=queue))
    if not _is_as_expected(before, changes):
        return False
    rules = before | changes
    yield sql.change_queue(queue=queue, **rules)
    yield sql.change_queue_options(queue=queue, **rules)
    if rules["rate"] is None:
        yield sql.drop_starts(queue=queue)
    if "key_rate" in changes:
        yield from _follow(queue, None, rules["key_rate"], rules["key_rate_per"])
        yield sql.open_keys(queue=queue)
    if rules["key_limit"] is None and rules["key_rate"] is None:
        yield sql.unpark(queue=queue)
        yield sql.unpark_ranked(queue=queue)
        yield sql.drop_parked_keys(queue=queue)
    if not rules["fair"]:
        yield sql.wake_early_jobs(queue=queue)
    if _ranks_keys(rules) == _ranks_keys(before):
        return "fair" in changes or "key_rate" in changes  # An earlier pass may be unfinished.
    yield sql.save_ranking(queue=queue, after=0)
    return True


def rank_keyed_jobs() -> Script[bool]:
    """Put a batch of them in the table that their queue's rules ask for. True if it found work.

    How far the pass has come is stored, so that housekeeping finishes one that was cut short.
    """
    for queue, after in (yield sql.unfinished_ranking()):
        ((last, jobs),) = yield sql.keyed_jobs(queue=queue, after=after, limit=_BATCH)
        if jobs != "[]":
            yield sql.unrank(jobs=jobs)
            yield sql.restage(jobs=jobs)
        yield sql.save_ranking(queue=queue, after=last)
        return True
    return False


def change_budget(name: str, changes: BudgetChanges) -> Script[None]:
    budget: dict[str, Any] = {"amount": None, "per": None, "declared": None}
    for (stored,) in (yield sql.budget(name=name)):
        budget = decode(stored)
    if not _is_as_expected(budget, changes):
        return
    budget |= changes
    yield sql.change_budget(name=name, **budget)
    yield from _follow("", name, budget["amount"], budget["per"])
    yield sql.bring_back()


def _is_as_expected(row: dict[str, Any], changes: QueueChanges | BudgetChanges) -> bool:
    return all(row[column] == value for column, value in changes.get("expected", {}).items())


def _follow(queue: str, key: str | None, limit: int | None, per: int | None) -> Script[None]:
    """Forget the spends of a limit that is lifted, or keep them for a longer period."""
    if limit is None:
        yield sql.drop_spends(queue=queue, key=key)
    else:
        yield sql.keep_spends(queue=queue, key=key, per=per)


def _ranks_keys(rules: dict[str, Any]) -> bool:
    return bool(rules["fair"] or rules["key_rate"])
