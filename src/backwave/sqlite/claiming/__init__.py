"""Choosing and leasing jobs. Nothing is written unless there is something to lease or park."""

from collections import defaultdict
from functools import partial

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
from backwave.sqlite.claiming.backlog import HEAD, Backlog, Rules
from backwave.sqlite.claiming.budgets import Budgets
from backwave.sqlite.claiming.choosing import Chooser
from backwave.sqlite.statements import Stamp, Statements, gathered, one
from backwave.store.scripts import Script

sql = Statements("claim")

_rules = Decoder(dict[str, Rules], strict=False).decode
_leases = Decoder(list[Lease], strict=False).decode


def claim(stamp: Stamp, claimer: Claimer, request: ClaimRequest) -> Script[Claimed]:
    return _Claim(stamp, claimer, request).run()


class _Claim:
    def __init__(self, stamp: Stamp, claimer: Claimer, request: ClaimRequest) -> None:
        self._stamp = stamp
        self._now = stamp.now
        self._claimer = claimer
        self._request = request
        self._visible = {
            "now": stamp.now,
            "names": encode(list(claimer.max_attempts)).decode(),
            "suspects": request.suspects is not Suspects.NONE,
        }
        self._queues = [quota.queue for quota in request.quotas]
        self._ruled: dict[str, Rules] = {}
        self._budgets = Budgets(stamp.now, self._queues, claimer.max_attempts, self._rules_of)
        self._leases: list[Lease] = []
        self._cursor: tuple[int, int] | None = None
        self._next_due = NEVER
        self._again = self._throttled = self._last_chance = False

    def run(self) -> Script[Claimed]:
        request = self._request
        self._ruled = _rules((yield from one(sql.rules(queues=self._queues))))
        results = []
        for quota in request.quotas:
            if (before := len(self._leases)) == request.total:
                break
            self._cursor = None
            yield from self._serve(quota, min(quota.jobs, request.total - before))
            if self._last_chance:
                break
            results.append(QueueClaimResult(len(self._leases) - before, self._cursor))
            if self._leases and request.suspects is Suspects.SOLO:
                break
        return Claimed(
            self._leases,
            results,
            wait=None if self._next_due == NEVER else self._next_due - self._now,
            again=self._again,
            throttled=self._throttled,
            last_chance=self._last_chance,
            unsettled=(yield from moves.unsettled()),
        )

    def _serve(self, quota: QueueQuota, wanted: int) -> Script[None]:
        queue, suspects, before = quota.queue, self._request.suspects, len(self._leases)
        rules = self._ruled.get(queue) or Rules(queue)
        if rules.paused:
            return
        room = yield from self._room(queue, rules, wanted)
        ((has_ranked, has_last_chance),) = yield sql.contents(queue=queue)
        has_ranked = bool(has_ranked or rules.fair or rules.key_rate)
        chooser = Chooser(Backlog(rules, self._visible, has_ranked), self._budgets, self._now)
        probing = room and has_last_chance and suspects in (Suspects.PROBE, Suspects.SOLO)
        if probing and (job := (yield from chooser.last_chance())):
            if suspects is Suspects.PROBE:
                self._last_chance = True
            else:
                yield from chooser.charge([job])
                yield from self._lease(rules, [job.id])
        elif room and suspects is not Suspects.SOLO:
            cursor = HEAD if queue in self._ruled else quota.cursor or HEAD
            if has_ranked or rules.key_limit:
                yield from chooser.take(room, cursor, partial(self._lease, rules))
            elif ids := (yield from self._plain(queue, room, cursor)):
                yield from self._lease(rules, ids)
        if chooser.turned:
            yield sql.save_turns(queue=queue, turns=rules.turns)
        self._again |= chooser.again
        self._throttled |= chooser.throttled
        self._next_due = min(self._next_due, chooser.opens_at)
        taken = len(self._leases) - before
        if taken < wanted and not self._last_chance and not (taken and suspects is Suspects.SOLO):
            yield from self._look_ahead(rules, has_ranked)

    def _rules_of(self, queue: str) -> Script[Rules]:
        known = self._ruled
        if queue not in self._queues:
            known = _rules((yield from one(sql.rules(queues=[queue]))))
        return known.get(queue) or Rules(queue)

    def _room(self, queue: str, rules: Rules, wanted: int) -> Script[int]:
        room, opens_at = wanted, NEVER
        if rules.job_limit is not None:
            room = min(room, rules.job_limit - (yield from one(sql.running(queue=queue))))
        if rules.rate is not None and rules.rate_per is not None:
            since = self._now - rules.rate_per
            ((lapsed, oldest),) = yield sql.window(queue=queue, since=since)
            room = min(room, rules.rate - rules.rate_used + (lapsed or 0))
            opens_at = (self._now if oldest is None else oldest) + rules.rate_per
        if room < wanted:
            self._next_due = min(self._next_due, opens_at)
        return max(0, room)

    def _plain(self, queue: str, count: int, cursor: tuple[int, int]) -> Script[list[int]]:
        ids: list[int] = []
        for due_at, job_id in dict.fromkeys([cursor, HEAD]):
            after = {"after_due": due_at, "after_id": job_id}
            ids = yield from gathered(sql.plain(queue=queue, count=count, **after, **self._visible))
            if len(ids) == count:
                break
        return ids

    def _lease(self, rules: Rules, ids: list[int]) -> Script[None]:
        queue = rules.name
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
        if rules.rate is not None and rules.rate_per is not None:
            since = self._now - rules.rate_per
            yield sql.use_rate(queue=queue, jobs=len(ids), since=since)
            yield sql.drop_starts(queue=queue, since=since)
            yield sql.add_starts(queue=queue, now=self._now, jobs=len(ids))
        yield from moves.observe(self._stamp, ids, JobState.LEASED)
        self._leases += leases
        if last is not None and not rules.fair:
            self._cursor = max(self._cursor or HEAD, (last_due, ids[last]))

    def _look_ahead(self, rules: Rules, has_ranked: bool) -> Script[None]:
        queue, now = rules.name, self._now
        everything = Backlog(rules, {"now": now, "names": None, "suspects": True}, has_ranked)
        due_at = yield from everything.first_due(now, NEVER)
        opens_at = rules.key_rate and (yield from one(sql.next_opening(queue=queue, now=now)))
        self._next_due = min(self._next_due, due_at, opens_at or NEVER)
        if queue in self._ruled and not self._throttled:
            due_at = yield from Backlog(rules, self._visible, has_ranked).first_due(-NEVER, now)
            parked = yield from one(sql.has_parked(queue=queue, **self._visible))
            self._throttled = due_at != NEVER or bool(parked)


def waiting_queues() -> Script[list[str]]:
    return gathered(sql.waiting_queues())
