"""Choosing and leasing jobs. Nothing is written unless there is something to lease or park."""

from collections import Counter, defaultdict
from functools import partial

from msgspec import Struct
from msgspec.json import Decoder, encode

from backwave.core.instants import NEVER
from backwave.core.records import (
    Claimed,
    Claimer,
    ClaimRequest,
    Lease,
    QueueClaimResult,
    QueueQuota,
    Suspects,
)
from backwave.core.states import JobState
from backwave.sqlite import moves
from backwave.sqlite.statements import Stamp, Statements, gathered, one
from backwave.store.scripts import Script

sql = Statements("claim")

_HEAD = (-NEVER, 0)
_PARKING_ROUNDS = 4
_WIDEST_WINDOW = 2_000


class _QueueSettings(Struct, frozen=True, array_like=True):
    paused: bool = False
    job_limit: int | None = None
    key_limit: int | None = None
    rate: int | None = None
    rate_per: int | None = None
    rate_used: int = 0


_UNRULED = _QueueSettings()
_rules = Decoder(dict[str, _QueueSettings], strict=False).decode
_leases = Decoder(list[Lease], strict=False).decode


def claim(stamp: Stamp, claimer: Claimer, request: ClaimRequest) -> Script[Claimed]:
    return _Claim(stamp, claimer, request).run()


class _Claim:
    def __init__(self, stamp: Stamp, claimer: Claimer, request: ClaimRequest) -> None:
        self._stamp = stamp
        self._now = stamp.now
        self._claimer = claimer
        self._request = request
        self._filter = {
            "now": stamp.now,
            "names": encode(list(claimer.max_attempts)).decode(),
            "suspects": request.suspects is not Suspects.NONE,
        }
        self._leases: list[Lease] = []
        self._priorities: list[int] = []
        """Those of the ranked jobs of the queue whose turn it is."""
        self._next_due = NEVER
        self._again = False
        self._throttled = False

    def run(self) -> Script[Claimed]:
        request, suspects = self._request, self._request.suspects
        ruled = _rules((yield from one(sql.rules(queues=[s.queue for s in request.quotas]))))
        results = []
        last_chance = False
        for quota in request.quotas:
            left = request.total - len(self._leases)
            if left == 0:
                break
            queue, wanted = quota.queue, min(quota.jobs, left)
            rules = ruled.get(queue, _UNRULED)
            self._priorities = yield from gathered(sql.priorities(queue=queue))
            room = yield from self._room(queue, rules, wanted)
            ids: list[int] = []
            if room and suspects in (Suspects.PROBE, Suspects.SOLO):
                ids = yield from self._on_last_chance(queue, rules)
                if last_chance := suspects is Suspects.PROBE and bool(ids):
                    break
            if room and suspects is not Suspects.SOLO:
                ids = yield from self._choose(quota, rules, room)
            results.append(
                (yield from self._lease(queue, rules, ids)) if ids else QueueClaimResult(0, None)
            )
            if ids and suspects is Suspects.SOLO:
                break
            if len(ids) < wanted and not rules.paused:
                yield from self._look_ahead(queue, rules)
        return Claimed(
            self._leases,
            results,
            wait=None if self._next_due == NEVER else self._next_due - self._now,
            again=self._again,
            throttled=self._throttled,
            last_chance=last_chance,
            unsettled=(yield from moves.unsettled()),
        )

    def _room(self, queue: str, rules: _QueueSettings, wanted: int) -> Script[int]:
        if rules.paused:
            return 0
        room, opens_at = wanted, NEVER
        if rules.job_limit is not None:
            room = min(room, rules.job_limit - (yield from one(sql.running(queue=queue))))
        if rules.rate is not None and rules.rate_per is not None:
            since = self._now - rules.rate_per
            ((lapsed, oldest),) = yield sql.window(queue=queue, since=since)
            if lapsed:
                yield sql.drop_starts(queue=queue, since=since)
                yield sql.use_rate(queue=queue, jobs=-lapsed)
            room = min(room, rules.rate - rules.rate_used + (lapsed or 0))
            opens_at = (self._now if oldest is None else oldest) + rules.rate_per
        if room < wanted:
            self._next_due = min(self._next_due, opens_at)
        return max(0, room)

    def _on_last_chance(self, queue: str, rules: _QueueSettings) -> Script[list[int]]:
        saturated: list[str] = []
        if rules.key_limit is not None:
            _, saturated = yield from _key_usage(queue, rules.key_limit)
        heads = yield from one(sql.last_chance(queue=queue, saturated=saturated, **self._filter))
        if heads == "[null,null]":
            return []
        return [(yield from gathered(sql.in_claim_order(ids=heads)))[0][0]]

    def _choose(self, quota: QueueQuota, rules: _QueueSettings, room: int) -> Script[list[int]]:
        if rules.key_limit is not None:
            return (yield from self._choose_by_key(quota.queue, rules.key_limit, room))
        # The cursor saves nothing here. It is honoured so that both stores choose the same jobs.
        starts = [quota.cursor, _HEAD] if quota.cursor and rules is _UNRULED else [_HEAD]
        ids: list[int] = []
        for cursor in starts:
            ids = yield from self._ready(quota.queue, room, cursor)
            if len(ids) == room:
                break
        return ids

    def _ready(self, queue: str, room: int, cursor: tuple[int, int] = _HEAD) -> Script[list[int]]:
        """One priority at a time, so that jobs which are not due cost nothing."""
        ids: list[int] = []
        for priority in sorted({0, *self._priorities}, reverse=True):
            after_due, after_id = _HEAD if priority else cursor
            ids += yield from gathered(
                sql.ready(
                    queue=queue,
                    priority=priority,
                    room=room - len(ids),
                    after_due=after_due,
                    after_id=after_id,
                    **self._filter,
                )
            )
            if len(ids) == room:
                break
        return ids

    def _choose_by_key(self, queue: str, key_limit: int, room: int) -> Script[list[int]]:
        """A job whose key is saturated is parked, so that only one claim steps over it."""
        running, saturated = yield from _key_usage(queue, key_limit)
        window = room
        for _ in range(_PARKING_ROUNDS):
            ready = set((yield from self._ready(queue, window)))
            parked_keys = yield from gathered(sql.parked_keys(queue=queue))
            keys, per_key = list(set(parked_keys).difference(saturated)), min(room, key_limit)
            heads = yield from gathered(
                sql.parked_heads(queue=queue, keys=keys, per_key=per_key, **self._filter)
            )
            candidates = yield from gathered(sql.in_claim_order(ids=[*ready, *heads]))
            used = Counter(running)
            allowed, excess = [], []
            for job_id, key in candidates:
                used[key] += 1
                if key is None or used[key] <= key_limit:
                    allowed.append(job_id)
                elif job_id in ready:
                    excess.append(job_id)
            if excess:
                yield sql.park(ids=excess)
                yield sql.park_ranked(ids=excess)
            if not excess or len(ready) < window or len(ready) - len(excess) >= room:
                break
            window = max(window, min(window * 8, _WIDEST_WINDOW))
        else:
            self._again = True
        return allowed[:room]

    def _lease(self, queue: str, rules: _QueueSettings, ids: list[int]) -> Script[QueueClaimResult]:
        ((text, last_due, last, keyed, ranked),) = yield sql.leases(ids=ids)
        leases = _leases(text)
        by_max_attempts = defaultdict(list)
        for lease in leases:
            by_max_attempts[self._claimer.max_attempts[lease.name]].append(lease.id)
        for max_attempts, alike in by_max_attempts.items():
            yield sql.lease(
                ids=alike,
                now=self._now,
                keep=self._stamp.keep,
                worker=self._claimer.worker,
                number=self._request.number,
                expires=self._now + self._request.lease,
                max_attempts=max_attempts,
            )
        if ranked:
            yield sql.unrank(ids=ids)
        if keyed:
            yield moves.sql.release_unique_keys(ids=ids, finished=False)
        if rules.rate is not None:
            yield sql.add_starts(queue=queue, now=self._now, jobs=len(ids))
            yield sql.use_rate(queue=queue, jobs=len(ids))
        yield from moves.observe(self._stamp, ids, JobState.LEASED)
        self._leases += leases
        return QueueClaimResult(len(ids), None if last is None else (last_due, ids[last]))

    def _look_ahead(self, queue: str, rules: _QueueSettings) -> Script[None]:
        first_due = partial(sql.first_due, queue=queue, priorities=self._priorities)
        if (
            due_at := (yield from one(first_due(after=self._now, until=NEVER, names=None)))
        ) is not None:
            self._next_due = min(self._next_due, due_at)
        if rules is not _UNRULED and not self._throttled:
            names = self._filter["names"]
            due_at = yield from one(first_due(after=-NEVER, until=self._now, names=names))
            parked = yield from one(sql.has_parked(queue=queue, names=names))
            self._throttled = due_at is not None or bool(parked)


def _key_usage(queue: str, key_limit: int) -> Script[tuple[dict[str, int], list[str]]]:
    """How many jobs of each key run, and the keys that allow no more."""
    running = yield from gathered(sql.running_by_key(queue=queue))
    return running, [key for key, jobs in running.items() if jobs >= key_limit]
