"""A crash takes the last attempt only of a job that may have caused it, and hides no failure."""

from backwave import Bounds
from backwave.core.instants import SECOND
from backwave.core.records import Suspects
from backwave.core.states import Cause, JobState, Stage
from tests.store.rig import LEASE

ONCE = {"job": 1}


def test_a_job_that_was_alone_in_its_worker_loses_its_only_attempt(rig):
    jobs = rig.add_many(2)
    for worker in "ab":
        rig.claim(1, names=ONCE, worker=worker)
    rig.expire()
    assert rig.states(*jobs) == ["dead_lettered"] * 2


def test_neighbours_get_a_last_chance_however_far_apart_their_leases_expire(rig):
    jobs = rig.add_many(3)
    for _ in jobs:
        rig.claim(1, names=ONCE)
        rig.now += SECOND
    rig.now += LEASE - 4 * SECOND
    for _ in jobs:
        rig.now += SECOND
        assert rig.backend.reap(rig.now, 10, None) == 1
    assert {(rig.job(job).stage, rig.job(job).failures) for job in jobs} == {(Stage.LAST_CHANCE, 0)}
    assert rig.count("crashes") == 0

    [guilty] = rig.claim(names=ONCE, suspects=Suspects.SOLO)
    fresh = rig.add()
    rig.claim(names=ONCE, suspects=Suspects.NONE)
    rig.expire()
    assert rig.states(guilty.id, fresh) == ["dead_lettered", "pending"]
    assert rig.job(guilty.id).failures == 1


def test_a_last_attempt_that_errors_led_to_is_spared_too(rig):
    jobs = rig.add_many(2)
    for _ in range(2):
        rig.fail(rig.claim())
    rig.claim()
    rig.expire()
    assert {(rig.job(job).stage, rig.job(job).failures) for job in jobs} == {(Stage.LAST_CHANCE, 2)}


def test_snoozes_do_not_push_the_latest_failure_out_of_the_history(make_rig):
    rig = make_rig(bounds=Bounds(max_transitions_per_job=4))
    job = rig.add()
    rig.fail(rig.claim(), detail="ValueError: first")
    rig.fail(rig.claim(), detail="KeyError: 'é'\n\nTraceback")
    for _ in range(5):
        rig.report(rig.claim(), JobState.PENDING, Cause.SNOOZE)
    assert rig.moves(job) == [
        ("pending", 2, "error"),
        ("pending", 6, "snooze"),
        ("leased", 7, None),
        ("pending", 7, "snooze"),
    ]
    assert rig.job(job).error == "KeyError: 'é'"
    rig.report(rig.claim())
    assert rig.job(job).error is None
