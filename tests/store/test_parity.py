"""The same random calls get the same answers from both stores."""

import json
import random

import pytest
from msgspec import to_builtins
from msgspec.structs import replace

from backwave import Bounds
from backwave.core.instants import SECOND
from backwave.core.records import QueueQuota, Subscription, Suspects
from backwave.core.states import Cause, JobState, Stage
from backwave.store.contract import KeyHeld
from tests.store.rig import LEASE

ENDS = [
    (JobState.SUCCEEDED, None, {"output": "1"}),
    (JobState.SUCCEEDED, None, {}),
    (JobState.PENDING, Cause.ERROR, {"delay": SECOND, "detail": "Boom"}),
    (JobState.PENDING, Cause.RELEASED, {}),
    (JobState.DEAD_LETTERED, Cause.ERROR, {"error": "Boom"}),
]


class Walk:
    """Each method makes one call, and returns its answer."""

    def __init__(self, rig, seed):
        self.rig, self.random = rig, random.Random(seed)
        self.jobs, self.leases = [], []
        rig.backend.subscribe([Subscription("o", tuple(JobState))])

    def pick(self, *choices):
        return self.random.choice(choices)

    def some(self, items, most):
        recent = items[-12:]
        return self.random.sample(recent, self.random.randint(0, min(most, len(recent))))

    def enqueue(self):
        debounced = {"debounce_key": "d", "max_delay": 2 * SECOND}
        key = self.pick({}, {}, {}, {"unique_key": "u"}, {"idempotency_key": "i"}, debounced)
        parents = self.pick((), (), tuple(sorted(self.some(self.jobs, 2))))
        run = self.rig.run(
            1 if key else self.pick(1, 3),
            queue=self.pick("q", "q", "r"),
            delay=self.pick(0, 0, SECOND),
            parents=() if key is debounced else parents,
            priority=self.pick(0, 0, 0, 1, -1),
            cost=self.pick((), (), (("t", self.pick(1, 3)),), (("g", 1), ("t", 1))),
            expires_in=self.pick(None, None, None, 3 * SECOND),
            despite_parents=self.pick(False, True),
            limit_key=self.pick(None, "a", "b"),
            order_key=self.pick(None, None, None, "a", "b"),
            idempotency_ttl=5 * SECOND,
            unique_until_started=self.pick(False, True),
            **key,
        )
        admitted = self.rig.admit(run)
        self.jobs += admitted.ids
        return admitted

    def claim(self):
        quotas = [QueueQuota(queue, self.pick(1, 4)) for queue in self.pick("qr", "rq")]
        claimed = self.rig.claimed(5, quotas=quotas, suspects=self.pick(*Suspects))
        self.leases += claimed.leases
        return claimed

    def held(self):
        return list({lease.id: lease for lease in self.some(self.leases, 6)}.values())

    def report(self):
        state, cause, note = self.pick(*ENDS)
        reported = self.rig.report(self.held(), state, cause, **note)
        return sorted(reported.stale), reported.unsettled, reported.freed

    def heartbeat(self):
        beat = self.rig.heartbeat(self.held())
        return sorted(beat.renewed), sorted(beat.stale), sorted(beat.cancelled)

    def wait(self):
        self.rig.now += self.pick(SECOND, SECOND, LEASE)
        return self.rig.backend.reap(self.rig.now, 100, "expired")

    def settle(self):
        return self.rig.backend.settle(self.rig.now, 1_000)

    def cancel(self):
        return self.rig.cancel(*self.some(self.jobs, 2))

    def retry(self):
        try:
            return sorted(self.rig.retry(*self.some(self.jobs, 4)))
        except KeyHeld as refusal:
            return refusal.args

    def rule(self):
        changes = self.pick(
            {"job_limit": self.pick(None, 3)},
            {"key_limit": self.pick(None, 1, 2)},
            self.pick({"rate": 4, "rate_per": 3 * SECOND}, {"rate": None, "rate_per": None}),
            self.pick(
                {"key_rate": 2, "key_rate_per": 2 * SECOND},
                {"key_rate": None, "key_rate_per": None},
            ),
            {"fair": self.pick(True, True, False)},
        )
        if self.pick(True, False, False):
            return self.rig.budget(self.pick("t", "g"), self.pick(2, 4, 9), 2 * SECOND)
        return self.rig.rule(self.pick("q", "r"), **changes)

    def prioritise(self):
        jobs, priority = self.some(self.jobs, 2), self.pick(-1, 0, 1)
        return [self.rig.backend.set_priority(self.rig.now, job, priority) for job in jobs]

    def purge(self):
        return self.rig.purge(
            self.pick(*(end for end in JobState if end.is_final))
        ), self.rig.tidy()

    def step(self):
        often = (self.enqueue, self.claim, self.report, self.settle) * 3
        seldom = (self.heartbeat, self.wait, self.cancel, self.retry, self.rule, self.purge)
        call = self.pick(*often, *seldom, self.prioritise, self.rule)
        answer, jobs = call(), self.rig.reader.jobs(self.jobs[-12:])
        jobs = [replace(job, cost=job.cost and json.loads(job.cost)) for job in jobs]
        # PostgreSQL passes over a long backlog of few keys without parking it.
        jobs = [replace(x, stage=Stage.READY) if x.stage is Stage.PARKED else x for x in jobs]
        return to_builtins((call.__name__, answer, jobs))

    def crowd(self):
        """Enough keys to cut a fair claim's search short, and to fill a claim's parked keys."""
        options = {"delay": self.pick(0, 5 * SECOND), "cost": self.pick((), (("g", 1),))}
        runs = (self.rig.run(2, limit_key=f"k{n}", **options) for n in range(110))
        self.jobs += self.rig.admit(*runs).ids

    def drain(self):
        """No rule is lifted, and budgets only grow."""
        rig, quotas = self.rig, [QueueQuota(queue, 100) for queue in "qr"]
        rig.budget("t", 3), rig.budget("g", 100)
        for queue in "qr":
            rig.rule(queue, job_limit=None, rate=None, rate_per=None)
        for _ in range(100):
            rig.expire()
            rig.settle()
            for suspects in (Suspects.SHARED, Suspects.SOLO):
                rig.report(rig.claim(200, quotas=quotas, suspects=suspects))
            if not (left := rig.count("live")):
                break
        return left

    def summary(self):
        rig = self.rig
        delivered, _ = rig.backend.exchange_deliveries(rig.now, "o", [], {}, 10_000, LEASE)
        by_job = sorted(delivered, key=lambda delivery: delivery.job_id)
        return (
            [rig.reader.history(job) for job in self.jobs],
            [(delivery.job_id, delivery.entry) for delivery in by_job],
            {total for total in rig.reader.totals() if total.jobs},
        )


@pytest.mark.parametrize("seed", range(4))
def test_both_stores_give_the_same_answers(rigs, seed):
    bounds = Bounds(max_transitions_per_job=5)
    pg, lite = (Walk(rigs(kind, bounds=bounds), seed) for kind in ("postgres", "sqlite"))
    with pg.rig.connect() as connection:
        connection.execute("ALTER SEQUENCE backwave.job_ids RESTART")
    for step in range(250):
        if seed % 2 and step in (60, 140):
            pg.crowd(), lite.crowd()
        (name, answer, jobs), (_, same_answer, same_jobs) = pg.step(), lite.step()
        assert answer == same_answer, name
        assert jobs == same_jobs, name
    assert (pg.drain(), lite.drain()) == (0, 0), "Jobs are stranded."
    assert pg.summary() == lite.summary()
