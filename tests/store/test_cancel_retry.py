import pytest

from backwave.core.instants import SECOND
from backwave.core.records import Renewed
from tests.store.rig import ids

WAYS_BACK = {
    "failure": lambda rig, lease: rig.fail([lease]),
    "expiry": lambda rig, lease: rig.expire(),
    "lost claim": lambda rig, lease: rig.backend.release_claims(rig.now, "w", [1]),
}


def test_waiting_jobs_are_cancelled_at_once_and_finished_ones_left(rig):
    done = rig.leased()
    rig.report([done])
    pending = rig.add()
    awaiting = rig.add(parents=(pending,))
    assert rig.cancel(awaiting, done.id, pending, 10**12) == ([pending, awaiting], [])
    assert rig.states(done.id, pending, awaiting) == ["succeeded", "cancelled", "cancelled"]
    assert rig.moves(awaiting)[-1] == ("cancelled", 0, "operator")


def test_a_running_job_is_flagged_for_its_own_worker_and_may_still_succeed(rig):
    lease = rig.leased()
    assert rig.cancel(lease.id) == ([lease.id], [])
    assert rig.heartbeat([], worker="another") == Renewed([], [], [])
    assert rig.heartbeat([]) == Renewed([], [], [lease.id])
    rig.report([lease])
    assert rig.states(lease.id) == ["succeeded"]


@pytest.mark.parametrize("way", WAYS_BACK)
def test_a_flagged_job_is_cancelled_in_place_of_running_again(rig, way):
    lease = rig.leased()
    rig.cancel(lease.id)
    WAYS_BACK[way](rig, lease)
    assert rig.moves(lease.id)[1:] == [("leased", 1, None), ("cancelled", 1, "operator")]


def test_a_retry_resets_the_failures_but_not_the_attempt(rig):
    lease = rig.leased()
    rig.bury([lease], error="Boom")
    rig.now += SECOND
    assert rig.retry(lease.id) == [lease.id]
    row = rig.job(lease.id)
    assert (row.due_at, row.error, row.finished_at) == (rig.now, None, None)
    assert rig.moves(lease.id)[-2:] == [("dead_lettered", 1, "error"), ("pending", 1, "operator")]
    assert [(each.attempt, each.failures) for each in rig.claim()] == [(2, 0)]


def test_only_a_failed_job_is_retried(rig):
    done = rig.leased()
    rig.report([done])
    assert rig.retry(done.id, rig.leased().id, rig.add(), 10**12) == []


def test_a_retry_puts_back_the_descendants_that_the_failure_cancelled(rig):
    parent = rig.leased()
    child, unwanted = rig.add_many(2, parents=(parent.id,))
    grandchild = rig.add(parents=(child, parent.id))
    rig.cancel(unwanted)
    rig.bury([parent])
    rig.settle()
    assert rig.retry(parent.id) == [parent.id, child, grandchild]
    for job in parent.id, child, grandchild:
        rig.settle()
        leases = rig.claim()
        assert ids(leases) == [job]
        rig.report(leases)
    assert rig.states(unwanted) == ["cancelled"]


def test_a_child_comes_back_only_with_the_last_of_its_failed_parents(rig):
    a, b = rig.add_many(2)
    child = rig.add(parents=(a, b))
    rig.bury(rig.claim())
    rig.settle()
    assert rig.retry(child) == []
    assert rig.retry(a) == [a]
    assert rig.retry(b) == [b, child]


def test_a_retried_child_hears_of_a_parent_that_succeeded_meanwhile(rig):
    parent = rig.leased()
    child = rig.add(parents=(parent.id,))
    rig.cancel(child)
    rig.report([parent])
    rig.settle()
    rig.retry(child)
    rig.settle()
    assert ids(rig.claim()) == [child]


def test_a_child_survives_a_parent_that_is_retried_before_the_failure_is_settled(rig):
    parent = rig.leased()
    child = rig.add(parents=(parent.id,))
    rig.settle()
    rig.bury([parent])
    rig.retry(parent.id)
    rig.settle()
    rig.report(rig.claim())
    rig.settle()
    assert ids(rig.claim()) == [child]
