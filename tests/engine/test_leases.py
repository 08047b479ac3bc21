"""The fence and the reaper, with clocks that the tests move."""

import asyncio
import threading

from backwave import Retry, StoreUnavailable, current_job
from backwave.app import declarations_of
from backwave.store.base import engine_of
from backwave.worker.process import run_worker
from backwave.worker.runtime import Worker
from support.apps import Clock, working
from support.waiting import wait_until
from tests.engine.stories import last_detail, standing, timeline


def test_a_worker_with_a_fast_clock_repeats_a_job_but_only_one_outcome_lands(
    make_app, clock, caplog
):
    # No heartbeat falls within the test, so the slow worker learns nothing until it reports.
    slow = make_app(concurrency=1, lease=3_600, poll_interval=3_600)
    fast = make_app(clock=(ahead := Clock()))
    ahead.advance(hours=2)
    started, overtaken = threading.Event(), threading.Event()
    second_started, reported = threading.Event(), threading.Event()

    @slow.job("work")
    def first():
        started.set()
        overtaken.wait(60)
        current_job().progress(1, 2)
        return "first"

    @fast.job("work")
    def second():
        second_started.set()
        reported.wait(60)
        return "second"

    job = first.enqueue()
    with working(slow):
        assert started.wait(60)
        with working(fast):
            assert second_started.wait(60)
            overtaken.set()
            wait_until(lambda: "no longer held its lease" in caplog.text)
            assert standing(slow, job) == ("leased", 2, 1)
            reported.set()

    info = slow.monitor.job(job)
    assert (info.output, info.progress) == ("second", None)
    assert timeline(slow, job)[2:] == ["pending:lease_expired", "leased", "succeeded"]


def test_an_outcome_after_the_lease_is_refused_and_expiries_dead_letter_the_job(make_app, clock):
    app = make_app(lease=3_600, poll_interval=3_600)

    @app.job("late", retry=Retry(max_attempts=2))
    def late():
        clock.advance(hours=1)
        return "too late"

    job = late.enqueue()
    for _ in range(3):
        app.run(burst=True)
    assert standing(app, job) == ("dead_lettered", 2, 2)
    assert timeline(app, job)[2::2] == ["pending:lease_expired", "dead_lettered:lease_expired"]
    assert last_detail(app, job).startswith("LeaseExpired")
    assert app.monitor.job(job).output is None


def test_any_worker_reaps_whether_or_not_it_knows_the_job(make_app, clock):
    holder = make_app(concurrency=30, lease=3_600, poll_interval=3_600, grace=0)
    reaper = make_app(clock=(ahead := Clock()))
    reaper.job("unrelated")(lambda: None)
    ahead.advance(hours=1)

    @holder.job("hang", retry=Retry(max_attempts=1))
    async def hang():
        await asyncio.Event().wait()

    holder.enqueue_many([hang.prepare()] * 30)
    with working(holder):
        wait_until(lambda: holder.monitor.counts()["leased"] == 30)
        reaper.run(burst=True)
    # The holder's release at shutdown is fenced too.
    last = [holder.monitor.history(job.id)[-1] for job in holder.monitor.jobs()]
    assert [(each.state, each.cause) for each in last] == [("pending", "lease_expired")] * 30


def test_a_claim_whose_reply_is_lost_at_shutdown_spends_no_failure(app, monkeypatch):
    job = app.job("once", retry=Retry(max_attempts=1))(lambda: None).enqueue()
    worker = Worker(declarations_of(app).plan())
    backend = engine_of(app.store).raw_backend
    claim = backend.claim

    def lose_reply(*args):
        claim(*args)
        worker.stop()
        raise StoreUnavailable("The link broke.")

    monkeypatch.setattr(backend, "claim", lose_reply)
    run_worker(worker)
    assert standing(app, job) == ("pending", 1, 0)
