"""The costs of the jobs that start in any stretch never pass their budget, in any queues."""

import os
import socket
from collections import Counter

import pytest

from backwave.core.instants import DAY, SECOND
from backwave.core.records import QueueQuota, Suspects
from backwave.store.rows import OVER_BUDGET, GroupPresence, Presence
from tests.store.rig import ids


def costs(**amounts):
    return {"cost": tuple(sorted(amounts.items()))}


def claim(rig, queues, count=100):
    return ids(rig.claim(count, quotas=[QueueQuota(queue, count) for queue in queues]))


def announce(rig, *queues, patterns=()):
    group = GroupPresence("g", queues, 1, patterns)
    presence = Presence("other", socket.gethostname(), os.getpid(), 0, (group,), ("job",), ())
    rig.backend.announce(presence, rig.now + DAY)


def test_queues_share_a_sliding_window_and_free_jobs_pass(rig):
    rig.budget("tokens", 10, 10 * SECOND)
    first = rig.add(**costs(tokens=4))
    assert claim(rig, "q") == [first]
    rig.now += SECOND
    second, third = rig.add_many(2, queue="r", **costs(tokens=6))
    free = rig.add(queue="r")
    assert claim(rig, "qr") == [second, free]
    claimed = rig.claimed(quotas=[QueueQuota("r", 5)])
    assert (claimed.leases, claimed.throttled, claimed.wait) == ([], True, 10 * SECOND)
    assert rig.job(third).attempt == 0
    rig.now += 10 * SECOND - 1
    assert claim(rig, "qr") == []
    rig.now += 1
    assert claim(rig, "qr") == [third]


def test_several_costs_are_charged_all_or_none(rig):
    rig.budget("a", 10), rig.budget("b", 1)
    both = rig.add_many(2, **costs(a=3, b=1))
    assert claim(rig, "q") == both[:1]
    rig.cancel(both[1])
    rest = rig.add_many(2, **costs(a=7, unset=10**12))
    assert claim(rig, "q") == rest[:1]


@pytest.mark.parametrize("fair", [False, True])
@pytest.mark.parametrize("cheap_queue", ["q", "r"])
def test_a_costly_job_is_not_starved_by_cheap_ones(rig, cheap_queue, fair):
    rig.rule(fair=fair)
    rig.budget("tokens", 10, 10 * SECOND)
    started = []
    for second in range(30):
        rig.add(queue=cheap_queue, limit_key="cheap", **costs(tokens=1))
        if second == 12:
            costly = rig.add(limit_key="costly", **costs(tokens=10))
        started += claim(rig, "rq")
        rig.now += SECOND
    assert costly in started


def test_a_higher_priority_comes_first_across_queues_that_are_served(rig):
    rig.budget("tokens", 4)
    low = rig.add_many(9, **costs(tokens=1))
    high = rig.add_many(3, queue="tenant-1", priority=1, **costs(tokens=1))

    def in_a_new_window(queues):
        rig.now += SECOND
        return claim(rig, queues)

    assert in_a_new_window("q") == low[:4]  # Nobody could run the others.
    announce(rig, patterns=(r"^tenant\-.*$",))
    assert in_a_new_window("q") == low[4:5]
    rig.backend.retire("other")
    assert in_a_new_window(["q", "tenant-1"]) == [low[5], *high]
    rig.add_many(9, queue="tenant-1", priority=1, **costs(tokens=1))
    announce(rig, "tenant-1")
    assert in_a_new_window("q") == []
    rig.rule("tenant-1", paused=True)
    assert in_a_new_window("q") == low[6:]


def test_a_fair_queue_shares_a_scarce_budget_among_its_keys_beside_free_jobs(rig):
    rig.rule(fair=True)
    rig.budget("tokens", 1)
    key_of = {
        job: key for key in "abc" for job in rig.add_many(9, limit_key=key, **costs(tokens=1))
    }
    rig.add_many(200, limit_key="z")
    started = Counter()
    for _ in range(9):
        started.update(key_of.get(job) for _ in range(3) for job in claim(rig, "q", 2))
        rig.now += SECOND
    assert started == {"a": 3, "b": 3, "c": 3, None: 45}


def test_jobs_that_wait_for_a_budget_hold_up_no_free_job_of_their_parked_key(rig):
    rig.rule(key_limit=1)
    rig.budget("tokens", 1, DAY)
    rig.add_many(50, limit_key="k", **costs(tokens=1))
    free = rig.add(limit_key="k")
    rig.report(rig.claim())
    assert ids(rig.claim()) == [free]


def test_a_cost_that_can_never_be_covered_is_refused_or_waits_for_a_larger_budget(rig):
    rig.budget("tokens", 10)
    assert rig.verdict(**costs(tokens=11)) == OVER_BUDGET
    large, small = rig.add(**costs(tokens=10)), rig.add(**costs(tokens=1))
    rig.budget("tokens", 9)
    assert claim(rig, "q") == [small]
    assert not rig.claimed().throttled
    rig.budget("tokens", 11)
    assert claim(rig, "q") == [large]
    last = rig.add(**costs(tokens=11))
    rig.budget("tokens", None, None)
    assert claim(rig, "q") == [last]


def test_every_start_is_charged_also_a_retry_and_a_last_chance(rig):
    rig.budget("tokens", 2, DAY)
    job = rig.add(**costs(tokens=1))
    rig.fail(rig.claim())
    rig.claim()
    rig.expire()
    assert rig.claim(suspects=Suspects.SOLO) == []
    rig.now += DAY
    rig.add_many(5, **costs(tokens=1))
    assert len(rig.claim(suspects=Suspects.NONE)) == 1
    assert ids(rig.claim(suspects=Suspects.SOLO)) == [job]
    assert rig.claim() == []


def test_a_costly_job_is_not_starved_by_a_worker_that_does_not_know_its_name(rig):
    rig.budget("tokens", 10)
    costly = rig.add(**costs(tokens=9))
    cheap = rig.add_many(5, name="cheap", **costs(tokens=1))
    announce(rig, "q")
    assert ids(rig.claim(names={"cheap": 3})) == cheap[:1]
    assert claim(rig, "q") == [costly]


def test_a_job_that_nobody_can_run_does_not_make_two_queues_wait_for_each_other(rig):
    rig.rule(fair=True)
    rig.budget("tokens", 10)
    rig.add(name="retired", limit_key="z", **costs(tokens=6))
    older, newer = (rig.add(queue=queue, limit_key="a", **costs(tokens=6)) for queue in "rq")
    assert claim(rig, "qr") == [older]
    rig.now += SECOND
    assert claim(rig, "qr") == [newer]
