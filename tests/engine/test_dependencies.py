"""Parents and children, and how long finished jobs are kept."""

import threading
from datetime import timedelta

import psycopg

from backwave import App, Bounds, PermanentFailure, Retention, Strict, WorkerGroup, current_job
from support.apps import working
from support.waiting import wait_until
from tests.engine.stories import echo_job, last_detail, stored, succeeded, timeline

ONCE = ["awaiting_parents", "pending", "leased", "succeeded"]


def doomed_job(app):
    @app.job("doomed")
    def doomed():
        raise PermanentFailure

    return doomed


def gathering_job(app):
    return app.job("gather")(lambda: sorted(current_job().parent_outputs.items()))


def test_a_child_waits_for_all_its_parents_and_runs_once_with_their_outputs(app, clock):
    echo = echo_job(app)
    quick, slow = echo.enqueue("quick"), echo.using(delay=60).enqueue("slow")
    child = gathering_job(app).using(after=[quick, slow, quick]).enqueue()
    app.run(burst=True)
    assert app.monitor.job(child).state == "awaiting_parents"
    clock.advance(seconds=60)
    app.run(burst=True)
    assert timeline(app, child) == ONCE
    assert app.monitor.job(child).output == [[quick.job_id, "quick"], [slow.job_id, "slow"]]


def test_a_failed_parent_cancels_its_descendants_but_those_that_run_anyway(app):
    echo = echo_job(app)
    good, dead, dropped = echo.enqueue("good"), doomed_job(app).enqueue(), echo.enqueue("dropped")
    child = echo.using(after=[good, dead]).enqueue("child")
    grandchild = echo.using(after=child).enqueue("grandchild")
    orphan = echo.using(after=dropped).enqueue("orphan")
    anyway = gathering_job(app).using(after=[good, dead, child], on_parent_failure="run").enqueue()
    app.admin.cancel(dropped)
    app.run(burst=True)
    latecomer = echo.using(after=dead).enqueue("latecomer")
    app.run(burst=True)

    assert echo.ran == ["good"]
    assert app.monitor.job(anyway).output == [[good.job_id, "good"]]
    for job, parent in [(child, dead), (grandchild, child), (orphan, dropped), (latecomer, dead)]:
        assert timeline(app, job) == ["awaiting_parents", "cancelled:parent_failed"]
        assert f"job {parent.job_id}," in last_detail(app, job)


def test_a_child_enqueued_while_its_parent_finishes_runs_once(app):
    echo = echo_job(app)
    with working(app):
        children = [echo.using(after=echo.enqueue()).enqueue() for _ in range(60)]
        wait_until(lambda: succeeded(app) == 120)
    assert all(timeline(app, child) == ONCE for child in children)


def test_a_childs_open_transaction_blocks_no_heartbeat_or_outcome_and_pins_the_parent(
    pg_app, pg_dsn, clock
):
    group = WorkerGroup("only", Strict("default"), poll_interval=0.02)
    app = App(pg_app.store, groups=[group], clock=clock, retention=Retention(succeeded=0))
    echo, gather, finish = echo_job(app), gathering_job(app), threading.Event()

    @app.job("parent")
    def work():
        current_job().progress(1)
        finish.wait(60)
        return "output"

    parent = work.enqueue()
    with psycopg.connect(pg_dsn) as tx:
        child = gather.using(tx=tx, after=parent).enqueue()
        with working(app):
            wait_until(lambda: app.monitor.job(parent).progress)  # A heartbeat carried it.
            finish.set()
            assert app.wait(parent, 60).state == "succeeded"
            purged = echo.enqueue()
            wait_until(lambda: app.monitor.job(purged) is None)
    pg_app.include(app)
    pg_app.run(burst=True)
    assert timeline(app, child) == ONCE
    assert app.monitor.job(child).output == [[parent.job_id, "output"]]


def test_finished_jobs_are_purged_after_a_day_and_dead_letters_after_two_weeks(app, clock, dump):
    echo = echo_job(app)
    done = echo.using(tags=["secret"]).enqueue("secret")
    dead = doomed_job(app).using(tags=["secret"]).enqueue()
    jobs, start = [done, echo.using(after=dead).enqueue("secret"), dead], clock.now
    app.run(burst=True)

    def kept_after(**length):
        clock.now = start + timedelta(**length)
        app.run(burst=True)
        return [job for job in jobs if app.monitor.job(job) or app.monitor.history(job)]

    assert kept_after(days=1, seconds=-1) == jobs
    assert kept_after(days=1) == kept_after(days=14, seconds=-1) == jobs[1:]
    assert kept_after(days=14) == []
    assert "secret" not in str(dump())
    assert echo.using(after=done).enqueue().status == "unknown_parent"


def test_retention_can_be_set_and_a_parent_stays_while_a_child_is_unfinished(make_app, clock):
    app = make_app(retention=Retention(succeeded=10, dead_lettered=20))
    echo = echo_job(app)
    parent, loner, dead = echo.enqueue("kept"), echo.enqueue(), doomed_job(app).enqueue()
    child = gathering_job(app).using(after=parent, delay=100).enqueue()
    app.run(burst=True)
    clock.advance(seconds=20)
    app.run(burst=True)
    assert [bool(app.monitor.job(job)) for job in (parent, loner, dead)] == [True, False, False]
    clock.advance(seconds=80)
    app.run(burst=True)
    assert app.monitor.job(child).output == [[parent.job_id, "kept"]]
    clock.advance(seconds=10)
    app.run(burst=True)
    assert stored(app) == 0


def test_purging_goes_in_bounded_batches_with_no_pause_between_them(
    make_app, make_store, clock, monkeypatch
):
    app = make_app(make_store(bounds=Bounds(max_purge_batch=3)), poll_interval=3_600)
    app.enqueue_many([echo_job(app).prepare()] * 100)
    app.run(burst=True)
    backend, batches = app.store._engine.backend, []
    purge = backend.purge
    monkeypatch.setattr(backend, "purge", lambda *args: batches.append(purge(*args)) or batches[-1])
    clock.advance(days=1)
    with working(app):
        wait_until(lambda: sum(batches) == 100)  # At one batch a round, it would take 165 s.
    assert (max(batches), stored(app)) == (3, 0)


def test_a_retry_of_its_parent_leaves_a_child_its_due_time(make_app, clock):
    app = make_app()
    job = app.job("job")(lambda: None)
    parent = job.enqueue()
    due_at = clock.now + timedelta(days=7)
    child = job.using(after=parent, due_at=due_at).enqueue()

    app.admin.cancel(parent)
    app.admin.retry(parent)
    app.run(burst=True)

    waiting = app.monitor.job(child)
    assert (waiting.state, waiting.due_at) == ("pending", due_at)
