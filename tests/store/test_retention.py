"""Nothing is purged while something that needs it can still run, and what stays costs nothing."""

import pytest

from backwave.core.enqueues import WorkflowHead
from backwave.core.instants import DAY
from backwave.core.states import JobState
from tests.scale.meters import instructions
from tests.store.rig import START, ids

EARLIER = START - 1
"""As a state's cutoff, this keeps all its jobs."""


def purge_all(rig, **cutoffs):
    order = (JobState.DEAD_LETTERED, JobState.CANCELLED, JobState.SUCCEEDED)
    return sum(rig.purge(state, **cutoffs) for state in order)


def workflow(rig, *parents):
    """A step for each tuple of parents, which are positions from -1."""
    steps = (rig.run(parents=each) for each in parents)
    return rig.admit(*steps, workflow=WorkflowHead("flow", None, 0)).ids


def test_a_dead_letter_keeps_its_parents_and_what_it_cancelled(rig):
    parent, other_parent = rig.add_many(2)
    failing = rig.add(parents=(parent,))
    child = rig.add(parents=(failing, other_parent))
    grandchild = rig.add(parents=(child,))
    rig.report(rig.claim(), output="1")
    rig.settle()
    rig.bury(rig.claim())
    rig.settle()
    assert purge_all(rig, dead_lettered=EARLIER) == 0
    assert rig.retry(failing) == [failing, child, grandchild]
    assert rig.backend.outputs([parent, other_parent]).keys() == {parent, other_parent}
    rig.settle()
    rig.bury(rig.claim())
    rig.settle()
    assert purge_all(rig) == 5


def test_a_child_that_never_ran_is_not_retried_once_its_failed_parent_has_gone(rig):
    parent = rig.leased()
    child = rig.add(parents=(parent.id,))
    rig.bury([parent])
    rig.settle()
    assert purge_all(rig, cancelled=EARLIER) == 1
    assert rig.retry(child) == []


def test_a_failed_parent_stays_for_a_child_that_an_operator_cancelled(rig):
    parent = rig.leased()
    rig.cancel(rig.add(parents=(parent.id,)))
    rig.bury([parent])
    assert purge_all(rig, cancelled=EARLIER) == 0
    assert purge_all(rig) == 2


def test_a_workflow_goes_whole_when_every_step_has_finished_and_expired(rig):
    _, cancelled, last = workflow(rig, (), (), ())
    rig.cancel(cancelled)
    rig.report(rig.claim(1))
    assert purge_all(rig) == 0
    leases = rig.claim()
    assert ids(leases) == [last]
    rig.bury(leases)
    assert purge_all(rig, dead_lettered=EARLIER) == 0
    assert purge_all(rig) == 3


def test_a_long_chain_of_cancelled_jobs_goes_at_once(rig):
    chain = [rig.add()]
    for _ in range(150):
        chain.append(rig.add(parents=(chain[-1],)))
    rig.bury(rig.claim())
    rig.settle()
    assert purge_all(rig, dead_lettered=EARLIER) == 0
    assert purge_all(rig) + purge_all(rig) == 151


def work_of(rig, action):
    """Index entries that PostgreSQL read, or instructions that SQLite ran."""
    if rig.backend.dialect == "SQLite":
        with instructions(rig.backend, unit=10) as steps:
            action()
        return len(steps)
    read = (
        "SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class "
        "WHERE relnamespace = 'backwave'::regnamespace"
    )
    database, counts = rig.backend.database, []
    use = database.use

    def counting(work, *args, **kwargs):
        def counted(connection):
            with connection.transaction():
                before = connection.execute(read).fetchone()[0]
                result = work(connection)
                counts.append(connection.execute(read).fetchone()[0] - before)
                return result

        return use(counted, *args, **kwargs)

    database.use = counting
    action()
    del database.use
    return sum(counts)


@pytest.mark.parametrize("kept", ["parents", "keys"])
def test_what_must_stay_adds_nothing_to_housekeeping_and_goes_when_it_may(rig, kept):
    holders, costs = [], []

    def keep(count):
        if kept == "keys":
            keys = (f"{len(holders)}/{n}" for n in range(count))
            runs = (rig.run(idempotency_key=key, idempotency_ttl=0, delay=DAY) for key in keys)
            holders.extend(rig.admit(*runs).ids)
            return
        for _ in range(count // 300):
            holders.append(rig.add(parents=tuple(rig.add_many(300)), delay=DAY))
            rig.report(rig.claim(300))
            rig.settle()

    def housekeep():
        return rig.purge(limit=5_000), rig.tidy(5_000)

    for count in (300, 2_700):
        keep(count)
        rig.now += 1
        assert housekeep() == (0, False)
        costs.append(work_of(rig, housekeep))
    assert 0 < costs[1] < 2 * costs[0]

    rig.cancel(*holders)
    rig.purge(JobState.CANCELLED, 5_000)
    housekeep(), housekeep()
    assert (rig.count("jobs"), rig.count("keys")) == (0, 0)
