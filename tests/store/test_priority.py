"""Among a queue's due jobs the highest priority goes first, wherever a job has been meanwhile."""

import pytest

from backwave.core.instants import DAY
from backwave.core.records import QueueQuota, Suspects
from backwave.core.states import Stage
from tests.store.rig import ids


def test_the_highest_priority_goes_first_and_then_the_oldest(rig):
    low, plain, high, plain_too, top, high_too = (
        rig.add(priority=p) for p in (-100, 0, 7, 0, 100, 7)
    )
    overdue = rig.add(priority=7, due_at=rig.now - 1)
    assert ids(rig.claim(3)) == [top, overdue, high]
    assert ids(rig.claim()) == [high_too, plain, plain_too, low]


@pytest.mark.parametrize("priority", [-3, 3])
@pytest.mark.parametrize("oldest_has", [{}, {"limit_key": "k"}, {"cost": {"tokens": 1}}])
def test_a_claim_that_one_priority_fills_takes_its_oldest_jobs_of_any_kind(
    rig, priority, oldest_has
):
    jobs = [rig.add(priority=priority, **oldest_has), *rig.add_many(4, priority=priority)]
    plain = rig.add_many(3)
    expected = [*jobs, *plain] if priority > 0 else [*plain, *jobs]
    assert [job for _ in range(4) for job in ids(rig.claim(2))] == expected


def test_a_job_that_is_not_due_holds_back_nothing_and_sets_the_wait(rig):
    rig.add(priority=9, delay=DAY)
    rig.add(priority=-9, delay=5)
    due = rig.add(priority=-9)
    claimed = rig.claimed()
    assert (ids(claimed.leases), claimed.wait) == ([due], 5)


def test_a_cursor_hides_no_job_of_another_priority(rig):
    first, second = rig.add_many(2)
    cursor = rig.claimed(1).results[0].cursor
    assert cursor == (rig.now, first)
    urgent, lazy = (rig.add(priority=p, due_at=rig.now - DAY) for p in (1, -1))
    claimed = rig.claimed(quotas=[QueueQuota("q", 3, cursor)])
    assert ids(claimed.leases) == [urgent, second, lazy]
    assert claimed.results[0].cursor == (rig.now, second)


def test_a_retry_an_expiry_and_an_operators_retry_keep_it(rig):
    rig.add_many(5, due_at=rig.now - DAY)
    job = rig.add(priority=1)
    for put_back in (rig.fail, rig.bury, lambda _: rig.cancel(job) and rig.expire()):
        leases = rig.claim(1)
        assert ids(leases) == [job]
        put_back(leases)
        assert rig.job(job).priority == 1
        rig.retry(job)
    rig.claim(1)
    rig.expire()
    assert ids(rig.claim(1)) == [job]


def test_the_last_chance_of_the_highest_priority_comes_first(rig):
    jobs = [rig.add(priority=p) for p in (-1, 0, 1)]
    rig.claim(names={"job": 2})
    rig.expire()
    assert {rig.job(job).stage for job in jobs} == {Stage.LAST_CHANCE}
    assert [rig.claim(suspects=Suspects.SOLO)[0].id for _ in jobs] == jobs[::-1]


def test_parents_and_order_keys_still_come_first(rig):
    head = rig.add(order_key="k", priority=-1)
    behind, child = rig.add(order_key="k", priority=9), rig.add(parents=(head,), priority=5)
    rig.settle()
    leases = rig.claim()
    assert ids(leases) == [head]
    plain = rig.add(due_at=rig.now - DAY)
    rig.report(leases)
    rig.settle()
    assert ids(rig.claim()) == [behind, child, plain]


def test_a_saturated_keys_jobs_come_back_by_priority(rig):
    rig.rule(key_limit=1)
    running = rig.leased(limit_key="k")
    low, plain, high = (rig.add(limit_key="k", priority=p) for p in (-1, 0, 1))
    claimed = rig.claimed()
    assert (claimed.leases, claimed.throttled) == ([], True)
    rig.report([running])
    assert ids(rig.claim()) == [high]
    rig.rule(key_limit=None)
    assert ids(rig.claim()) == [plain, low]


def test_a_cancelled_and_purged_job_leaves_nothing_behind(rigs):
    rig = rigs("sqlite")
    rig.cancel(rig.add(priority=1))
    assert rig.count("ranked") == 0 and rig.count("job_options") == 1
    assert rig.purge("cancelled") == 1
    assert rig.count("job_options") == 0


@pytest.mark.parametrize("obstacle", [{"name": "unknown"}, {"expires_in": 1}], ids=str)
def test_a_parked_job_that_a_worker_cannot_run_hides_none_behind_it(rig, obstacle):
    rig.rule(key_limit=1)
    running = rig.leased(limit_key="k")
    rig.add_many(3, limit_key="k", priority=2, **obstacle)
    high = rig.add(limit_key="k", priority=1)
    assert rig.claim(names={"job": 3, "unknown": 3}) == []
    rig.report([running])
    rig.now += 1
    low = rig.add()
    assert ids(rig.claim()) == [high, low]


def test_no_job_passes_a_parked_one_of_its_key_however_many_keys_have_room(rig):
    rig.rule(key_limit=1)
    keys = [f"k{n:03}" for n in range(150)]
    rig.admit(*(rig.run(2, limit_key=key) for key in keys))
    running = rig.claim(1_000)
    parked = rig.add(limit_key=keys[-1], priority=2)
    assert rig.claim() == []
    rig.report(running)
    lower = rig.add(limit_key=keys[-1], priority=1)
    started = ids(rig.claim(1) + rig.claim(1))
    assert parked in started and lower not in started
