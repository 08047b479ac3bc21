"""A harness crashes a job after a checkpoint, and runs long waits at once."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from backwave import App, ConfigurationError, InvalidArguments, Retry, current_job
from backwave.testing import Harness


@pytest.fixture(params=["in memory", "on a store"])
def h(request, app):
    with Harness(app, store=app.store if request.param == "on a store" else None) as harness:
        yield harness


def story(app, job):
    info = app.monitor.job(job)
    return info.state, info.attempt, info.failures


@pytest.mark.parametrize("kind", ["plain", "async", "threaded"])
def test_the_job_runs_again_and_no_step_does(app, h, kind):
    ran = []

    def plain() -> None:
        for key in "abc":
            current_job().checkpoint(key, ran.append, (key, current_job().attempt))

    async def on_the_loop() -> None:
        for key in "abc":
            await current_job().acheckpoint(key, ran.append, (key, current_job().attempt))

    def threaded() -> None:
        job = current_job()
        with ThreadPoolExecutor(1) as threads:
            for key in "abc":
                threads.submit(job.checkpoint, key, ran.append, (key, job.attempt))

    job = app.job("job")(
        {"plain": plain, "async": on_the_loop, "threaded": threaded}[kind]
    ).enqueue()
    h.crash_after("b")
    h.crash_after("c")
    h.run()
    assert ran == [("a", 1), ("b", 1), ("c", 2)]
    assert story(app, job) == ("succeeded", 3, 2)
    assert [each.cause for each in app.monitor.history(job)].count("lease_expired") == 2


def test_a_handler_that_catches_the_crash_changes_nothing(app, h, tx):
    other, ran = app.job("other")(lambda: None), []

    @app.job("job", retry=Retry(max_attempts=1))
    def handler() -> str:
        job = current_job()
        for act in (
            lambda: job.checkpoint("draft", ran.append, "draft"),
            lambda: job.checkpoint("post", ran.append, "post"),
            lambda: job.gather("children", [other.prepare()]),
            other.enqueue,
            lambda: app.signal(job.id, "go"),
            lambda: app.admin.cancel(job.id),
            lambda: job.complete_in(tx, "completed"),
        ):
            with suppress(BaseException):
                act()
                ran.append("went on")
        tx.commit()
        return "returned"

    job = handler.enqueue()
    h.crash_after("draft")
    h.run()
    assert (ran, h.enqueued(other)) == (["draft"], [])
    assert story(app, job) == ("dead_lettered", 1, 1)


def test_an_async_handler_that_lingers_does_not_hold_its_job(app, h):
    @app.job("job")
    async def handler() -> None:
        try:
            await current_job().acheckpoint("a", int)
        except BaseException:
            await asyncio.sleep(3_600)

    job = handler.enqueue()
    h.crash_after()
    h.run()
    assert story(app, job) == ("succeeded", 2, 1)


def test_a_crash_is_for_the_job_that_is_named(app, h):
    first, second = (app.job(name)(lambda: current_job().checkpoint("a", int)) for name in "xy")
    jobs = [first.enqueue(), first.enqueue(), second.enqueue()]
    h.crash_after("a", job=second)
    h.crash_after(job=jobs[1])
    h.run()
    assert [app.monitor.job(job).failures for job in jobs] == [0, 1, 1]


def test_a_crash_at_a_wait_doubles_no_child_and_three_days_pass_at_once(app, h):
    child = app.job("child")(lambda: 1)

    @app.job("job")
    def handler() -> str:
        current_job().gather("children", [child.prepare(), child.prepare()])
        with suppress(TimeoutError):
            current_job().receive("review", timeout=timedelta(days=3))
        return f"{h.now - began}"

    began, job = h.now, handler.enqueue()
    h.crash_after("children")
    h.crash_after("review")
    h.advance(timedelta(days=4))
    info = app.monitor.job(job)
    assert (info.output, info.failures, len(h.enqueued(child))) == ("3 days, 0:00:00", 2, 2)


def test_a_crash_after_checkpoint_in_comes_before_the_commit(app, tx):
    tx.execute("CREATE TABLE charges (attempt int)")
    tx.commit()

    def charge() -> None:
        tx.execute(f"INSERT INTO charges VALUES ({current_job().attempt})")

    @app.job("job")
    def handler() -> None:
        try:
            current_job().checkpoint_in(tx, "charge", charge)
            tx.commit()
        finally:
            tx.rollback()

    with Harness(app, store=app.store) as h:
        handler.enqueue()
        h.crash_after("charge")
        h.run()
    assert tx.execute("SELECT * FROM charges").fetchall() == [(2,)]


def test_a_crash_that_never_came_fails_the_test_but_hides_no_other_error():
    app = App("sqlite:///:memory:")

    async def fail():
        async with Harness(app) as h:
            h.crash_after("draft")
            raise KeyError

    with pytest.raises(ConfigurationError, match="'drfat' of job 'x' never"), Harness(app) as h:
        h.crash_after("drfat", job="x")
    with pytest.raises(KeyError):
        asyncio.run(fail())
    with Harness(app) as h, pytest.raises(InvalidArguments, match="key"):
        h.crash_after(7)
