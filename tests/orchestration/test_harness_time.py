"""Sleeps and timeouts under the harness. A test that really slept would hit pytest's timeout."""

import asyncio
from asyncio import sleep
from datetime import timedelta

import pytest
import uvloop

from backwave import App, Retry, current_job
from backwave.testing import Harness
from support.waiting import wait_until

ONCE = Retry(max_attempts=1)


@pytest.fixture
def app():
    return App("sqlite://")


@pytest.fixture
def h(app):
    with Harness(app, raise_errors=False) as harness:
        yield harness


def timeline(app, job):
    history = app.monitor.history(job)
    return [((t.at - history[0].at).total_seconds(), t.state, t.cause) for t in history[1:]]


def test_a_handler_that_outsleeps_its_timeout_fails_at_the_virtual_instant(app, h):
    cleaned = []

    @app.job("slow", timeout=600, retry=Retry(max_attempts=2, backoff=30))
    async def slow():
        try:
            await sleep(86_400)
        finally:
            cleaned.append(current_job().cancelled)

    job = slow.enqueue()
    h.run()
    h.advance(599)
    assert app.monitor.job(job).state == "leased"
    h.advance(timedelta(hours=1))
    assert timeline(app, job) == [
        (0, "leased", None),
        (600, "pending", "timeout"),
        (630, "leased", None),
        (1_230, "dead_lettered", "timeout"),
    ]
    assert cleaned == [True, True]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_sleeps_are_virtual_on_the_callers_loop_and_only_in_handlers(app, run):
    @app.job("slow", timeout=600)
    async def slow():
        await asyncio.gather(sleep(500), sleep(700))

    async def test():
        bystander = asyncio.create_task(sleep(300))
        with Harness(app) as h:
            await slow.aenqueue()
            with pytest.raises(TimeoutError, match="600 s"):
                await h.aadvance(3_600)
        assert not bystander.done()
        bystander.cancel()

    run(test())


def test_a_long_sleep_takes_virtual_time(app, h):
    @app.job("slow", timeout=3_600)
    async def slow():
        for _ in range(3):
            await sleep(1_000)

    job = slow.enqueue()
    h.advance(timedelta(days=1))
    assert timeline(app, job) == [(0, "leased", None), (3_000, "succeeded", None)]


def test_run_finishes_short_sleeps_but_not_past_a_timeout_or_for_ever(app, h):
    async def nap(seconds, times):
        for _ in range(times):
            await sleep(seconds)

    free, hurried = app.job("free")(nap), app.job("hurried", timeout=5, retry=ONCE)(nap)
    jobs, start = [free.enqueue(2, 3), hurried.enqueue(2, 3), free.enqueue(7, 10**9)], h.now
    h.run()
    assert [app.monitor.job(job).state for job in jobs] == ["succeeded", "leased", "leased"]
    assert h.now == start
    h.advance(5)
    assert timeline(app, jobs[1])[-1] == (5, "dead_lettered", "timeout")


def test_a_handlers_own_timeouts_race_its_sleeps_fairly(app, h):
    @app.job("careful")
    async def careful():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(sleep(900), 300)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(400):
                await sleep(900)
        return await asyncio.wait_for(sleep(200, "in time"), 900)

    job = careful.enqueue()
    h.advance(timedelta(hours=1))
    assert app.monitor.job(job).output == "in time"
    assert timeline(app, job)[-1][0] == pytest.approx(900, abs=30)


def test_real_work_is_waited_for(app):
    @app.job("io", timeout=0.001)
    async def io():
        looks = iter(range(6))
        return await asyncio.to_thread(wait_until, lambda: next(looks) == 5)

    with Harness(app, patience=60) as h:
        job = io.enqueue()
        h.advance(60)
        assert app.monitor.job(job).output is True


def test_a_handler_that_hangs_times_out_even_if_it_ignores_the_cancellation(app):
    @app.job("deaf", timeout=600, retry=ONCE)
    async def deaf():
        with pytest.raises(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    with Harness(app, patience=0.01) as h:
        job = deaf.enqueue()
        h.advance(timedelta(hours=1))
        assert timeline(app, job)[-1][1:] == ("dead_lettered", "timeout")


def test_a_plain_handler_that_waits_to_be_told_is_told_in_real_time(app, h):
    stubborn = app.job("stubborn", timeout=0.01, retry=ONCE)
    job = stubborn(lambda: wait_until(lambda: current_job().cancelled)).enqueue()
    h.run()
    assert timeline(app, job)[-1] == (0, "dead_lettered", "timeout")


def test_a_task_that_outlives_its_attempt_goes_back_to_real_time(app):
    tasks = []

    @app.job("starter")
    async def starter():
        tasks.append(asyncio.create_task(sleep(0.01, "woke")))
        await sleep(0)

    async def test():
        async with Harness(app) as h:
            await starter.aenqueue()
            await h.arun()
            assert await tasks[0] == "woke"

    asyncio.run(test())


@pytest.mark.parametrize("style", ["with", "async with", "with, in a loop"])
def test_closing_puts_a_sleeping_job_back(app, style):
    @app.job("slow")
    async def slow():
        await sleep(86_400)

    async def awaiting():
        if style == "async with":
            async with harness as h:
                await h.arun()
        else:
            with harness as h:
                await h.arun()

    job, harness = slow.enqueue(), Harness(app, store=app.store)
    if style == "with":
        with harness as h:
            h.run()
    else:
        asyncio.run(awaiting())
    info = app.monitor.job(job)
    assert (info.state, info.attempt, info.failures) == ("pending", 1, 0)
