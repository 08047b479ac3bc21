import pytest

from backwave.core.instants import SECOND
from backwave.core.records import Reported, Settled
from tests.store.rig import START, ids


def test_a_child_becomes_due_once_when_its_last_parent_succeeds(rig):
    parents = rig.add_many(2)
    child = rig.add(parents=tuple(parents))
    claimed = rig.claimed()
    assert (ids(claimed.leases), claimed.unsettled) == (parents, True)
    rig.settle()
    assert rig.report(claimed.leases[:1]) == Reported()
    rig.settle()
    assert rig.states(child) == ["awaiting_parents"]
    rig.now += SECOND
    assert rig.report(claimed.leases[1:]) == Reported(freed=True)
    rig.settle()
    assert rig.moves(child) == [("awaiting_parents", 0, None), ("pending", 0, None)]
    assert rig.job(child).due_at == rig.now
    assert [lease.extras.parents for lease in rig.claim()] == [tuple(parents)]


def test_a_child_of_a_finished_parent_is_freed_but_keeps_its_delay(rig):
    parent = rig.leased()
    assert not rig.report([parent]).unsettled
    child = rig.add(parents=(parent.id,), delay=SECOND)
    assert rig.backend.settle(rig.now, 10) == Settled(progressed=True, remaining=False)
    assert rig.backend.settle(rig.now, 10) == Settled(progressed=False, remaining=False)
    assert (rig.job(child).state, rig.job(child).due_at) == ("pending", START + SECOND)


def test_an_edge_that_is_unsettled_twice_counts_once(rig):
    quick, slow = rig.leased(), rig.leased()
    rig.add(parents=(quick.id,), queue="other")
    rig.settle()
    child = rig.add(parents=(quick.id, slow.id))
    rig.report([quick])
    rig.settle()
    assert rig.states(child) == ["awaiting_parents"]


def test_a_failure_cancels_every_descendant_but_those_that_run_anyway(rig):
    parent = rig.leased()
    child = rig.add(parents=(parent.id,))
    grandchild = rig.add(parents=(child,))
    cleanup = rig.add(parents=(parent.id, grandchild), despite_parents=True)
    rig.settle()
    rig.bury([parent])
    rig.settle()
    assert rig.states(child, grandchild, cleanup) == ["cancelled", "cancelled", "pending"]
    assert rig.moves(grandchild)[-1] == ("cancelled", 0, "parent_failed")
    assert rig.job(child).error == f"Its parent, job {parent.id}, ended dead_lettered."
    assert rig.history(grandchild)[-1].detail == f"Its parent, job {child}, ended cancelled."


def test_settling_is_bounded(rig):
    parent = rig.leased()
    rig.report([parent])
    children = rig.add_many(25, parents=(parent.id,))
    assert rig.backend.settle(rig.now, 20) == Settled(progressed=True, remaining=True)
    assert ids(rig.claim()) == children[:20]


def test_jobs_of_an_order_key_run_one_at_a_time_beside_other_keys(rig):
    a, b = rig.add_many(3, order_key="a"), rig.add_many(2, order_key="b")
    rig.add(order_key="a", queue="other")
    batches = []
    for _ in range(4):
        rig.settle()
        batches.append(ids(leases := rig.claim()))
        rig.settle()
        assert rig.claim() == []
        rig.report(leases)
    assert batches == [[a[0], b[0]], [a[1], b[1]], [a[2]], []]


def test_a_head_that_waits_for_a_retry_holds_its_key(rig):
    head = rig.leased(order_key="k")
    rig.add(order_key="k")
    rig.fail([head], delay=SECOND)
    rig.settle()
    assert rig.claim() == []
    rig.now += SECOND
    assert ids(rig.claim()) == [head.id]


@pytest.mark.parametrize("end", ["report", "bury", "cancel"])
def test_any_final_state_passes_an_order_key_on(rig, end):
    head, following = rig.add_many(2, order_key="k")
    rig.settle()
    getattr(rig, end)(head if end == "cancel" else rig.claim())
    rig.settle()
    assert ids(rig.claim()) == [following]


def test_cancelling_a_job_in_line_does_not_release_the_key(rig):
    rig.leased(order_key="k")
    waiting, _ = rig.add_many(2, order_key="k")
    rig.cancel(waiting)
    rig.settle()
    assert rig.claim() == []


def test_a_head_that_awaits_its_parents_keeps_its_turn(rig):
    parent = rig.leased()
    head = rig.add(order_key="k", parents=(parent.id,))
    rig.add(order_key="k")
    rig.settle()
    assert rig.claim() == []
    rig.report([parent])
    rig.settle()
    assert ids(rig.claim()) == [head]


def test_a_retried_job_waits_for_the_keys_holder_and_then_goes_first(rig):
    dead = rig.leased(order_key="k")
    rig.bury([dead])
    holder = rig.leased(order_key="k")
    rig.add(order_key="k")
    rig.retry(dead.id)
    rig.settle()
    assert rig.claim() == []
    rig.report([holder])
    rig.settle()
    assert ids(rig.claim()) == [dead.id]


def test_an_outcome_hands_its_order_key_on_with_no_settling(rig):
    jobs = rig.add_many(3, order_key="k")
    rig.settle()
    assert rig.report(rig.claim()) == Reported(freed=True)
    assert rig.bury(rig.claim()) == Reported(freed=True)
    leases = rig.claim()
    assert ids(leases) == jobs[2:]
    assert rig.report(leases) == Reported(unsettled=True)
    assert rig.count("order_holders") == 0


def test_a_key_is_handed_to_a_job_that_is_not_due_and_to_none_that_awaits_parents(rig):
    parent = rig.add(queue="other")
    first = rig.leased(order_key="k")
    delayed = rig.add(order_key="k", delay=SECOND)
    rig.add(order_key="k", parents=(parent,)), rig.add(order_key="k")
    rig.settle()
    assert rig.report([first]) == Reported()
    assert rig.claim() == []
    rig.now += SECOND
    leases = rig.claim()
    assert ids(leases) == [delayed]
    rig.report(leases)
    rig.settle()
    assert rig.claim() == []


def test_an_outcome_frees_a_bounded_number_of_children_and_leaves_the_rest(rig):
    parent = rig.leased()
    children = rig.add_many(1_100, parents=(parent.id,))
    rig.settle()
    assert rig.report([parent]) == Reported(unsettled=True, freed=True)
    assert rig.states(*children).count("pending") == 1_001
    rig.settle()
    assert set(rig.states(*children)) == {"pending"}
