"""A debounced job runs with the last arguments, and an expired one does not start."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from backwave import Cause, EnqueueStatus, OperationRefused, Retry
from support.apps import working
from support.waiting import wait_until
from tests.engine.stories import echo_job


def test_a_further_enqueue_replaces_the_arguments_and_moves_the_start_up_to_a_bound(app, clock):
    echo, start = echo_job(app), clock.now
    search = echo.using(debounce_key="k", delay=5, max_delay=12)
    first = search.enqueue(0)
    for n, due in ((1, 9), (2, 12), (3, 12)):
        app.run(burst=True)
        clock.advance(seconds=4)
        assert search.enqueue(n) == first and first.status is EnqueueStatus.OK
        assert app.monitor.job(first).due_at == start + timedelta(seconds=due)
    app.run(burst=True)
    assert echo.ran == [3]
    assert search.enqueue(4).job_id != first.job_id


def test_the_last_of_one_call_wins_and_other_keys_and_names_are_apart(app):
    echo, other = echo_job(app), app.job("other")(lambda value: None)
    calls = [echo.using(debounce_key=key).prepare(f"{key}{n}") for n in range(3) for key in "ab"]
    results = app.enqueue_many([*calls, other.using(debounce_key="a").prepare(0)])
    assert all(results) and len({result.job_id for result in results}) == 3
    app.run(burst=True)
    assert sorted(echo.ran) == ["a2", "b2"]


def test_a_rollback_changes_nothing_and_a_commit_runs(app, connect):
    echo = echo_job(app)
    search = echo.using(debounce_key="k")
    for end, ran in (("rollback", "first"), ("commit", "second")):
        search.enqueue("first")
        search.using(tx=(tx := connect())).enqueue("second")
        getattr(tx, end)()
        app.run(burst=True)
        assert echo.ran.pop() == ran and not echo.ran


def test_a_job_that_has_started_is_followed_by_another(app):
    seen = []

    @app.job("index")
    def index(n: int):
        seen.append(n)
        if n < 2:
            index.using(debounce_key="k").enqueue(n + 1)

    index.using(debounce_key="k").enqueue(0)
    app.run(burst=True)
    assert seen == [0, 1, 2]


@pytest.mark.parametrize("isolation", ["READ_COMMITTED", "REPEATABLE_READ"])
@pytest.mark.parametrize("starts", ["before the enqueue", "before the commit"])
def test_the_committed_arguments_run_though_a_worker_comes_between(
    pg_app, pg_dsn, isolation, starts
):
    echo = echo_job(pg_app)
    search = echo.using(debounce_key="k")
    search.enqueue("first")
    with psycopg.connect(pg_dsn) as tx:
        tx.isolation_level = psycopg.IsolationLevel[isolation]
        tx.execute("SELECT 1")
        if starts == "before the enqueue":
            pg_app.run(burst=True)
        assert search.using(tx=tx).enqueue("last")
        pg_app.run(burst=True)
    pg_app.run(burst=True)
    assert echo.ran == ["first", "last"][starts == "before the commit" :]


def test_each_of_many_racing_callers_sees_its_last_arguments_run(app):
    echo = echo_job(app)

    def type_away(key):
        for n in range(40):
            assert echo.using(debounce_key=key).enqueue([key, n])

    with working(app), ThreadPoolExecutor() as pool:
        list(pool.map(type_away, "aabb"))
        wait_until(lambda: app.monitor.counts()["succeeded"] == len(app.monitor.jobs(limit=200)))
    assert ["a", 39] in echo.ran and ["b", 39] in echo.ran


def test_an_expired_job_is_cancelled_even_in_a_paused_queue_and_is_not_retried(app, clock):
    echo = echo_job(app)
    app.admin.pause("default")
    late, kept = (echo.using(expires_in=seconds).enqueue(seconds) for seconds in (10, 11))
    child = echo.using(after=late).enqueue("child")
    app.run(burst=True)  # Settling the edge locks the parent, which the reaper would pass over.
    clock.advance(seconds=10)
    app.run(burst=True)
    assert [app.monitor.job(job).state for job in (late, child, kept)] == [
        *("cancelled", "cancelled", "pending")
    ]
    assert app.monitor.job(late).error.startswith("Expired")
    assert app.monitor.history(late)[-1].cause is Cause.EXPIRED
    with pytest.raises(OperationRefused, match="has expired"):
        app.admin.retry(late)
    app.admin.resume("default")
    app.run(burst=True)
    assert echo.ran == [11]


def test_an_attempt_that_has_started_finishes_but_no_retry_follows_the_expiry(app, clock):
    seen = []
    app.observer("seen", states=["cancelled"])(lambda transition: seen.append(transition.cause))

    @app.job("slow", retry=Retry(backoff=0))
    async def slow(fails: bool):
        clock.advance(seconds=5)
        await asyncio.sleep(0)
        assert not fails

    ends = []
    for fails in (False, True):
        job = slow.using(expires_in=5).enqueue(fails)
        with working(app):
            ends.append((app.wait(job, 30).state, app.monitor.job(job).attempt))
    app.run(burst=True)
    assert (ends, seen) == ([("succeeded", 1), ("cancelled", 1)], [Cause.EXPIRED])


def test_a_waiting_jobs_priority_can_be_changed_and_its_retries_keep_it(make_app):
    app = make_app(concurrency=1)
    echo = echo_job(app)
    jobs = [echo.enqueue(n) for n in range(3)]
    app.admin.set_priority(jobs[2], 5), app.admin.set_priority(jobs[0], -5)
    app.admin.cancel(jobs[2]), app.admin.retry(jobs[2])
    app.run(burst=True)
    assert echo.ran == [2, 1, 0]
    with pytest.raises(OperationRefused, match="is succeeded: only a waiting job"):
        app.admin.set_priority(jobs[0], 1)


def test_a_cost_past_its_whole_budget_is_refused(app):
    app.admin.set_budget("tokens", 100, per=60)
    assert echo_job(app).using(cost={"tokens": 101}).enqueue().status == "cost_over_budget"
