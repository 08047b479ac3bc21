import os
import socket

from backwave import Bounds, HistoryPolicy
from backwave.core.instants import MINUTE, SECOND
from backwave.core.records import Subscription
from backwave.core.states import JobState
from backwave.store.reader_rows import ActivityRow
from backwave.store.rows import UNKNOWN_PARENT, Presence
from support.waiting import wait_until
from tests.store.rig import START


def totals(rig):
    return {(each.name, each.state): each.jobs for each in rig.reader.totals() if each.jobs}


def test_purge_takes_the_oldest_jobs_of_one_state_up_to_an_instant(rig):
    dead, *done = rig.add_many(5)
    leases = rig.claim()
    rig.bury(leases[:1])
    for lease in reversed(leases[1:]):
        rig.now += 1
        rig.report([lease])
    assert rig.purge(limit=2, succeeded=START + 3) == 2
    assert rig.states(*done) == ["succeeded", "succeeded", None, None]
    assert rig.purge(limit=2, succeeded=START + 3) == 1
    assert rig.states(dead, *done) == ["dead_lettered", "succeeded", None, None, None]


def test_a_parent_stays_while_a_child_is_unfinished_and_holds_up_no_other_purge(rig):
    parent, other = rig.leased(), rig.leased()
    rig.add(parents=(parent.id,))
    rig.report([parent], output="1")
    rig.now += 1
    rig.report([other])
    rig.settle()
    assert [rig.purge(limit=1), rig.purge(limit=1)] == [1, 0]
    assert rig.backend.outputs([parent.id]) == {parent.id: ("job", "1")}
    rig.report(rig.claim())
    assert rig.purge() == 2
    assert rig.verdict(parents=(parent.id,)) == UNKNOWN_PARENT


def test_purged_jobs_leave_no_row_behind(rig):
    parent = rig.leased(tags=("a", "b"), unique_key="u", order_key="o")
    rig.add(parents=(parent.id,), tags=("a",))
    rig.report([parent])
    rig.settle()
    rig.report(rig.claim())
    rig.purge()
    tables = ("jobs", "live", "finished", "tags", "edges", "keys", "order_holders")
    assert {table: rig.count(table) for table in tables} == dict.fromkeys(tables, 0)


def test_totals_follow_outcomes_retries_and_purges(rig):
    rig.add_many(5)
    leases = rig.claim()
    rig.report(leases[:3])
    rig.bury(leases[3:])
    rig.cancel(rig.add(name="other"))
    expected = {("job", "succeeded"): 3, ("job", "dead_lettered"): 2, ("other", "cancelled"): 1}
    assert totals(rig) == expected
    rig.tidy()
    rig.retry(leases[3].id)
    rig.purge(limit=2)
    assert totals(rig) == dict.fromkeys(expected, 1)


def test_minutes_sum_the_outcomes_until_they_are_old(rig):
    rig.add_many(4)
    rig.now += 2 * SECOND
    leases = rig.claim()
    rig.report(leases[:2]), rig.bury(leases[2:3]), rig.fail(leases[3:])
    rig.now += MINUTE
    rig.cancel(leases[3].id)
    rig.purge()
    rig.tidy()
    first = ActivityRow(START, succeeded=2, dead_lettered=1, attempts=3, failures=2, waited=6_000)
    second = ActivityRow(START + MINUTE, cancelled=1)
    assert set(rig.reader.activity(None, START, MINUTE)) == {first, second}
    rig.backend.tidy(rig.now, START + MINUTE, 10)
    assert rig.reader.activity(None, START, MINUTE) == [second]


def test_history_keeps_the_newest_transitions_even_after_the_bound_is_lowered(make_rig):
    rig = make_rig(bounds=Bounds(max_transitions_per_job=4))
    job = rig.add()
    for _ in range(3):
        rig.fail(rig.claim(), detail='a "b"')
    kept = [(entry.state, entry.attempt, entry.detail) for entry in rig.history(job)]
    assert kept == [
        ("leased", 2, None),
        ("pending", 2, 'a "b"'),
        ("leased", 3, None),
        ("pending", 3, 'a "b"'),
    ]
    make_rig(bounds=Bounds(max_transitions_per_job=1)).cancel(job)
    assert rig.moves(job) == [("cancelled", 3, "operator")]


def test_with_history_off_no_move_is_recorded_or_delivered(make_rig):
    rig = make_rig(history=HistoryPolicy.OFF)
    rig.backend.subscribe([Subscription("all", tuple(JobState))])
    parent = rig.leased()
    child = rig.add(parents=(parent.id,))
    rig.fail([parent])
    rig.bury(rig.claim())
    rig.settle()
    rig.retry(parent.id)
    rig.report(rig.claim())
    rig.settle()
    assert rig.states(parent.id, child) == ["succeeded", "pending"]
    assert (rig.history(parent.id), rig.history(child), rig.count("deliveries")) == ([], [], 0)


def test_below_the_top_rung_a_cancelled_child_is_given_no_detail(make_rig):
    rig = make_rig(history=HistoryPolicy.TRANSITIONS)
    parent = rig.add()
    child = rig.add(parents=(parent,))
    rig.cancel(parent)
    rig.settle()
    last = rig.history(child)[-1]
    assert (last.cause, last.detail, rig.job(child).error) == ("parent_failed", None, None)


def test_a_worker_is_listed_from_its_announcement_until_it_retires(rig):
    presence = Presence("w", socket.gethostname(), os.getpid(), START, (), ("job",), ())
    for _ in range(2):
        rig.backend.announce(presence, START + MINUTE)
    rig.tidy()
    assert rig.reader.workers(START) == [presence]
    rig.backend.retire("w")
    assert (rig.reader.workers(START), rig.count("workers")) == ([], 0)


def test_a_watcher_is_hinted_at_another_stores_enqueue(make_rig):
    rig, producer, hints = make_rig(), make_rig(), []
    stop = rig.backend.watch(hints.append)
    try:
        wait_until(lambda: producer.add() and hints)
        hints.clear()
        producer.add()
        assert wait_until(lambda: set(hints)) <= {"q", None}
    finally:
        stop()
