import asyncio
import threading
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar

import pytest

from backwave import App, ConfigurationError, InvalidArguments, Retry, current_job

ONCE = Retry(max_attempts=1)

pytestmark = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
value = ContextVar("value", default=None)


@pytest.fixture(params=["plain", "async"])
def declare(request):
    """Declares a function as a job, of either kind."""

    def declare(app, function):
        async def awaitable():
            return function()

        return app.job("job", retry=ONCE)(function if request.param == "plain" else awaitable)

    return declare


def test_the_lifespan_surrounds_all_jobs_on_their_loop(make_store):
    seen = []

    @asynccontextmanager
    async def resources(given):
        seen.append(("open", given, asyncio.get_running_loop()))
        value.set("a client")
        yield
        seen.append("closed")

    app = App(make_store(), lifespan=resources)

    @app.job("job")
    async def job():
        seen.append((value.get(), asyncio.get_running_loop()))

    app.enqueue_many([job.prepare()] * 2)
    assert seen == []
    app.run(burst=True)
    loop = seen[0][2]
    assert seen == [("open", app, loop), ("a client", loop), ("a client", loop), "closed"]


def test_a_lifespan_that_fails_stops_the_worker_before_any_claim(make_store):
    @asynccontextmanager
    async def resources():
        raise OSError("no client")
        yield

    app = App(make_store(), lifespan=resources)
    job = app.job("job")(lambda: None).enqueue()
    with pytest.raises(OSError, match="no client"):
        app.run(burst=True)
    assert app.monitor.job(job).attempt == 0


def test_the_context_is_that_of_each_enqueuing_task(make_store, declare):
    app = App(make_store(), context=lambda: {"request": value.get()})
    job = declare(app, lambda: current_job().context)

    async def request(number):
        value.set(number)
        return await job.aenqueue()

    async def requests():
        return await asyncio.gather(*map(request, range(5)))

    results = asyncio.run(requests())
    app.run(burst=True)
    assert [app.monitor.job(each).output for each in results] == [{"request": n} for n in range(5)]


@pytest.mark.parametrize("context", [{"user": object()}, {"big": "x" * 9_000}])
def test_a_context_that_cannot_be_stored_refuses_the_enqueue(make_store, context):
    app = App(make_store(), context=lambda: context)
    with pytest.raises(InvalidArguments, match="context"):
        app.job("job")(lambda: None).enqueue()
    assert app.monitor.jobs() == []


def test_hooks_nest_in_order_in_the_handlers_thread_and_context(app, declare):
    seen = []

    @app.around_job
    @contextmanager
    def outer(job):
        value.set((job.id, threading.get_ident()))
        seen.append("outer")
        yield
        seen.append("outer done")

    @app.around_job
    @asynccontextmanager
    async def inner(job):
        seen.append("inner")
        yield
        seen.append("inner done")

    job = declare(app, lambda: value.get() == (current_job().id, threading.get_ident())).enqueue()
    app.run(burst=True)
    assert app.monitor.job(job).output is True
    assert seen == ["outer", "inner", "inner done", "outer done"]


def test_a_hook_sees_the_exception_and_cannot_swallow_it(app, declare):
    seen = []

    @app.around_job
    @contextmanager
    def swallow(job):
        try:
            yield
        except ZeroDivisionError as error:
            seen.append(error)

    job = declare(app, lambda: 1 / 0).enqueue()
    app.run(burst=True)
    assert len(seen) == 1
    assert app.monitor.job(job).error.startswith("ZeroDivisionError")


def test_a_hook_that_raises_fails_the_attempt(app, declare):
    @app.around_job
    def refuse(job):
        raise PermissionError("not this tenant")

    ran = []
    job = declare(app, lambda: ran.append(1)).enqueue()
    app.run(burst=True)
    assert (app.monitor.job(job).error, ran) == ("PermissionError: not this tenant", [])


def test_a_hook_without_its_decorator_is_refused_at_once(app):
    async def bare(job=None):
        yield

    with pytest.raises(ConfigurationError, match="contextmanager"):
        app.around_job(bare)
    with pytest.raises(ConfigurationError, match="@asynccontextmanager"):
        App(app.store, lifespan=bare)


def test_a_lifespan_that_was_called_opens_once_and_then_names_the_fix(make_store):
    @asynccontextmanager
    async def resources():
        yield

    app = App(make_store(), lifespan=resources())
    job = app.job("job")(lambda: None).enqueue()
    app.run(burst=True)
    assert app.monitor.job(job).state == "succeeded"
    with pytest.raises(ConfigurationError, match="pass the function"):
        app.run(burst=True)
