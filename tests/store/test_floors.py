"""On PostgreSQL, searches start from a floor. Nothing that arrives below one may be missed."""

import json
from importlib.resources import files

import psycopg
import pytest

from backwave.core.instants import DAY, SECOND
from backwave.core.records import Reported
from backwave.core.states import Cause, JobState
from backwave.store.reader_rows import QueueSettings
from support.waiting import wait_until
from tests.store.rig import ids


@pytest.fixture
def pg(rigs):
    return rigs("postgres")


def run_one(rig):
    (lease,) = rig.claim()
    rig.report([lease])
    return lease.id


def test_a_job_that_commits_late_is_the_next_to_get_its_order_key(pg):
    late = pg.add(order_key="k", tx=(tx := pg.connect()))
    jobs = pg.add_many(9, order_key="k")
    pg.settle()
    assert [run_one(pg) for _ in range(6)] == jobs[:6]
    tx.commit()
    pg.settle()
    assert [run_one(pg) for _ in range(4)] == [jobs[6], late, *jobs[7:]]


def test_a_retried_job_is_the_next_to_get_its_order_key_however_far_back_it_lies(pg):
    pg.bury([dead := pg.leased(order_key="k")])
    jobs = pg.add_many(9, order_key="k")
    pg.settle()
    assert [run_one(pg) for _ in range(6)] == jobs[:6]
    pg.retry(dead.id)
    pg.settle()
    assert pg.reader.surroundings(pg.now, pg.job(dead.id), QueueSettings("q")).order_head == jobs[6]
    assert [run_one(pg) for _ in range(4)] == [jobs[6], dead.id, *jobs[7:]]


def test_a_locked_successor_gets_its_order_key_once_it_is_free(pg):
    holder = pg.leased(order_key="k")
    following, _ = pg.add_many(2, order_key="k")
    pg.settle()
    (tx := pg.connect()).execute("SELECT FROM backwave.live WHERE id = %s FOR UPDATE", [following])
    assert pg.report([holder]) == Reported(unsettled=True)
    assert pg.claim() == []
    tx.rollback()
    pg.settle()
    assert ids(pg.claim()) == [following]


def test_a_locked_child_hears_of_its_parent_once_it_is_free(pg):
    parent = pg.leased()
    locked, free = pg.add_many(2, parents=(parent.id,))
    pg.settle()
    (tx := pg.connect()).execute("SELECT FROM backwave.live WHERE id = %s FOR UPDATE", [locked])
    assert pg.report([parent]) == Reported(unsettled=True, freed=True)
    assert ids(pg.claim()) == [free]
    tx.rollback()
    pg.settle()
    assert ids(pg.claim()) == [locked]


def test_what_an_old_transaction_leaves_to_settle_is_found_after_much_newer_work(pg):
    late = pg.add(order_key="late", tx=(tx := pg.connect()))
    for key in "abc":
        assert pg.report([pg.leased(order_key=key)]).unsettled
        pg.settle()
    assert not pg.claimed().unsettled
    tx.commit()
    assert pg.claimed().unsettled
    pg.settle()
    assert ids(pg.claim()) == [late]


@pytest.fixture
def floored(pg):
    """A call that makes the session search the queue from a floor, above all its earlier jobs."""
    (old := pg.connect()).isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    old.execute("SELECT 1")

    def has_floor():
        pg.add()
        run_one(pg)
        ((floors,),) = pg.backend.database.query("SELECT backwave.recall('floors')", [])
        return json.loads(floors or "{}").get("q", {}).get("visible", 0) > 0

    def raise_floor():
        pg.now += SECOND
        pg.add_many(2_500)
        pg.report(pg.claim(2_500))
        wait_until(has_floor)
        assert pg.claim() == []

    return raise_floor


def test_the_next_claim_finds_a_job_that_commits_after_the_floor_has_passed_it(pg, floored):
    floored()
    late = pg.add(tx=(tx := pg.connect()))
    for _ in range(5):
        pg.now += SECOND
        assert pg.add() == run_one(pg)
    tx.commit()
    assert ids(pg.claim()) == [late]


def test_the_next_claim_finds_a_job_from_a_host_whose_clock_is_behind(pg, floored):
    run = pg.run()
    floored()
    pg.add(delay=DAY)
    assert pg.claim() == []
    assert pg.admit(run).ids == ids(pg.claim())


def release(pg):
    lease = pg.leased()
    return lease.id, lambda: pg.report([lease], JobState.PENDING, Cause.RELEASED)


def retry(pg):
    pg.bury([lease := pg.leased()])
    return lease.id, lambda: pg.retry(lease.id)


def handed_key(pg):
    holder = pg.leased(order_key="k")
    return pg.add(order_key="k"), lambda: pg.report([holder])


def settled_key(pg):
    holder = pg.add(order_key="k", delay=DAY)
    return pg.add(order_key="k"), lambda: (pg.cancel(holder), pg.settle())


def parent_done(pg):
    parent = pg.leased()
    return pg.add(parents=(parent.id,)), lambda: pg.report([parent])


def made_due(pg):
    job, due_at = pg.add(delay=DAY), pg.now + DAY
    pg.add(delay=DAY // 2)
    return job, lambda: pg.backend.make_due(pg.now, job, due_at)


def debounced(pg):
    job = pg.add(debounce_key="d", delay=DAY)
    pg.add(delay=DAY // 2)
    return job, lambda: pg.admit(pg.run(debounce_key="d"))


@pytest.mark.parametrize(
    "arrival",
    [release, retry, handed_key, settled_key, parent_done, made_due, debounced],
)
def test_the_next_claim_finds_a_job_that_arrives_below_the_floor(pg, floored, arrival):
    job, arrive = arrival(pg)
    floored()
    arrive()
    assert ids(pg.claim()) == [job]


def test_whatever_may_make_a_plain_job_ready_says_so():
    """The others lease, hold back, or only write jobs that have a limit key or a cost."""
    others = {"cancel", "change_budget", "change_queue", "fair_jobs", "heartbeat", "lease_jobs"}
    others |= {"sift", "take_ranked", "unpark", "wait"}
    sources = {
        source.name.removesuffix(".sql"): source.read_text()
        for source in (files("backwave.postgres") / "sql/functions").iterdir()
    }
    updating = {name for name, text in sources.items() if "UPDATE backwave.live" in text}
    assert {name for name in updating if "readied = {xid}" not in sources[name]} == others
