"""A fair queue serves its keys in turn, and a key's rate holds back no other key."""

import sys
from collections import Counter

import pytest

from backwave.core.instants import DAY, SECOND
from backwave.core.records import Suspects
from tests.store.rig import ids


def keys(rig, leases):
    by_id = {job.id: job.limit_key or "-" for job in rig.reader.jobs(ids(leases))}
    return [by_id[lease.id] for lease in leases]


def drain(rig, count):
    """What claims take until one says that there is no more."""
    leases = []
    while True:
        claimed = rig.claimed(count)
        leases += claimed.leases
        if not (claimed.again or len(claimed.leases) == count):
            return leases


@pytest.mark.parametrize("count", [1, 2, 3, 7, 100])
def test_keys_take_turns_whatever_the_size_of_a_claim(rig, count):
    for key, jobs in (("big", 5), (None, 3), ("mid", 2), ("one", 1)):
        rig.add_many(jobs, limit_key=key)
    rig.rule(fair=True)
    order, taken = [], {}
    while leases := rig.claim(count):
        order += keys(rig, leases)
        for key, lease in zip(keys(rig, leases), leases, strict=True):
            taken.setdefault(key, []).append(lease.id)
    turns = ["big", "mid", "one", "-", "big", "mid", "-", "big", "-", "big", "big"]
    assert order == turns
    assert all(own == sorted(own) for own in taken.values())


def test_a_newcomer_starts_within_a_round_and_priority_comes_first(rig):
    rig.rule(fair=True)
    rig.add_many(500, limit_key="big")
    assert keys(rig, rig.claim(50)) == ["big"] * 50
    rig.add(limit_key="a small one")
    rig.add_many(2, limit_key="big", priority=1)
    assert [keys(rig, rig.claim(1))[0] for _ in range(4)] == ["big", "big", "a small one", "big"]


@pytest.mark.parametrize("count", [1, 3])
def test_ever_later_keys_that_outrun_the_claims_starve_no_earlier_one(rig, count):
    rig.rule(fair=True)
    rig.add_many(50, limit_key="a"), rig.add_many(50)
    started = Counter()
    for claim in range(45):
        rig.admit(*(rig.run(limit_key=f"n{claim:02}{n}") for n in range(count + 1)))
        started.update(keys(rig, rig.claim(count)))
    assert started["a"] >= 2 and started["-"] >= 1


def test_a_newcomer_that_sorts_last_joins_the_round_under_way(rig):
    rig.rule(fair=True)
    for key in "abcd":
        rig.add_many(3, limit_key=key)
    order = keys(rig, rig.claim(1) + rig.claim(1) + rig.claim(1))
    rig.add(limit_key="y"), rig.add(limit_key="z")
    order += [keys(rig, rig.claim(1))[0] for _ in range(4)]
    assert "".join(order) == "abcdyza"


def test_lifting_it_brings_back_the_order_of_arrival(rig):
    rig.rule(fair=True)
    jobs = [*rig.add_many(3, limit_key="b"), rig.add(limit_key="a")]
    rig.rule(fair=False)
    assert ids(rig.claim()) == jobs
    if rig.backend.dialect == "SQLite":
        assert rig.count("ranked") == 0


def test_housekeeping_finishes_what_a_killed_change_of_rule_left(rigs, monkeypatch):
    rig = rigs("sqlite")
    rig.add_many(3, limit_key="b"), rig.add(limit_key="c")
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("backwave.sqlite.settings.rank_keyed_jobs", sys.exit)
        rig.rule(fair=True)
    while rig.tidy():
        pass
    assert keys(rig, rig.claim()) == ["b", "c", "b", "b"]


def test_with_a_key_limit_every_tenant_gets_its_turn(rig):
    rig.rule(fair=True, key_limit=2)
    for key in "abcde":
        rig.add_many(50, limit_key=key)
    started = Counter()
    for _ in range(10):
        leases = rig.claim(4)
        started.update(keys(rig, leases))
        rig.report(leases)
    assert started == dict.fromkeys("abcde", 8)


def test_keys_with_nothing_due_hide_no_job_and_are_served_when_theirs_fall_due(rig):
    rig.rule(fair=True)
    later = rig.admit(*(rig.run(2, limit_key=f"k{n:03}", delay=DAY) for n in range(100))).ids
    due = [rig.add(limit_key="z"), rig.add(limit_key="a", priority=-1)]
    assert ids(drain(rig, 10)) == due
    claimed = rig.claimed(10)
    assert (claimed.again, claimed.wait) == (False, DAY)
    rig.now += DAY
    assert sorted(ids(drain(rig, 30))) == later


def test_a_due_job_waits_few_claims_behind_thousands_of_keys_with_nothing_due(rig):
    rig.rule(fair=True)
    for first in range(0, 3_000, 1_000):
        rig.admit(*(rig.run(limit_key=f"k{first + n}", delay=DAY) for n in range(1_000)))
    due = rig.add(limit_key="z")
    assert ids(rig.claim() + rig.claim() + rig.claim()) == [due]


@pytest.mark.parametrize("fair", [False, True])
def test_a_key_that_has_spent_its_rate_delays_no_other(rig, fair):
    rig.rule(key_rate=2, key_rate_per=10 * SECOND, fair=fair)
    first = rig.add(limit_key="big")
    assert ids(rig.claim()) == [first]
    rig.now += 4 * SECOND
    big, small, keyless = rig.add_many(60, limit_key="big"), rig.add(limit_key="s"), rig.add_many(3)
    assert sorted(ids(drain(rig, 3))) == [big[0], small, *keyless]
    claimed = rig.claimed()
    assert (claimed.leases, claimed.throttled, claimed.wait) == ([], True, 6 * SECOND)
    for wait, started in ((6 * SECOND - 1, []), (1, big[1:2]), (4 * SECOND, big[2:3])):
        rig.now += wait
        assert ids(drain(rig, 10)) == started
    rig.rule(key_rate=3, key_rate_per=10 * SECOND)
    assert ids(drain(rig, 10)) == big[3:4]
    rig.rule(key_rate=None, key_rate_per=None)
    assert ids(rig.claim()) == big[4:]


def test_a_last_chance_waits_for_its_keys_rate(rig):
    rig.rule(key_rate=1, key_rate_per=DAY)
    job = rig.add(limit_key="k")
    rig.claim(names={"job": 2})
    rig.expire()
    assert rig.claim(suspects=Suspects.SOLO) == []
    rig.now += DAY
    assert ids(rig.claim(suspects=Suspects.SOLO)) == [job]


def test_old_spends_are_tidied_away(rig):
    rig.rule(key_rate=1, key_rate_per=SECOND)
    rig.leased(limit_key="k")
    rig.tidy()
    assert rig.count("spends") == 1
    rig.now += DAY
    rig.tidy()
    assert rig.count("spends") == 0


def test_the_queues_with_waiting_jobs_are_listed(rig):
    rig.rule(key_limit=1)
    rig.add_many(2, limit_key="k")
    rig.claim()
    rig.add(queue="a", delay=DAY), rig.add(queue="z", priority=1), rig.cancel(rig.add(queue="gone"))
    assert rig.backend.waiting_queues() == ["a", "q", "z"]
