"""A queue's limit and rate for each key. A job that they hold back is parked."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.json import Decoder

from backwave.core.instants import NEVER
from backwave.sqlite.claiming.backlog import Candidate, Rules
from backwave.sqlite.claiming.spending import Meter, sql
from backwave.sqlite.statements import gathered, one
from backwave.store.scripts import Script


class Parked(Struct, array_like=True, order=True, gc=False):
    key: str
    is_free: bool
    rank: int
    """Its priority, negated."""
    due_at: int
    id: int
    may_run: bool


_parked = Decoder(list[Parked], strict=False).decode


class Opening(NamedTuple):
    jobs: list[Parked]
    keys: list[str]
    more: bool
    """Whether other keys may have room too."""


class KeyRules:
    def __init__(self, rules: Rules, now: int) -> None:
        self.exist = rules.key_limit is not None or rules.key_rate is not None
        self.rate = None
        if rules.key_rate and rules.key_rate_per:
            self.rate = Meter(rules.name, rules.key_rate, rules.key_rate_per)
        self._queue = rules.name
        self._limit = rules.key_limit
        self._now = now
        self._running: Counter[str] | None = None
        self._visited: set[str] | None = None
        """The keys that `find_parked` came to, if it stopped early."""

    def rooms(self, keys: list[str]) -> Script[dict[str, int]]:
        """How many more jobs of each key may start now."""
        rooms = dict.fromkeys(keys, NEVER)
        if self.rate and keys:
            rooms = yield from self.rate.left(self._now, keys)
        if self._limit is not None and keys:
            running = yield from self._count_running()
            rooms = {k: min(room, self._limit - running.get(k, 0)) for k, room in rooms.items()}
        return rooms

    def opens_at(self, key: str) -> Script[int]:
        """When its rate next allows a job. Never, if it is not the rate that holds it back."""
        if self.rate and (yield from self.rate.left(self._now, [key]))[key] <= 0:
            return (yield from self.rate.opens_at(self._now, key, 1))
        return NEVER

    def charge(self, jobs: Sequence[Candidate | Parked]) -> Script[None]:
        if self._running is not None:
            self._running.update([job.key for job in jobs])
        if self.rate:
            yield from self.rate.spend(self._now, Counter(job.key for job in jobs if job.key))

    def park(self, jobs: list[Candidate]) -> Script[None]:
        # The keys come first, which leaves the trigger `backwave_rank` nothing to do.
        yield sql.add_parked_keys(queue=self._queue, keys=list({job.key for job in jobs}))
        yield from _move([job.id for job in jobs], "parked")

    def find_parked(self, count: int, visible: dict[str, Any]) -> Script[Opening]:
        """The parked jobs that each key may start now."""
        queue, most, saturated = self._queue, count + 100, []
        if self._limit is not None:
            running = yield from self._count_running()
            saturated = [key for key, jobs in running.items() if jobs >= self._limit]
        keys = yield from gathered(
            sql.open_keys(queue=queue, now=self._now, saturated=saturated, count=most)
        )
        rooms, more = (yield from self.rooms(keys)), len(keys) == most
        for key in keys:
            if rooms[key] <= 0:
                opens_at = yield from self.opens_at(key)
                yield sql.postpone_keys(queue=queue, keys=[key], opens_at=opens_at)
        waiting = [(key, min(rooms[key], count)) for key in keys if rooms[key] > 0]
        jobs: list[Parked] = []
        opened: list[str] = []
        while waiting and len(jobs) < 4 * most:
            # Take as many keys at once as possible without getting too many jobs.
            size = max(1, (4 * most - len(jobs)) // max(room for _, room in waiting))
            batch, waiting = dict(waiting[:size]), waiting[size:]
            opened += batch
            jobs += yield from self._first_of_each(batch, visible)
        more = more or bool(waiting)
        self._visited = set(opened) if more else None
        return Opening(jobs, opened, more)

    def unpark(self, jobs: list[Parked]) -> Script[None]:
        if jobs:
            yield from _move([job.id for job in jobs], "ready")

    def close(self, opening: Opening) -> Script[None]:
        """Once its jobs are no longer parked. If it was cut short, the other keys come next."""
        if opening.keys:
            yield sql.drop_empty_keys(queue=self._queue, keys=opening.keys)
            if opening.more:
                yield sql.postpone_keys(queue=self._queue, keys=opening.keys, opens_at=self._now)

    def following_parked(
        self, priority: int, jobs: list[Candidate], visible: dict[str, Any]
    ) -> Script[set[int]]:
        """Those that would pass a parked job of their key, which `find_parked` did not come to."""
        if self._visited is None:
            return set()
        keys = list({job.key for job in jobs} - self._visited)
        heads = yield from self._heads(keys, 1, True, visible)
        return {
            job.id
            for job in jobs
            for head in heads.get(job.key, ())
            if job.id and (head.rank, head.due_at, head.id) < (-priority, job.due_at, job.id)
        }

    def _count_running(self) -> Script[Counter[str]]:
        if self._running is None:
            self._running = Counter((yield from gathered(sql.running_by_key(queue=self._queue))))
        return self._running

    def _first_of_each(
        self, rooms: dict[str, int], visible: dict[str, Any]
    ) -> Script[list[Parked]]:
        """A job that the claimer cannot run comes back for others, but takes none of its room."""
        jobs: list[Parked] = []
        keys, deepest = list(rooms), max(rooms.values())
        for anyones in (True, False):
            found, keys = (yield from self._heads(keys, deepest, anyones, visible)), []
            for key, heads in found.items():
                # Handle jobs with a cost separately, because they may have to keep waiting.
                first = [head for head in heads if head.is_free][: rooms[key]]
                first += [head for head in heads if not head.is_free][: rooms[key]]
                jobs += first
                if not all(head.may_run for head in first):
                    keys.append(key)
            if not keys:
                break
        return jobs

    def _heads(
        self, keys: list[str], count: int, anyones: bool, visible: dict[str, Any]
    ) -> Script[dict[str, list[Parked]]]:
        asked = sql.parked_heads(
            queue=self._queue, keys=keys, count=count, anyones=anyones, **visible
        )
        by_key = defaultdict(list)
        for head in sorted(_parked((yield from one(asked)))):
            by_key[head.key].append(head)
        return by_key


def _move(ids: list[int], stage: str) -> Script[None]:
    yield sql.move_ranked(ids=ids, stage=stage)
    yield sql.move(ids=ids, stage=stage)
