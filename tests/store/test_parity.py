"""The same random calls get the same answers from both stores."""

import random

import pytest
from msgspec import to_builtins

from backwave import Bounds
from backwave.core.instants import SECOND
from backwave.core.records import QueueQuota, Subscription, Suspects
from backwave.core.states import Cause, JobState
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
        key = self.pick({}, {}, {"unique_key": "u"}, {"idempotency_key": "i"})
        run = self.rig.run(
            1 if key else self.pick(1, 3),
            queue=self.pick("q", "q", "r"),
            delay=self.pick(0, 0, SECOND),
            parents=self.pick((), tuple(sorted(self.some(self.jobs, 2)))),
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
        return sorted(reported.stale), reported.unsettled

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
        )
        return self.rig.rule(self.pick("q", "r"), **changes)

    def purge(self):
        return self.rig.purge(
            self.pick(*(end for end in JobState if end.is_final))
        ), self.rig.tidy()

    def step(self):
        often = (self.enqueue, self.claim, self.report, self.settle) * 3
        seldom = (self.heartbeat, self.wait, self.cancel, self.retry, self.rule, self.purge)
        call = self.pick(*often, *seldom)
        return to_builtins((call.__name__, call(), self.rig.reader.jobs(self.jobs[-12:])))

    def summary(self):
        rig = self.rig
        delivered, _ = rig.backend.exchange_deliveries(rig.now, "o", [], {}, 10_000, LEASE)
        by_job = sorted(delivered, key=lambda delivery: delivery.job_id)
        return (
            [rig.reader.history(job) for job in self.jobs],
            [(delivery.job_id, delivery.entry) for delivery in by_job],
            {total for total in rig.reader.totals() if total.jobs},
        )


@pytest.mark.parametrize("seed", range(3))
def test_both_stores_give_the_same_answers(rigs, seed):
    bounds = Bounds(max_transitions_per_job=5)
    pg, lite = (Walk(rigs(kind, bounds=bounds), seed) for kind in ("postgres", "sqlite"))
    with pg.rig.connect() as connection:
        connection.execute("ALTER SEQUENCE backwave.job_ids RESTART")
    for _ in range(250):
        assert pg.step() == lite.step()
    assert pg.summary() == lite.summary()
