"""Whatever a handler raises, swallows or returns, and however the log fares, an outcome lands."""

import asyncio
import gc
import logging
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal

import pytest

from backwave import (
    App,
    PermanentFailure,
    Retry,
    RetryAfter,
    Snooze,
    Strict,
    WorkerGroup,
    current_job,
)
from backwave.jobs.current import attempt_of
from backwave.store.base import engine_of
from support.apps import working
from support.waiting import wait_until
from tests.engine.stories import last_detail, standing

ONCE = Retry(max_attempts=1)


def refuse(*args):
    raise SystemExit("no")


def odd(name, base=Exception, *args, **members):
    return lambda: type(name, (base,), members)(*args)


ODD = {
    "class": odd("Odd", __class__=property(refuse)),
    "attributes": odd("Odd", __getattribute__=refuse),
    "text": odd("Odd", __str__=refuse, __repr__=refuse),
    "traceback": odd("Odd", __traceback__=property(refuse)),
    "notes": odd("Odd", __notes__=property(refuse)),
    "false": odd("Odd", __bool__=lambda self: False),
    "truth": odd("Odd", __bool__=refuse),
    "base": odd("Odd", BaseException),
    "generator exit": odd("Odd", GeneratorExit),
    "stop iteration": odd("Odd", StopIteration),
    "unstorable": odd("Odd", Exception, "\0 \ud800"),
    "group": odd("Odd", ExceptionGroup, "g", [ValueError()], exceptions=property(refuse)),
    "delay": odd("Odd", Snooze, 1, delay=property(refuse, lambda *args: None)),
}


@pytest.mark.parametrize(
    "where", ["handler", "handler in hooks", "handler in a span", "hook", "async hook"]
)
def test_an_odd_exception_is_recorded_and_frees_its_slot(make_app, where, monkeypatch, request):
    monkeypatch.setattr(logging.getLogger("backwave"), "propagate", False)  # pytest would choke.
    gc.collect()  # Or an older object might fail to close, with one of these as the context.
    app, names = make_app(concurrency=1), (name for name in ODD for _ in range(2))

    def throw(place):
        if where.startswith(place):
            raise ODD[next(names)]()

    @app.job("plain", retry=ONCE)
    def plain():
        throw("handler")

    @app.job("async", retry=ONCE)
    async def awaited():
        throw("handler")

    @contextmanager
    def hook(job):
        yield
        throw("hook")

    @asynccontextmanager
    async def async_hook(job):
        yield
        throw("async hook")

    if where == "handler in a span":
        request.getfixturevalue("tracing")
    elif where != "handler":
        app.around_job(hook)
        app.around_job(async_hook)
    calls = [job.using(tags=[name]).prepare() for name in ODD for job in (plain, awaited)]
    results = app.enqueue_many(calls)
    app.run(burst=True)
    for result in results:
        assert standing(app, result) == ("dead_lettered", 1, 1), app.monitor.job(result).tags
        if where == "handler":
            assert "Odd" in last_detail(app, result), app.monitor.job(result).tags


def test_a_stalled_log_stops_no_heartbeat_and_no_outcome(memory_app, monkeypatch):
    app = App(memory_app.store, groups=[WorkerGroup("g", Strict("default"), poll_interval=0.02)])
    stalled, resume, beats = threading.Event(), threading.Event(), []
    backend = engine_of(app.store).raw_backend
    renew = backend.heartbeat

    class Stalling(logging.Handler):
        def emit(self, record):
            stalled.set()
            resume.wait()

    def heartbeat(*args):
        beats.append(stalled.is_set())
        if len(beats) % 2:
            raise RuntimeError("Worth a line in the log.")
        return renew(*args)

    @app.job("blocker")
    async def blocker():
        resume.wait()

    monkeypatch.setattr(backend, "heartbeat", heartbeat)
    monkeypatch.setattr(logging.getLogger("backwave"), "handlers", [Stalling()])
    quiet = app.job("quiet")(lambda: wait_until(lambda: sum(beats) > 50)).enqueue()
    blocker.enqueue()
    with working(app):
        try:
            assert app.wait(quiet, timeout=60).state == "succeeded"
        finally:
            resume.set()


def wait_for_a_reply():
    """Until the worker has looked at where it is."""
    lease = attempt_of(current_job()).lease
    wait_until(lambda: lease.hung_at is not None)


async def await_a_reply():
    await asyncio.sleep(60)


async def awaiting():
    with suppress(asyncio.CancelledError):
        await await_a_reply()


async def blocking():
    wait_for_a_reply()


@pytest.mark.parametrize("handler", [lambda: wait_for_a_reply(), awaiting, blocking])
def test_a_timeout_says_once_what_it_is_and_where_the_handler_hung(memory_app, caplog, handler):
    job = memory_app.job("hang", timeout=0.5, retry=ONCE)(handler).enqueue()
    memory_app.run(burst=True)
    for text in (caplog.text, last_detail(memory_app, job)):
        assert text.count("TimeoutError") == 1
        assert "_a_reply\n" in text and 'attempts.py"' not in text
    assert memory_app.monitor.job(job).error == "TimeoutError: the handler timed out after 0.5 s."


@pytest.mark.parametrize("kind", [Snooze, RetryAfter, PermanentFailure])
def test_a_swallowed_signal_is_warned_of(memory_app, caplog, kind):
    def plain(is_raised: bool):
        with suppress(Exception):
            signal = kind(1)
            if is_raised:
                raise signal

    async def awaited(is_raised: bool):
        plain(is_raised)

    for handler in (plain, awaited):
        job = memory_app.job(handler.__name__)(handler)
        memory_app.enqueue_many([job.prepare(True), job.prepare(False)])
    memory_app.run(burst=True)
    assert sorted(record.job_id for record in caplog.records) == [1, 3]
    assert f"raised {kind.__name__} but caught it" in caplog.text


@dataclass
class Price:
    amount: Decimal


def test_an_output_that_comes_back_changed_is_warned_of_once(memory_app, caplog):
    def typed() -> Price:
        return Price(Decimal(1))

    for name, handler in [
        ("typed", typed),
        ("plain", lambda: {"a": (1,)}),
        ("keys", lambda: {1: 2}),
    ]:
        memory_app.enqueue_many([memory_app.job(name)(handler).prepare()] * 3)
    memory_app.run(burst=True)
    assert [record.job_name for record in caplog.records] == ["keys"]
    assert memory_app.monitor.counts()["succeeded"] == 9


def test_an_output_need_not_be_stored(app):
    async def awaited():
        return object()

    dropped = [
        app.job(name, store_output=False)(handler).enqueue()
        for name, handler in [("plain", lambda: object()), ("async", awaited)]
    ]
    refused = [
        app.job(name)(handler).enqueue()
        for name, handler in [("odd", awaited), ("large", lambda: "x" * 70_000)]
    ]
    app.run(burst=True)
    assert {(job.state, job.output) for job in map(app.monitor.job, dropped)} == {
        ("succeeded", None)
    }
    assert all("@app.job(store_output=False)" in last_detail(app, job) for job in refused)


def fails():
    raise KeyError("lost")


async def fails_async():
    raise KeyError("lost")


@pytest.mark.parametrize("handler", [fails, fails_async])
def test_a_traceback_starts_at_the_handler(memory_app, caplog, handler):
    result = memory_app.job("fails", retry=Retry(max_attempts=1))(handler).enqueue()
    memory_app.run(burst=True)
    for text in (memory_app.monitor.history(result)[-1].detail, caplog.text):
        assert [line.split()[-1] for line in text.splitlines() if "  File " in line] == [
            handler.__name__
        ]
