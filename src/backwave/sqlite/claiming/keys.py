"""A queue's limit and rate for each key. A job that they hold back is parked."""

from collections import Counter
from typing import Any

from backwave.core.instants import NEVER
from backwave.sqlite.claiming.backlog import Candidate, Rules
from backwave.sqlite.claiming.spending import Meter, sql
from backwave.sqlite.statements import gathered
from backwave.store.scripts import Script


class KeyRules:
    def __init__(self, rules: Rules, now: int) -> None:
        self.exist = rules.key_limit is not None or rules.key_rate is not None
        self.rate = None
        if rules.key_rate and rules.key_rate_per:
            self.rate = Meter(rules.name, rules.key_rate, rules.key_rate_per)
        self._queue = rules.name
        self._limit = rules.key_limit
        self._now = now

    def rooms(self, keys: list[str]) -> Script[dict[str, int]]:
        """How many more jobs of each key may start now."""
        rooms = dict.fromkeys(keys, NEVER)
        if self.rate and keys:
            rooms = yield from self.rate.left(self._now, keys)
        if self._limit is not None and keys:
            running = yield from gathered(sql.running_by_key(queue=self._queue))
            rooms = {k: min(room, self._limit - running.get(k, 0)) for k, room in rooms.items()}
        return rooms

    def opens_at(self, key: str) -> Script[int]:
        """When its rate next allows a job. Never, if it is not the rate that holds it back."""
        if self.rate and (yield from self.rate.left(self._now, [key]))[key] <= 0:
            return (yield from self.rate.opens_at(self._now, key, 1))
        return NEVER

    def charge(self, jobs: list[Candidate]) -> Script[None]:
        if self.rate:
            yield from self.rate.spend(self._now, Counter(job.key for job in jobs if job.key))

    def park(self, jobs: list[Candidate]) -> Script[None]:
        yield from _move([job.id for job in jobs], "parked")
        yield sql.add_parked_keys(queue=self._queue, keys=list({job.key for job in jobs}))

    def unpark(self, count: int, visible: dict[str, Any]) -> Script[tuple[bool, bool]]:
        """Make ready what each key may start. Says if any was, and if it stopped early."""
        queue, most, saturated = self._queue, count + 100, []
        if self._limit is not None:
            running = yield from gathered(sql.running_by_key(queue=queue))
            saturated = [key for key, jobs in running.items() if jobs >= self._limit]
        keys = yield from gathered(
            sql.open_keys(queue=queue, now=self._now, saturated=saturated, count=most)
        )
        rooms, more = (yield from self.rooms(keys)), len(keys) == most
        ids: list[int] = []
        opened = []
        for key in keys:
            if len(ids) >= 4 * most:
                more = True
                break
            if (room := min(rooms[key], count)) > 0:
                opened.append(key)
                ids += yield from self._heads(key, room, visible)
            else:
                opens_at = yield from self.opens_at(key)
                yield sql.postpone_keys(queue=queue, keys=[key], opens_at=opens_at)
        if ids:
            yield from _move(ids, "ready")
        if opened:
            yield sql.drop_empty_keys(queue=queue, keys=opened)
            if more:
                yield sql.postpone_keys(queue=queue, keys=opened, opens_at=self._now)
        return bool(ids), more

    def _heads(self, key: str, room: int, visible: dict[str, Any]) -> Script[list[int]]:
        """A job that the claimer cannot run comes back for others, but takes none of its room."""
        ids: list[int] = []
        for anyones in (True, False):
            asked = sql.parked_heads(
                queue=self._queue, key=key, count=room, anyones=anyones, **visible
            )
            heads = sorted((yield from gathered(asked)))
            # Jobs with a cost and jobs without go apart, as the first may have to wait on.
            kinds = ([job for job in heads if job[0] == is_free] for is_free in (True, False))
            first = [job for kind in kinds for job in kind[:room]]
            ids += (job_id for *_, job_id, _ in first)
            if all(may_run for *_, may_run in first):
                break
        return ids


def _move(ids: list[int], stage: str) -> Script[None]:
    yield sql.move_ranked(ids=ids, stage=stage)
    yield sql.move(ids=ids, stage=stage)
