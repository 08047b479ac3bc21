"""Unique keys and order keys."""

import asyncio
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from backwave import (
    App,
    EnqueueStatus,
    OperationRefused,
    PermanentFailure,
    PostgresStore,
    Retry,
    Strict,
    WorkerGroup,
    current_job,
)
from support.apps import working
from support.waiting import await_until, wait_until


@pytest.fixture
def slow(app):
    @app.job("slow")
    async def slow():
        await asyncio.sleep(1_000)

    return slow


@pytest.mark.parametrize(("until", "free_while_running"), [("finished", False), ("started", True)])
def test_a_unique_key_is_held_until_its_job_has(h, slow, until, free_while_running):
    keyed = slow.using(unique_key="k", unique_until=until)
    first, second = keyed.enqueue(), keyed.enqueue()
    assert (second.status, second.job_id) == (EnqueueStatus.DUPLICATE, first.job_id)
    h.run()
    assert bool(keyed.enqueue()) is free_while_running
    h.advance(1_000)
    assert keyed.enqueue()


def test_a_unique_key_is_one_wire_names_and_ends_with_any_final_state(app, h, slow):
    failing = app.job("failing", retry=Retry(2, backoff=60))(lambda: 1 / 0).using(unique_key="k")
    waiting = slow.using(unique_key="k", delay=600)
    assert failing.enqueue()
    assert app.admin.cancel(waiting.enqueue())
    assert waiting.enqueue()
    h.run()
    assert not failing.enqueue()
    h.advance(60)
    assert failing.enqueue()


def test_a_dead_job_is_not_retried_while_a_newer_one_holds_its_key(app, h):
    keyed = app.job("failing", retry=Retry(1))(lambda: 1 / 0).using(unique_key="k")
    dead = keyed.enqueue()
    h.run()
    newer = keyed.enqueue()
    before = app.monitor.jobs()
    with pytest.raises(OperationRefused, match=f"job {newer.job_id} holds its unique key"):
        app.admin.retry(dead)
    assert app.monitor.jobs() == before
    assert keyed.enqueue().job_id == newer.job_id
    app.admin.cancel(newer)
    app.admin.retry(dead)
    assert keyed.enqueue().job_id == dead.job_id


def test_producers_of_the_same_keys_in_opposite_orders_meet_no_deadlock(make_app, all_working):
    apps, ran = [make_app(concurrency=100) for _ in range(2)], []

    async def note():
        ran.append(current_job().id)

    for app in apps:
        job = app.job("note")(note)
    calls = [job.using(unique_key=f"k{n}").prepare() for n in range(500)]

    def produce(app, order):
        return [result for _ in range(4) for result in app.enqueue_many(order)]

    with all_working(apps), ThreadPoolExecutor(2) as pool:
        results = [r for each in pool.map(produce, apps, [calls, calls[::-1]]) for r in each]
        stored = sorted(result.job_id for result in results if result)
        wait_until(lambda: len(ran) >= len(stored))
    assert sorted(ran) == stored
    assert {result.job_id for result in results} == set(stored)


def test_a_duplicates_open_transaction_holds_up_no_heartbeat_or_outcome(pg_dsn):
    """On SQLite any open write transaction holds the file's one lock."""
    released = []
    with PostgresStore(pg_dsn, auto_migrate=True) as store, psycopg.connect(pg_dsn) as tx:
        app = App(store, groups=[WorkerGroup("g", Strict("default"), poll_interval=0.05)])

        @app.job("held")
        async def held():
            await await_until(lambda: released)
            current_job().progress(1)
            await await_until(lambda: len(released) > 1)

        keyed = held.using(unique_key="k")
        holder = keyed.enqueue()
        with working(app):
            wait_until(lambda: app.monitor.job(holder).state == "leased")
            assert keyed.using(tx=tx).enqueue().job_id == holder.job_id
            released.append("report progress, which a heartbeat carries")
            wait_until(lambda: app.monitor.job(holder).progress)
            released.append("finish")
            assert app.wait(holder, timeout=60).state == "succeeded"
            assert app.wait(held.enqueue(), timeout=60).state == "succeeded"


def test_jobs_of_an_order_key_run_one_at_a_time_in_order_on_four_workers(make_app, all_working):
    apps, events = [make_app() for _ in range(4)], defaultdict(list)

    async def note(key: str, n: int):
        events[key].append(n)
        await asyncio.sleep(0.001)
        events[key].append(n)

    for app in apps:
        job = app.job("note")(note)
    with all_working(apps):
        for n in range(25):
            app.enqueue_many([job.using(order_key=key).prepare(key, n) for key in "abcd"])
        wait_until(lambda: app.monitor.counts()["succeeded"] == 100)
    assert events == dict.fromkeys("abcd", sorted(2 * [*range(25)]))


def test_a_head_holds_its_key_through_retries_until_any_final_state(app, h):
    start, ran = h.now, []

    @app.job("note", retry=Retry(backoff=100))
    def note(name):
        ran.append((name, (h.now - start).total_seconds()))
        if name == "dies" and current_job().attempt == 2:
            raise PermanentFailure
        if name in ("dies", "is cancelled"):
            raise ValueError

    ordered = note.using(order_key="k")
    jobs = [ordered.enqueue(name) for name in ("dies", "is cancelled", "last")]
    note.using(order_key="other").enqueue("other key")
    h.advance(150)
    app.admin.cancel(jobs[1])
    h.run()
    assert ran == [
        ("dies", 0),
        ("other key", 0),
        ("dies", 100),
        ("is cancelled", 100),
        ("last", 150),
    ]


def test_an_order_key_belongs_to_one_queue(app, h, slow):
    app.job("elsewhere", queue="other")(lambda: None)
    for queue in ("default", "default", "other"):
        slow.using(order_key="k", queue=queue).enqueue()
    h.run()
    assert [job.state for job in app.monitor.jobs()] == ["leased", "pending", "leased"]
