"""Checkpoints, waits and children while other calls overlap them or transactions stay open."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from backwave.core.instants import SECOND
from backwave.core.records import Suspects
from backwave.core.states import FINAL, Cause, JobState
from backwave.store.contract import KeyBusy
from backwave.store.durable import Holder, Kind, StepResult
from backwave.store.handles import run_enlisted
from backwave.store.rows import Batch
from support.waiting import wait_until
from tests.store.rig import LEASE, ids
from tests.store.test_races import WAITING, snapshot, together

STAMP = "ROW(%s, 64, false, false)::backwave.stamp"


@pytest.fixture
def pg(rigs):
    return rigs("postgres")


def save(rig, lease, key="step", tx=None):
    step = StepResult(lease.id, lease.attempt, "w", key, "1")
    if tx is None:
        return not rig.backend.save_checkpoints(rig.now, [step])
    return run_enlisted(rig.backend.enlist_checkpoint(rig.now, step), tx, rig.backend.dialect)


def wait(rig, lease, kind=Kind.RECEIVE, deadline=None, children=None):
    holder = Holder(lease.id, lease.attempt, "w")
    return rig.backend.wait(rig.now, holder, kind.value, kind, deadline, children)


def gather(rig, lease, size=2):
    return wait(rig, lease, Kind.GATHER, children=Batch([rig.run(size)], size, None))


def suspend(rig, lease):
    assert not rig.report([lease], JobState.PENDING, Cause.SUSPENDED).stale


def signal(rig, job, tx=None):
    fields = rig.now, job, "receive", "1", 10
    if tx is None:
        return rig.backend.signal(*fields)
    return run_enlisted(rig.backend.enlist_signal(*fields), tx, rig.backend.dialect)


def due(rig):
    rig.settle()
    return rig.claim()


def tree(rig, **options):
    """A suspended job, and the leases of its two children."""
    parent = rig.leased(**options)
    gather(rig, parent)
    suspend(rig, parent)
    return parent.id, due(rig)


def keys(rig, job):
    return [row.key for row in rig.backend.checkpoints(job)]


@pytest.mark.parametrize("begin", [lambda rig: rig.connect(), snapshot], ids=["latest", "snapshot"])
@pytest.mark.parametrize("sent", range(3))
@pytest.mark.parametrize("committed", range(2))
def test_a_signal_wakes_the_job_wherever_its_transaction_begins_and_ends(
    pg, begin, sent, committed
):
    lease = pg.leased()
    tx = begin(pg)
    steps = [partial(wait, pg, lease), partial(suspend, pg, lease)]
    steps.insert(sent, lambda: signal(pg, lease.id, tx))
    steps.insert(max(sent + 1, 2 + committed), tx.commit)
    for step in steps:
        step()
        pg.settle()

    assert ids(pg.claim()) == [lease.id]
    assert pg.backend.checkpoints(lease.id)[0].has_signal


def test_a_signal_that_races_a_suspension_wakes_the_job(rig):
    for _ in range(10):
        lease = rig.leased()
        wait(rig, lease)
        settle = partial(rig.backend.settle, rig.now, 100)
        together(partial(signal, rig, lease.id), partial(suspend, rig, lease), settle)
        woken = due(rig)
        assert ids(woken) == [lease.id]
        rig.report(woken)


def test_a_wake_up_outlasts_a_lock_on_the_job(pg):
    lease = pg.leased()
    wait(pg, lease)
    suspend(pg, lease)
    pg.settle()
    (holder := pg.connect()).execute("SELECT FROM backwave.live FOR UPDATE")
    assert signal(pg, lease.id) == "ok"
    assert pg.backend.settle(pg.now, 100).remaining

    holder.rollback()

    assert ids(due(pg)) == [lease.id]


def test_a_signal_that_commits_after_the_timeout_changes_nothing(pg):
    lease, tx = pg.leased(), pg.connect()
    wait(pg, lease, deadline=pg.now + SECOND)
    assert signal(pg, lease.id, tx) == "ok"
    pg.now += SECOND
    assert wait(pg, lease).row.state == "timed_out"

    tx.commit()

    assert not wait(pg, lease).row.has_signal


def test_the_first_signal_to_commit_wins_also_against_an_older_snapshot(pg):
    job = pg.add()
    first, late = pg.connect(), snapshot(pg)
    assert signal(pg, job, first) == "ok"
    with pytest.raises(KeyBusy):
        signal(pg, job)
    first.rollback()

    assert [signal(pg, job), signal(pg, job, late)] == ["ok", "duplicate"]
    late.commit()
    assert pg.count("signals") == 1


def test_an_open_checkpoint_holds_up_no_heartbeat_step_wait_or_cancel(pg):
    lease, tx = pg.leased(), pg.connect()
    assert save(pg, lease, "first", tx)

    assert pg.heartbeat([lease]).renewed == [lease.id]
    assert save(pg, lease, "second")
    assert wait(pg, lease).verdict == "ok"
    assert pg.cancel(lease.id) == ([lease.id], [])


@pytest.mark.parametrize("end", ["expiry", "shutdown"])
@pytest.mark.parametrize(
    "options", [{}, {"priority": 1}, {"limit_key": "k"}, {"cost": (("b", 1),)}]
)
def test_no_attempt_starts_while_the_last_one_s_checkpoint_may_yet_commit(pg, end, options):
    pg.rule(key_limit=2, fair="limit_key" in options)
    lease, tx = pg.leased(**options), pg.connect()
    assert save(pg, lease, tx=tx)
    if end == "shutdown":
        pg.report([lease], JobState.PENDING, Cause.RELEASED)
    assert (pg.expire(), pg.claim()) == (0, [])

    tx.commit()

    pg.expire()
    assert ids(pg.claim()) == [lease.id]
    assert keys(pg, lease.id) == ["step"]
    assert not save(pg, lease, "late")


def test_a_gather_that_is_sent_twice_at_once_stores_its_children_once(rig):
    lease = rig.leased()

    answers = together(*[partial(gather, rig, lease)] * 3)

    assert len({answer.row.id for answer in answers}) == 1
    assert len(rig.claim()) == 2


def test_a_cancel_that_races_a_gather_leaves_no_child_to_run(rig):
    for _ in range(10):
        lease = rig.leased()
        _, (_, locked) = together(partial(gather, rig, lease), partial(rig.cancel, lease.id))
        rig.cancel(*locked)
        suspend(rig, lease)
        assert due(rig) == []


def test_children_that_end_in_overlapping_transactions_wake_their_parent(pg):
    parent, children = tree(pg)
    transactions = [pg.connect() for _ in children]
    assert all(map(pg.complete, children, transactions))

    transactions[1].commit()
    assert due(pg) == []
    transactions[0].commit()
    assert ids(due(pg)) == [parent]


def test_a_cancel_reaches_a_child_that_was_locked(pg):
    parent, children = tree(pg)
    pg.fail(children)
    holder = pg.connect()
    holder.execute("SELECT FROM backwave.live WHERE id = %s FOR UPDATE", [children[0].id])
    pg.cancel(parent)
    assert pg.backend.settle(pg.now, 100).remaining

    holder.rollback()
    pg.settle()

    assert pg.states(*ids(children)) == [JobState.CANCELLED] * 2


def test_a_retry_that_is_under_way_keeps_the_cancel_from_the_children(pg):
    parent, children = tree(pg)
    pg.fail(children)
    pg.cancel(parent)
    (retrying := pg.connect()).execute(f"SELECT backwave.retry({STAMP}, %s)", [pg.now, [parent]])

    pg.backend.settle(pg.now, 100)
    retrying.commit()

    assert sorted(ids(due(pg))) == [parent, *ids(children)]


def test_a_retry_brings_back_the_children_whose_cancel_was_under_way(pg):
    parent, children = tree(pg)
    pg.fail(children)
    pg.cancel(parent)
    (settling := pg.connect()).execute(f"SELECT backwave.settle({STAMP}, 100)", [pg.now])
    with ThreadPoolExecutor() as pool:
        retry, watcher = pool.submit(pg.retry, parent), pg.connect()
        wait_until(lambda: retry.done() or watcher.execute(WAITING).fetchone()[0])
        settling.commit()

    assert retry.result() == [parent, *ids(children)]


def test_an_expiry_cancels_the_tree_and_what_comes_after_its_root(rig):
    parent, children = tree(rig, expires_in=SECOND)
    follower = rig.add(parents=(parent,))

    rig.expire()
    rig.settle()

    assert rig.states(parent, follower, *ids(children)) == [JobState.CANCELLED] * 4


def test_a_gather_that_is_started_over_has_only_its_new_children(rig):
    parent, children = tree(rig)
    rig.bury(children)
    rig.bury(due(rig))
    assert rig.backend.restart(rig.now, parent, "gather") == [parent]
    [lease] = due(rig)

    page = rig.backend.children(parent, gather(rig, lease).row.id, 0, 0, 10)

    assert ids(page) == ids(rig.claim()) != ids(children)


def test_a_failed_root_keeps_its_tree_until_it_goes_itself(rig):
    parent, children = tree(rig)
    rig.report(children[:1])
    rig.bury(children[1:])
    rig.bury(due(rig))
    assert rig.purge(JobState.SUCCEEDED) == 0

    for state in [*FINAL] * 3:
        rig.now += 3_600 * SECOND
        rig.purge(state)

    assert rig.states(parent, *ids(children)) == [None] * 3
    assert rig.count("checkpoints") == 0


def test_a_job_that_suspends_on_its_last_chance_wakes_as_no_suspect(rig):
    job, names = rig.add(), {"job": 2}
    rig.claim(names=names)
    rig.expire()
    [lease] = rig.claim(names=names, suspects=Suspects.SOLO)
    wait(rig, lease, Kind.SLEEP, rig.now + LEASE)
    suspend(rig, lease)
    assert due(rig) == []

    rig.now += LEASE

    assert ids(rig.claim(names=names, suspects=Suspects.NONE)) == [job]
    assert rig.job(job).failures == 1


def test_a_cancelled_job_is_not_purged_before_the_cancel_has_reached_its_children(rig):
    lease = rig.leased()
    gather(rig, lease)
    suspend(rig, lease)
    rig.cancel(lease.id)
    assert rig.purge(JobState.CANCELLED) == 0

    rig.settle()

    assert due(rig) == []
    for _ in range(3):
        rig.now += 3_600 * SECOND
        rig.purge(JobState.CANCELLED)
    assert rig.count("jobs") == 0
