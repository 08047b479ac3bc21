"""Hints make a worker prompt, and decide nothing."""

import psycopg

from backwave import App, PostgresStore, Strict, WorkerGroup
from support.apps import working
from support.waiting import wait_until
from tests.engine.stories import echo_job, standing


def test_a_hint_names_the_queue_and_goes_out_with_the_commit_alone(pg_app, pg_dsn, heard):
    echo = echo_job(pg_app, queue="it's é")
    for job in (echo, echo.using(tags=["by the longer way"])):
        job.enqueue()
        assert heard() == ["it's é"]
        job.using(delay=1).enqueue()
        with psycopg.connect(pg_dsn) as tx:
            job.using(tx=tx).enqueue()
            tx.rollback()
            job.using(tx=tx, queue="kept").enqueue()
            assert heard() == []
        assert heard() == ["kept"]


def test_a_batch_hints_once_at_each_queue_that_got_due_work(pg_app, heard):
    echo = echo_job(pg_app)
    echo.using(unique_key="u", delay=1).enqueue()
    calls = [echo.using(queue=queue).prepare() for queue in "abab"]
    calls += [echo.using(queue="c", delay=1).prepare(), echo.using(unique_key="u").prepare()]
    pg_app.enqueue_many(calls)
    assert sorted(heard()) == ["a", "b"]


def test_a_schedules_tick_sends_a_hint(pg_app, clock, heard):
    pg_app.schedule("minutely", "* * * * *", echo_job(pg_app, queue="ticks").prepare())
    pg_app.run(burst=True)
    heard()
    clock.advance(minutes=1)
    pg_app.run(burst=True)
    assert heard() == ["ticks"]


def test_with_hints_off_nothing_is_sent_or_listened_for_and_polling_finds_the_jobs(pg_dsn, heard):
    with (
        PostgresStore(pg_dsn, auto_migrate=True, hints=False) as store,
        psycopg.connect(pg_dsn, autocommit=True) as connection,
    ):
        app = App(store, groups=[WorkerGroup("polls", Strict("default"), poll_interval=0.02)])
        echo = echo_job(app)
        with working(app):
            app.wait(echo.enqueue(), 60)
            with connection.transaction():
                job = echo.using(tx=connection, tags=["t"]).enqueue()
            assert app.wait(job, 60).state == "succeeded"
            names = "SELECT application_name FROM pg_stat_activity WHERE datname = current_catalog"
            assert {name for (name,) in connection.execute(names)} == {"", "backwave"}
    assert heard() == []


def test_a_hint_wakes_a_worker_that_would_not_poll_for_an_hour(app, make_app):
    worker = make_app(poll_interval=3_600)
    echo_job(worker)
    echo = echo_job(app)
    with working(worker):
        for n in range(5):
            assert app.wait(echo.enqueue(n), 60).output == n


def test_false_and_repeated_hints_run_nothing_early_or_twice(pg_app, pg_dsn):
    echo = echo_job(pg_app)
    future = echo.using(delay=60).enqueue("future")
    with working(pg_app), psycopg.connect(pg_dsn, autocommit=True) as connection:
        for n in range(5):
            job = echo.enqueue(n)
            for payload in ("default", "default", "", "no such queue", "x" * 7_000):
                connection.execute("SELECT pg_notify('backwave_hints', %s)", [payload])
            pg_app.wait(job, 60)
    assert echo.ran == list(range(5))
    assert standing(pg_app, future) == ("pending", 0, 0)


def test_a_worker_with_a_pool_of_one_works_and_closing_leaves_no_connection(pg_dsn):
    with psycopg.connect(pg_dsn, autocommit=True) as connection:

        def sessions():
            return sorted(
                name
                for (name,) in connection.execute(
                    "SELECT application_name FROM pg_stat_activity "
                    "WHERE datname = current_catalog AND application_name LIKE 'backwave%'"
                )
            )

        with PostgresStore(pg_dsn, auto_migrate=True, pool_size=1) as store:
            app = App(store, groups=[WorkerGroup("wide", Strict("default"), pumps=4)])
            echo = echo_job(app)
            with working(app):
                for job in app.enqueue_many([echo.prepare()] * 50):
                    app.wait(job, 60)
                wait_until(lambda: sessions() == ["backwave", "backwave listener"])
        wait_until(lambda: not sessions())
