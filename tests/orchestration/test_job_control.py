import asyncio
import threading

import pytest

from backwave import NotFound, OperationRefused, Retry, RetryAfter, Snooze, current_job
from support.apps import working
from support.waiting import wait_until


def starts(app, job):
    history = app.monitor.history(job)
    return [(t.at - history[0].at).total_seconds() for t in history if t.state == "leased"]


def test_a_snooze_spends_no_attempt(app, h):
    @app.job("poll", retry=Retry(max_attempts=1))
    def poll():
        if current_job().attempt < 4:
            raise Snooze(60)

    job = poll.enqueue()
    h.advance(3_600)
    info = app.monitor.job(job)
    assert (info.state, info.attempt, info.failures) == ("succeeded", 4, 0)
    assert starts(app, job) == [0, 60, 120, 180]


def test_retry_after_sets_the_delay_and_spends_an_attempt(app, h):
    @app.job("throttled", retry=Retry(max_attempts=3, backoff=1))
    def throttled():
        raise RetryAfter(500)

    job = throttled.enqueue()
    h.advance(3_600)
    assert (app.monitor.job(job).state, app.monitor.job(job).failures) == ("dead_lettered", 3)
    assert starts(app, job) == [0, 500, 1_000]


def test_progress_shows_while_a_job_runs_and_after(app, h):
    @app.job("export")
    async def export():
        for done in (1, 2):
            await asyncio.sleep(1_000)
            current_job().progress(done, 2)

    job, seen = export.enqueue(), []
    for _ in range(3):
        h.advance(700)
        seen.append((app.monitor.job(job).state, app.monitor.job(job).progress))
    assert seen == [("leased", None), ("leased", (1, 2)), ("succeeded", (2, 2))]


def test_a_waiting_job_is_cancelled_at_once_and_a_finished_one_not_at_all(app, h):
    note = app.job("note")(lambda: None)
    done = note.enqueue()
    h.run()
    due, later = note.enqueue(), note.using(delay=60).enqueue()
    child = note.using(after=later).enqueue()
    assert [app.admin.cancel(job) for job in (child, later, due, done)] == [True, True, True, False]
    assert [job.state for job in app.monitor.jobs()] == [*["cancelled"] * 3, "succeeded"]
    h.advance(3_600)
    assert [job.attempt for job in app.monitor.jobs()] == [0, 0, 0, 1]


def test_running_jobs_of_both_kinds_are_told_and_end_cancelled(make_app):
    app, told = make_app(), []

    @app.job("async")
    async def awaited():
        try:
            current_job().progress(0)
            await asyncio.sleep(600)
        finally:
            told.append(current_job().cancelled)

    @app.job("plain")
    def plain():
        current_job().progress(0)
        told.append(wait_until(lambda: current_job().cancelled))

    with working(app):
        for job in (awaited.enqueue(), plain.enqueue()):
            wait_until(lambda: app.monitor.job(job).progress)  # noqa: B023
            assert app.admin.cancel(job)
            info = app.wait(job, timeout=60)
            assert (info.state, info.attempt, info.failures) == ("cancelled", 1, 0)
    assert told == [True, True]


@pytest.mark.parametrize(
    ("raised", "state"),
    [(None, "succeeded"), (ValueError(), "cancelled"), (Snooze(1), "cancelled")],
)
def test_a_job_that_ends_before_it_is_told_never_runs_again(app, h, raised, state):
    @app.job("quick")
    def quick():
        app.admin.cancel(current_job().id)
        if raised:
            raise raised

    job = quick.enqueue()
    h.advance(3_600)
    assert (app.monitor.job(job).state, app.monitor.job(job).attempt) == (state, 1)


def test_an_operators_retry_gives_a_dead_job_all_its_attempts_again(app, h):
    job = app.job("failing", retry=Retry(max_attempts=2, backoff=10))(lambda: 1 / 0).enqueue()
    h.advance(100)
    app.admin.retry(job)
    with pytest.raises(OperationRefused, match="is pending"):
        app.admin.retry(job)
    h.advance(100)
    assert starts(app, job) == [0, 10, 100, 110]
    assert (app.monitor.job(job).state, app.monitor.job(job).attempt) == ("dead_lettered", 4)


def test_wait_and_its_twin_return_a_final_job_or_time_out(make_app):
    app, release = make_app(), threading.Event()
    job = app.job("held")(lambda: release.wait(60) and "done").enqueue()

    async def wait_beside_the_loop():
        with pytest.raises(TimeoutError, match=f"Job {job.job_id}"):
            await app.await_job(job, timeout=0.01)
        asyncio.get_running_loop().call_later(0.02, release.set)
        return await app.await_job(job.job_id)

    with working(app):
        with pytest.raises(TimeoutError):
            app.wait(job, timeout=0.01)
        assert asyncio.run(wait_beside_the_loop()).output == "done"
    assert app.wait(job, timeout=0).state == "succeeded"
    with pytest.raises(NotFound):
        app.wait(job.job_id + 1)
