"""What has been spent of a key's rate or of a budget, whose queue is the empty string."""

from typing import NamedTuple

from backwave.core.instants import NEVER
from backwave.sqlite.statements import Statements, gathered
from backwave.store.scripts import Script

sql = Statements("limits")


class Meter(NamedTuple):
    queue: str
    limit: int
    per: int

    def left(self, now: int, keys: list[str]) -> Script[dict[str, int]]:
        totals = yield from gathered(sql.unspent(queue=self.queue, keys=keys, since=now - self.per))
        return {key: self.limit - (0 if at is None else total - at) for key, total, at in totals}

    def opens_at(self, now: int, key: str, need: int) -> Script[int]:
        """When `need` will be available. The caller knows that it is not available now."""
        where = {"queue": self.queue, "since": now - self.per}
        [(_, total, _)] = yield from gathered(sql.unspent(keys=[key], **where))
        for (at,) in (yield sql.reaches(key=key, total=total - self.limit + need, **where)):
            return int(at) + self.per
        return NEVER

    def spend(self, now: int, amounts: dict[str, int]) -> Script[None]:
        if spends := [(self.queue, key, amount, self.per) for key, amount in amounts.items()]:
            yield sql.spend(now=now, spends=spends)
