"""States, attempts, failures, retries and timeouts."""

import asyncio
import functools
import json
import threading
from datetime import timedelta

import pytest

from backwave import (
    App,
    BackwaveError,
    JobState,
    PermanentFailure,
    Retry,
    RetryAfter,
    Snooze,
    current_job,
)
from support.apps import working
from support.waiting import wait_until
from tests.engine.stories import echo_job, last_detail, standing, timeline


def test_a_job_is_stored_as_a_name_and_json_and_no_name_is_imported(app, make_app, dump):
    producer = make_app()
    known = echo_job(producer).enqueue({"a": [1]})
    stranger = echo_job(producer, "os.abort").enqueue()
    [row] = [row for row in dump()["jobs"] if "echo" in row]
    assert [json.loads(cell) for cell in row if '"a"' in str(cell)] == [{"value": {"a": [1]}}]

    @app.job("echo")
    def renamed(value: dict[str, list[int]]):
        return value["a"]

    app.run(burst=True)
    assert app.monitor.job(known).output == [1]
    assert timeline(app, known) == ["pending", "leased", "succeeded"]
    assert standing(app, stranger) == ("pending", 0, 0)


def test_a_final_state_outlasts_leases_and_further_workers(app, clock):
    @app.job("end")
    def end(well: bool):
        if not well:
            raise PermanentFailure("no such customer")

    good, bad = end.enqueue(True), end.enqueue(False)
    jobs = [good, bad, end.using(after=bad).enqueue(True)]
    app.run(burst=True)
    before = [(app.monitor.job(job), app.monitor.history(job)) for job in jobs]
    clock.advance(hours=12)
    app.run(burst=True)

    assert [(app.monitor.job(job), app.monitor.history(job)) for job in jobs] == before
    assert [info.state for info, _ in before] == ["succeeded", "dead_lettered", "cancelled"]
    assert {state for state in JobState if state.is_final} == {info.state for info, _ in before}
    assert standing(app, bad) == ("dead_lettered", 1, 1)
    assert last_detail(app, bad).startswith("PermanentFailure: no such customer")


def test_each_claim_is_an_attempt_and_a_snooze_is_no_failure(app, clock):
    script, seen = [Snooze(60), ValueError(), RetryAfter(300), Snooze(0), KeyError("last")], []

    @app.job("moody", retry=Retry(max_attempts=3, backoff=lambda failures: 10 * failures))
    def moody():
        seen.append((current_job().attempt, current_job().failures))
        raise script.pop(0)

    job = moody.enqueue()
    for wait in (60, 10, 300):
        app.run(burst=True)
        assert app.monitor.job(job).due_at == clock.now + timedelta(seconds=wait)
        clock.advance(seconds=wait)
    app.run(burst=True)

    assert seen == [(1, 0), (2, 0), (3, 1), (4, 2), (5, 2)]
    assert standing(app, job) == ("dead_lettered", 5, 3)
    assert timeline(app, job)[2::2] == [
        *("pending:snooze", "pending:error", "pending:error", "pending:snooze"),
        "dead_lettered:error",
    ]


def test_the_default_retry_doubles_to_six_hours_and_lasts_over_a_day(memory_app, clock):
    app = App(memory_app.store, clock=clock)
    job, waits = app.job("fail")(lambda: 1 / 0).enqueue(), []
    for _ in range(19):
        app.run(burst=True)
        waits.append((app.monitor.job(job).due_at - clock.now).total_seconds())
        clock.advance(seconds=waits[-1])
    app.run(burst=True)

    assert standing(app, job) == ("dead_lettered", 20, 20)
    quotas = [wait / min(2**n, 6 * 3600) for n, wait in enumerate(waits)]
    assert 0.8 <= min(quotas) < max(quotas) <= 1
    assert sum(waits) > 24 * 3600


def test_the_1100th_failure_and_the_40000th_snooze_get_a_sane_delay(app, clock, connect, prefix):
    backoffs = {
        "default": None,
        "huge": lambda failures: 2**failures,
        "overflowing": lambda failures: 2.0**failures,
        "negative": lambda failures: -1,
    }
    jobs = {
        name: app.job(name, retry=Retry(10**6, backoff))(lambda: 1 / 0).enqueue()
        for name, backoff in backoffs.items()
    }

    @app.job("snoozer", retry=Retry(10**6))
    def snoozer():
        raise Snooze(5)

    jobs["snoozer"] = snoozer.enqueue()
    connect(autocommit=True).execute(f"UPDATE {prefix}live SET failures = 1099, attempt = 39999")
    app.run(burst=True)

    waits = {name: app.monitor.job(job).due_at - clock.now for name, job in jobs.items()}
    assert waits.pop("snoozer") == timedelta(seconds=5)
    assert waits.pop("huge") == timedelta(days=36_500)
    assert all(timedelta(hours=4) < wait <= timedelta(hours=6) for wait in waits.values())
    assert standing(app, jobs["default"]) == ("pending", 40_000, 1_100)
    assert standing(app, jobs["snoozer"]) == ("pending", 40_000, 1_099)


def test_a_payload_that_no_longer_fits_fails_naming_the_field(app, make_app, clock):
    def before(order: int, coupon: str = "", size: object = None): ...

    old = make_app().job("ship")(before)

    @app.job("ship")
    def ship(order: int, size: int):
        return order

    jobs = {
        "`coupon`": old.enqueue(1, "X", 2),
        "`size`": old.enqueue(1),
        "`$.size`": old.enqueue(1, size="large"),
    }
    fitting = old.enqueue(7, size=2)
    app.run(burst=True)

    assert app.monitor.job(fitting).output == 7
    for field, job in jobs.items():
        assert standing(app, job) == ("pending", 1, 1)
        assert field in last_detail(app, job).partition("\n")[0]


def test_an_async_handler_is_cancelled_at_its_timeout_which_is_a_failure(app):
    cleaned = []

    @app.job("slow", timeout=0.5, retry=Retry(max_attempts=2, backoff=0))
    async def slow():
        try:
            await asyncio.Event().wait()
        finally:
            cleaned.append(current_job().cancelled)

    job, neighbour = slow.enqueue(), echo_job(app, timeout=600).enqueue()
    app.run(burst=True)

    assert cleaned == [True, True]
    assert timeline(app, job)[2::2] == ["pending:timeout", "dead_lettered:timeout"]
    assert "0.5 s" in last_detail(app, job)
    assert standing(app, neighbour) == ("succeeded", 1, 0)


def test_a_plain_handler_is_told_of_its_timeout_and_its_late_return_is_no_success(app):
    @app.job("slow", timeout=0.05, retry=Retry(max_attempts=1))
    def slow():
        wait_until(lambda: current_job().cancelled)
        return "half done"

    job = slow.enqueue()
    with working(app):
        assert app.wait(job, 60).output is None
    assert timeline(app, job)[-1] == "dead_lettered:timeout"


def test_a_failure_is_recorded_whatever_was_raised(app):
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    errors = {
        "ValueError: a\\x00b": ValueError("a\0b"),
        "ValueError: \\udc80": ValueError("\udc80"),
        "ValueError: nan": ValueError(float("nan")),
        "ValueError: %s ?'; -- \\u0000 {}": ValueError("%s ?'; -- \\u0000 {}"),
        "Unprintable: <unprintable>": Unprintable(),
        "GeneratorExit": GeneratorExit(),
        "ExceptionGroup: both (2 sub-exceptions)": ExceptionGroup("both", [KeyError(), OSError()]),
    }

    def throw(line: str):
        raise errors[line]

    async def athrow(line: str):
        throw(line)

    handlers = [app.job(f.__name__, retry=Retry(max_attempts=1))(f) for f in (throw, athrow)]
    jobs = [(line, handler.enqueue(line)) for line in errors for handler in handlers]
    neighbour = echo_job(app).enqueue()
    app.run(burst=True)

    assert standing(app, neighbour) == ("succeeded", 1, 0)
    for line, job in jobs:
        assert standing(app, job) == ("dead_lettered", 1, 1)
        assert app.monitor.job(job).error == line
        assert "raise errors[line]" in last_detail(app, job)


def test_an_async_def_under_a_plain_decorator_is_awaited(app):
    def decorated(function):
        return functools.wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))

    @app.job("hidden", retry=Retry(max_attempts=1))
    @decorated
    async def hidden(divisor: int) -> float:
        await asyncio.sleep(0)
        return current_job().attempt / divisor

    good, bad = hidden.enqueue(2), hidden.enqueue(0)
    app.run(burst=True)
    assert app.monitor.job(good).output == 0.5
    assert app.monitor.job(bad).error.startswith("ZeroDivisionError")


def test_each_handler_sees_its_own_job_and_a_plain_one_has_a_thread(app, clock):
    together, threads = threading.Barrier(2, timeout=60), {}

    def look():
        job = current_job()
        threads[job.id] = threading.get_ident()
        return [job.id, job.name, job.queue, job.tags, job.enqueued_at == clock.now, job.cancelled]

    @app.job("plain")
    def plain():
        together.wait()
        return look()

    @app.job("async")
    async def on_loop():
        await asyncio.sleep(0)
        return look()

    calls = [(job, tag) for job in (plain, on_loop) for tag in "ab"]
    ids = [job.using(tags=[tag]).enqueue().job_id for job, tag in calls]
    app.run(burst=True)

    assert [app.monitor.job(job_id).output for job_id in ids] == [
        [job_id, job.name, "default", [tag], True, False]
        for job_id, (job, tag) in zip(ids, calls, strict=True)
    ]
    assert len(set(threads.values())) == 3
    with pytest.raises(BackwaveError, match="only inside a handler"):
        current_job()
