import asyncio
import contextvars
import threading
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from backwave import (
    App,
    Bounds,
    ConfigurationError,
    InvalidArguments,
    Jobs,
    Retention,
    Retry,
    SchemaError,
    Snooze,
    SQLiteStore,
    current_job,
)
from backwave.testing import Harness

START = datetime(2027, 1, 1, tzinfo=UTC)


def storeless(**options):
    return App(lambda: pytest.fail("The harness touched the app's own store."), **options)


@dataclass
class Order:
    total: Decimal


def test_run_does_what_is_due_and_advance_does_the_rest_on_time():
    app, seen = storeless(), []
    note = app.job("note")(lambda what: seen.append((what, h.now - START)))
    with Harness(app, start=START) as h:
        note.using(delay=timedelta(days=2)).enqueue("later")
        note.enqueue("now")
        h.run()
        assert (seen, h.now) == ([("now", timedelta(0))], START)
        h.advance(timedelta(days=3))
        assert seen[1:] == [("later", timedelta(days=2))]
        assert h.now == START + timedelta(days=3)


def test_a_year_of_a_daily_schedule_is_jumped_through():
    app, ticks = storeless(), []
    app.schedule("daily", "@daily", app.job("note")(lambda: ticks.append(h.now)).prepare())
    with Harness(app, start=START) as h:
        h.advance(timedelta(days=365))
        assert ticks == [START + timedelta(days=day) for day in range(1, 366)]
        assert [call.scheduled_for for call in h.enqueued("note")] == ticks


def test_three_days_of_retries_end_in_a_dead_letter():
    app = storeless()
    failing = app.job("failing")(lambda: 1 / 0)
    with Harness(app, raise_errors=False) as h:
        job = failing.enqueue()
        h.advance(timedelta(days=3))
        info = app.monitor.job(job)
    assert (info.state, info.attempt) == ("dead_lettered", 20)
    assert info.finished_at - info.enqueued_at > timedelta(days=1)


def test_a_handlers_exception_stops_the_clock_and_fails_the_test():
    app = storeless()

    @app.job("flaky", retry=Retry(backoff=0))
    def flaky():
        if current_job().attempt == 1:
            raise Snooze(10)
        if current_job().attempt == 2:
            raise KeyError("boom")

    with Harness(app, start=START) as h:
        job = flaky.enqueue()
        with pytest.raises(KeyError, match="boom"):
            h.advance(3_600)
        assert h.now == START + timedelta(seconds=10)
        assert (app.monitor.job(job).state, app.monitor.job(job).failures) == ("pending", 1)
        h.run()
        assert app.monitor.job(job).state == "succeeded"


def test_an_observers_exception_fails_the_test():
    app = storeless()
    app.observer("broken")(lambda transition: 1 / 0)
    with Harness(app) as h, pytest.raises(ZeroDivisionError):
        app.job("note")(lambda: None).enqueue()
        h.run()


def test_a_store_that_does_not_work_fails_the_test(tmp_path):
    app = storeless()
    app.job("note")(lambda: None)
    with SQLiteStore(tmp_path / "jobs.db", auto_migrate=False) as store:
        with Harness(app, store=store, raise_errors=False) as h, pytest.raises(SchemaError):
            h.run()


def test_enqueued_gives_typed_arguments_whatever_was_purged():
    app = storeless(retention=Retention(succeeded=60))
    other = app.job("other")(lambda: None)

    @app.job("bill")
    def bill(order: Order, note: str = ""):
        other.enqueue()

    with Harness(app) as h:
        jobs = [bill.using(tags=["t"]).enqueue(Order(Decimal(n))) for n in range(7)]
        h.run()
        h.advance(61)
        assert app.monitor.jobs() == []
        calls = h.enqueued(bill)
        assert [call.id for call in calls] == [job.job_id for job in jobs]
        assert (calls[2].arguments, calls[2].tags) == ({"order": Order(Decimal(2))}, ("t",))
        assert (len(h.enqueued("other")), len(h.enqueued())) == (7, 14)


def test_finished_jobs_stay_unless_the_app_sets_a_retention():
    app = storeless()
    with Harness(app) as h:
        job = app.job("note")(lambda: 7).enqueue()
        h.advance(timedelta(days=30))
        h.run()
        assert app.monitor.job(job).output == 7


def test_the_app_gets_its_store_and_clock_back_and_lends_its_bounds(tmp_path):
    with SQLiteStore(tmp_path / "jobs.db", bounds=Bounds(max_payload_bytes=20)) as store:
        app = App(store)
        note = app.job("note")(lambda text: None)
        for _ in range(2):
            with Harness(app, start=datetime(1999, 1, 1, tzinfo=UTC)) as h:
                assert note.enqueue("x") and not note.enqueue("x" * 20)
                assert len(h.enqueued(note)) == 1
        assert app.store is store
        assert app.monitor.jobs() == []
        assert app.monitor.job(note.enqueue("x")).enqueued_at.year > 1999


def test_the_store_in_memory_ignores_any_transaction():
    app = storeless()
    settle = app.job("settle")(lambda: current_job().complete_in(object(), "paid"))
    with Harness(app) as h:
        job = settle.using(tx=object()).enqueue()
        h.run()
        assert app.monitor.job(job).output == "paid"


@pytest.mark.parametrize("runner", ["harness", "worker"])
def test_an_ignored_transaction_sets_the_output_only_of_an_attempt_that_succeeds(runner):
    app = storeless()

    @app.job("returns")
    def returns():
        current_job().complete_in(object(), "plain")
        return object()

    @app.job("awaits")
    async def awaits():
        await current_job().acomplete_in(object(), "async")

    @app.job("raises", retry=Retry(1))
    def raises():
        current_job().complete_in(object(), "rolled back")
        raise ValueError

    with Harness(app, raise_errors=False) as h:
        jobs = [job.enqueue() for job in (returns, awaits, raises)]
        h.run() if runner == "harness" else app.run(burst=True)
        assert [(job.state, job.output) for job in map(app.monitor.job, jobs)] == [
            ("succeeded", "plain"),
            ("succeeded", "async"),
            ("dead_lettered", None),
        ]


def test_a_real_store_shows_a_rollback(app, h, tx):
    note = app.job("note")(lambda what: None)
    h.run()
    note.using(tx=tx).enqueue("rolled back")
    tx.rollback()
    note.using(tx=tx).enqueue("committed")
    tx.commit()
    assert [call.arguments for call in h.enqueued(note)] == [{"what": "committed"}]


def test_plain_handlers_and_observers_run_on_the_calling_thread_outside_any_loop():
    app, threads = storeless(), []

    def where(*_):
        threads.append(threading.current_thread())
        with pytest.raises(RuntimeError):
            asyncio.get_running_loop()

    app.observer("audit", states=["succeeded"])(where)
    with Harness(app) as h:
        app.job("where")(where).enqueue()
        h.run()
    assert threads == [threading.current_thread()] * 2


def test_jobs_of_both_kinds_start_in_order():
    app, order = storeless(), []
    plain = app.job("plain")(lambda n: order.append(n))

    @app.job("async")
    async def awaited(n):
        order.append(n)

    with Harness(app) as h:
        app.enqueue_many([(plain if n % 3 else awaited).prepare(n) for n in range(50)])
        h.run()
    assert order == list(range(50))


@pytest.fixture
def hooked():
    """An app whose lifespan, hook and handlers write to `app.events`."""
    resource = contextvars.ContextVar("resource")

    @asynccontextmanager
    async def lifespan():
        task = asyncio.current_task()
        resource.set(asyncio.get_running_loop())
        app.events.append("open")
        yield
        assert asyncio.current_task() is task
        app.events.append("close")

    app = storeless(lifespan=lifespan)
    app.events = []

    @app.around_job
    @contextmanager
    def around(job):
        yield
        app.events.append(job.name)

    @app.job("async")
    async def awaited():
        assert resource.get() is asyncio.get_running_loop()

    app.calls = [awaited.prepare(), app.job("plain")(lambda: bool(resource.get())).prepare()]
    return app


def test_the_lifespan_surrounds_all_runs_and_hooks_each_job(hooked):
    with Harness(hooked) as h:
        for call in hooked.calls:
            hooked.enqueue_many([call])
            h.run()
    assert hooked.events == ["open", "async", "plain", "close"]


def test_the_awaitable_twins_use_the_callers_loop(hooked):
    async def test():
        async with Harness(hooked, start=START) as h:
            await hooked.aenqueue_many(hooked.calls[:1])
            await h.arun()
            await hooked.aenqueue_many(hooked.calls[1:])
            await h.aadvance(5)
            assert h.now == START + timedelta(seconds=5)
        with Harness(hooked) as h:
            await hooked.aenqueue_many(hooked.calls)
            with pytest.raises(ConfigurationError, match="arun"):
                h.run()
            await h.arun()

    asyncio.run(test())
    assert hooked.events == ["open", "async", "plain", "close"] * 2


def test_a_lifespan_that_fails_fails_the_test():
    @asynccontextmanager
    async def lifespan():
        raise OSError("no pool")
        yield

    app = storeless(lifespan=lifespan)
    app.job("note")(lambda: None)
    with Harness(app) as h, pytest.raises(OSError, match="no pool"):
        h.run()


def test_misuse_is_explained():
    app = storeless()
    with pytest.raises(ConfigurationError, match="naive"):
        Harness(app, start=datetime(2027, 1, 1))
    with pytest.raises(ConfigurationError, match="not open"):
        Harness(app).run()
    with Harness(app) as h:
        with pytest.raises(InvalidArguments, match="between zero"):
            h.advance(-1)
        app.job("nested")(lambda: h.run()).enqueue()
        with pytest.raises(ConfigurationError, match="running already"):
            h.run()


def test_jobs_that_a_second_app_included_come_back_to_the_app_under_test(tmp_path):
    jobs = Jobs()
    job = jobs.job("job")(lambda: None)
    tested, real = App("sqlite://"), App(f"sqlite:///{tmp_path}/real.db")
    tested.include(jobs)
    real.include(jobs)

    with Harness(tested) as h:
        job.enqueue()
        assert len(h.enqueued(job)) == 1
    assert not (tmp_path / "real.db").exists()


def test_a_retention_that_is_given_applies_even_if_it_equals_the_default():
    app = App("sqlite://", retention=Retention())
    job = app.job("job")(lambda: None)
    with Harness(app) as h:
        result = job.enqueue()
        h.advance(timedelta(hours=25))
        assert app.monitor.job(result) is None


def test_the_default_group_serves_the_queue_that_a_schedule_names():
    app, ran = App("sqlite://"), []
    job = app.job("job")(lambda: ran.append(1))
    app.schedule("daily", "@daily", job.using(queue="reports").prepare())
    with Harness(app) as h:
        h.advance(timedelta(days=3))
    assert len(ran) == 3
