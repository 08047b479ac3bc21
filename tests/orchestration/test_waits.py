"""A job that sleeps or waits for a signal holds nothing, and is woken."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest

from backwave import (
    App,
    Bounds,
    InvalidArguments,
    NotFound,
    Retry,
    SignalStatus,
    Suspended,
    current_job,
)
from backwave.testing import Harness
from support.apps import working
from support.waiting import wait_until

ONCE = Retry(max_attempts=1)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)


@dataclass
class Verdict:
    ok: bool


@pytest.fixture(params=["plain", "async"])
def review(request, app):
    def plain() -> Verdict | None:
        try:
            return current_job().receive("review", Verdict, timeout=3 * DAY)
        except TimeoutError:
            current_job().sleep("pause", DAY)

    async def on_the_loop() -> Verdict | None:
        try:
            return await current_job().areceive("review", Verdict, timeout=3 * DAY)
        except TimeoutError:
            await current_job().asleep("pause", DAY)

    handler = plain if request.param == "plain" else on_the_loop
    return app.job("review", retry=ONCE, timeout=60)(handler)


def standing(app, job):
    info = app.monitor.job(job)
    return info.state, info.attempt, info.failures


def test_a_signal_wakes_the_job_and_the_first_wins(app, h, review):
    job = review.enqueue()
    h.advance(2 * DAY)
    assert standing(app, job) == ("pending", 1, 0)
    assert app.signal(job, "other", 1)
    h.run()
    assert standing(app, job) == ("pending", 1, 0)
    assert app.signal(job, "review", Verdict(True)).status is SignalStatus.OK
    second = asyncio.run(app.asignal(job, "review", Verdict(False)))
    assert (second.status, bool(second)) == (SignalStatus.DUPLICATE, False)
    h.run()
    assert (standing(app, job), app.monitor.job(job).output) == (("succeeded", 2, 0), Verdict(True))
    assert app.signal(job, "late").status is SignalStatus.FINISHED
    with pytest.raises(NotFound, match="no job 999"):
        app.signal(999, "review")


def test_a_signal_that_is_sent_early_is_kept(app, h, review, tx):
    job = review.using(tx=tx).enqueue()
    assert app.signal(job, "review", {"ok": False}, tx=tx)
    tx.commit()
    h.run()
    assert (standing(app, job), app.monitor.job(job).output.ok) == (("succeeded", 1, 0), False)


def test_a_signal_follows_its_transaction(app, h, review, tx):
    job = review.enqueue()
    h.run()
    assert app.signal(job, "review", Verdict(False), tx=tx)
    tx.rollback()
    h.run()
    assert standing(app, job) == ("pending", 1, 0)
    assert app.signal(job, "review", Verdict(True), tx=tx)
    assert app.signal(job, "review", Verdict(False), tx=tx).status is SignalStatus.DUPLICATE
    tx.commit()
    h.run()
    assert app.monitor.job(job).output == Verdict(True)


def test_a_timeout_is_recorded_so_a_late_signal_changes_nothing(app, h, review):
    job = review.enqueue()
    h.advance(3 * DAY + HOUR)
    assert app.signal(job, "review", Verdict(True))
    h.advance(HOUR)
    assert standing(app, job) == ("pending", 2, 0)
    h.advance(DAY)
    info = app.monitor.job(job)
    assert (info.state, info.output, info.finished_at) == (
        "succeeded",
        None,
        info.enqueued_at + 4 * DAY,
    )


def test_an_operator_mends_a_signal_of_the_wrong_type(app, h, review):
    job = review.enqueue()
    with pytest.raises(NotFound, match="no signal 'review'"):
        app.admin.replace_signal(job, "review", Verdict(True))
    app.signal(job, "review", {"ok": "yes"})
    h.run()
    assert "Signal 'review' of job 1 has the wrong type" in app.monitor.job(job).error
    app.admin.replace_signal(job, "review", Verdict(True))
    app.admin.retry(job)
    h.run()
    assert app.monitor.job(job).output == Verdict(True)


def test_a_deadline_is_fixed_when_it_is_first_reached(app, h):
    woke = []

    @app.job("nap")
    def nap():
        job = current_job()
        job.sleep("none", 0)
        try:
            job.sleep("nap", HOUR * job.attempt)
        finally:
            woke.append(h.now)
        job.sleep("until", start + DAY)
        woke.append(h.now)

    start, job = h.now, nap.enqueue()
    h.advance(HOUR / 2)
    app.admin.cancel(job)
    app.admin.retry(job)
    h.advance(2 * DAY)
    assert [at - start for at in woke] == [0 * HOUR, HOUR / 2, HOUR, DAY, DAY]


def test_a_waiting_job_keeps_its_keys_and_holds_no_limit(app, h, review):
    ran = []
    note = app.job("note")(lambda n: ran.append(n))
    app.admin.set_limit("default", 1)
    keyed = review.using(unique_key="u", order_key="o", limit_key="k")
    job = keyed.enqueue()
    note.using(order_key="o").enqueue("behind")
    note.using(limit_key="k").enqueue("beside")
    h.advance(DAY)
    assert (ran, keyed.enqueue().job_id) == (["beside"], job.job_id)
    app.signal(job, "review", Verdict(True))
    h.run()
    assert ran == ["beside", "behind"]


def test_a_wait_ends_with_its_jobs_expiry(app, h, review):
    job = review.using(expires_in=HOUR).enqueue()
    h.advance(2 * HOUR)
    assert standing(app, job) == ("cancelled", 1, 0)


def test_a_handler_that_swallows_the_suspension_still_waits(app, h, tx):
    ran = []

    @app.job("greedy")
    def greedy():
        job = current_job()
        try:
            job.receive("go")
        except BaseException:
            with pytest.raises(Suspended):
                job.checkpoint("step", ran.append, 1)
            with pytest.raises(Suspended):
                job.complete_in(tx)
            ran.append("went on")
            return "dropped"
        return "kept"

    job = greedy.enqueue()
    h.advance(DAY)
    assert standing(app, job) == ("pending", 1, 0)
    app.signal(job, "go")
    h.run()
    assert (app.monitor.job(job).output, ran) == ("kept", ["went on"])


def test_steps_beside_a_wait_are_stored_before_the_job_suspends(app, h):
    ran = []

    async def slow() -> int:
        ran.append(1)
        await asyncio.sleep(5)
        return 7

    @app.job("both")
    async def both():
        job = current_job()
        async with asyncio.TaskGroup() as group:
            tasks = [
                group.create_task(each)
                for each in (job.areceive("a"), job.acheckpoint("slow", slow), job.areceive("b"))
            ]
        return [task.result() for task in tasks]

    job = both.enqueue()
    h.advance(HOUR)
    for name in "ba":
        assert app.monitor.job(job).state == "pending"
        app.signal(job, name, name)
        h.run()
    assert (app.monitor.job(job).output, ran) == (["a", 7, "b"], [1])


def test_signals_are_bounded(make_store):
    app = App(make_store(bounds=Bounds(max_signals_per_job=2)))
    job = app.job("idle")(lambda: None).enqueue()
    for name, value, message in [
        ("", 1, "must not be empty"),
        ("n" * 256, 1, "at most 255"),
        ("a", "x" * 70_000, "over 65536 bytes"),
        ("a", object(), "cannot be stored as JSON"),
    ]:
        with pytest.raises(InvalidArguments, match=message):
            app.signal(job, name, value)
    assert app.signal(job, "a") and app.signal(job, "b")
    with pytest.raises(InvalidArguments, match="max_signals_per_job"):
        app.signal(job, "c")


def test_the_harnesss_own_store_takes_any_transaction():
    app = App("sqlite:///:memory:")

    @app.job("pay")
    def pay():
        job = current_job()
        return job.checkpoint_in("session", "a", int, "4"), job.receive("go")

    with Harness(app) as h:
        job = pay.enqueue()
        h.run()
        app.signal(job, "go", 5, tx="session")
        h.run()
        assert app.monitor.job(job).output == [4, 5]


def test_no_wake_up_is_lost_when_signals_race_with_waits(make_app, all_working):
    apps = [make_app(poll_interval=600) for _ in range(2)]
    for app in apps:
        ping = app.job("ping")(lambda: [current_job().receive(f"{n}") for n in range(8)])
    with all_working(apps):
        jobs = [ping.enqueue() for _ in range(6)]
        for n in range(8):
            assert all(app.signal(job, f"{n}", n) for job in jobs)
        assert [app.wait(job, 60).output for job in jobs] == [list(range(8))] * 6


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_senders_open_transaction_holds_up_nothing_and_loses_nothing(make_app, tx):
    app = make_app(poll_interval=600)
    job = app.job("wait")(lambda: current_job().receive("go")).enqueue()
    assert app.signal(job, "go", "first", tx=tx)
    with working(app):
        wait_until(lambda: standing(app, job) == ("pending", 1, 0))
        tx.commit()
        assert app.wait(job, 60).output == "first"
