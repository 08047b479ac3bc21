"""Starting and stopping a worker inside the application's own process."""

import asyncio
import threading

import pytest

from backwave import App, NotFound, Retry, current_job
from support.apps import working
from support.waiting import await_until, wait_until
from tests.engine.stories import echo_job, standing, timeline


def test_burst_runs_what_becomes_due_meanwhile_and_leaves_the_future(make_app):
    app = make_app(poll_interval=3_600)
    echo = echo_job(app)
    app.admin.set_limit("default", 1)

    @app.job("chain", retry=Retry(backoff=0))
    async def chain(left: int):
        if current_job().attempt == 1:
            raise OSError
        await (chain.aenqueue(left - 1) if left else echo.aenqueue("end"))

    echo.using(after=chain.enqueue(3)).enqueue("child")
    future = echo.using(delay=1).enqueue("future")
    app.run(burst=True)
    assert sorted(echo.ran) == ["child", "end"]
    assert standing(app, future) == ("pending", 0, 0)


def test_a_worker_in_a_block_runs_handlers_on_the_callers_loop(app):
    loops = []

    @app.job("double")
    async def double(n: int) -> int:
        loops.append(asyncio.get_running_loop())
        return 2 * n

    async def story():
        for n in (1, 2):
            async with app.worker():
                assert (await app.await_job(await double.aenqueue(n), 60)).output == 2 * n
        assert loops == [asyncio.get_running_loop()] * 2
        job = await double.aenqueue(3)
        with pytest.raises(TimeoutError, match=f"Job {job.job_id} "):
            await app.await_job(job, 0.1)
        await app.arun(burst=True)
        assert app.wait(job, 0).output == 6

    asyncio.run(story())
    with pytest.raises(NotFound):
        app.wait(10**6)


def test_leaving_the_block_claims_no_more_and_lets_running_jobs_finish(make_app):
    app = make_app(concurrency=1, grace=600)

    async def story():
        started, leaving = asyncio.Event(), asyncio.Event()

        @app.job("slow")
        async def slow():
            started.set()
            await leaving.wait()

        jobs = await app.aenqueue_many([slow.prepare()] * 2)
        async with app.worker():
            await started.wait()
            leaving.set()
        return jobs

    running, waiting = asyncio.run(story())
    assert standing(app, running) == ("succeeded", 1, 0)
    assert standing(app, waiting) == ("pending", 0, 0)


def test_a_job_that_outlasts_the_grace_is_released_with_no_failure(make_app):
    app, started = make_app(grace=0.05), []

    @app.job("async", retry=Retry(max_attempts=1))
    async def on_loop():
        started.append(True)
        await asyncio.Event().wait()

    @app.job("plain", retry=Retry(max_attempts=1))
    def plain():
        started.append(True)
        wait_until(lambda: current_job().cancelled)

    jobs = [on_loop.enqueue(), plain.enqueue()]
    with working(app):
        wait_until(lambda: len(started) == 2)
    for job in jobs:
        assert standing(app, job) == ("pending", 1, 0)
        assert timeline(app, job)[-1] == "pending:released"


def test_cancelling_arun_stops_the_worker_and_cancelling_again_skips_the_grace(make_app):
    app = make_app(grace=600)

    @app.job("hang")
    async def hang():
        await asyncio.Event().wait()

    async def story():
        task = asyncio.create_task(app.arun())
        await await_until(lambda: len(asyncio.all_tasks()) == 3)
        task.cancel()
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()

    job = hang.enqueue()
    asyncio.run(story())
    state, _, failures = standing(app, job)  # A claim that was under way may take it once more.
    assert (state, failures) == ("pending", 0)


def test_a_worker_that_has_stopped_leaves_no_thread(make_store):
    before, app = set(threading.enumerate()), App(make_store())
    app.job("plain")(lambda: None).enqueue()
    app.run(burst=True)
    assert app.monitor.counts()["succeeded"] == 1
    wait_until(lambda: set(threading.enumerate()) <= before)
