"""On PostgreSQL, searches start from a floor. Nothing that arrives below one may be missed."""

import pytest

from backwave.core.records import Reported
from backwave.store.reader_rows import QueueSettings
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
