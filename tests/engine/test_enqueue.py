"""The six results, keys, due times, and callers who share a commit."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta, timezone

import psycopg
import pytest

from backwave import BackwaveError, EnqueueRejected, EnqueueStatus, Retention
from support.waiting import await_until, wait_until
from tests.engine.stories import blocked_sessions, echo_job, stored, succeeded


def test_each_result_is_a_value_and_each_loss_is_logged(app, caplog):
    echo, wordy = echo_job(app), echo_job(app, "n" * 129)
    keyed = echo.using(idempotency_key="k")
    calls = {
        EnqueueStatus.OK: (keyed, 1),
        EnqueueStatus.DUPLICATE: (keyed, 2),
        EnqueueStatus.UNKNOWN_PARENT: (echo.using(after=[10**6]), 3),
        EnqueueStatus.PAYLOAD_TOO_LARGE: (echo, "x" * 65_536),
        EnqueueStatus.WIRE_NAME_TOO_LONG: (wordy, 4),
        EnqueueStatus.TOO_MANY_PARENTS: (echo.using(after=range(1, 1_002)), 5),
    }
    results = first, second, *lost = [job.enqueue(value) for job, value in calls.values()]

    assert [result.status for result in results] == list(calls) == list(EnqueueStatus)
    assert [bool(result) for result in results] == [True, *[False] * 5]
    assert first.job_id == second.job_id == second.raise_for_status()
    assert stored(app) == 1
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * 4
    for result, message in zip(lost, caplog.messages, strict=True):
        assert result.job_id is None
        assert result.status.name in message
        with pytest.raises(EnqueueRejected, match=result.status.name):
            result.raise_for_status()


def test_a_refused_job_does_not_harm_its_batch(app):
    echo = echo_job(app)
    results = app.enqueue_many(
        [
            echo.prepare("x" * 70_000),
            echo.using(idempotency_key="k").prepare(1),
            echo.using(after=[0, -1, 2**70]).prepare(2),
            echo.using(idempotency_key="k").prepare(3),
            echo.prepare(4),
        ]
    )
    app.run(burst=True)
    statuses = ["payload_too_large", "ok", "unknown_parent", "duplicate", "ok"]
    assert [result.status for result in results] == statuses
    assert [app.monitor.job(results[n]).output for n in (1, 3, 4)] == [1, 1, 4]
    assert echo.ran == [1, 4]
    assert app.enqueue_many([]) == []


def test_a_job_that_loses_one_key_does_not_cost_another_job_the_other(app):
    echo = echo_job(app)
    holder = echo.using(unique_key="u").enqueue()
    loser, heir = app.enqueue_many(
        [
            echo.using(idempotency_key="i", unique_key="u").prepare(),
            echo.using(idempotency_key="i").prepare(),
        ]
    )
    assert (loser.status, loser.job_id, heir.status) == ("duplicate", holder.job_id, "ok")


def test_an_idempotency_key_holds_until_both_the_job_and_the_ttl_have_ended(make_app, clock):
    app = make_app(retention=Retention(succeeded=1))
    keyed = echo_job(app).using(idempotency_key="k", idempotency_ttl=60)
    first = keyed.enqueue()
    app.run(burst=True)
    clock.advance(seconds=59)
    app.run(burst=True)
    assert app.monitor.job(first) is None
    assert keyed.enqueue().job_id == first.job_id

    clock.advance(seconds=1)
    assert (second := keyed.enqueue())
    clock.advance(days=2)
    assert keyed.enqueue().job_id == second.job_id
    assert echo_job(app, "other").using(idempotency_key="k").enqueue()


def test_a_job_falls_due_by_the_apps_clock_whatever_the_databases_says(app, clock):
    echo = echo_job(app)
    for year in (1960, 2999):
        clock.now = start = datetime(year, 1, 1, tzinfo=UTC)
        due = (start + timedelta(seconds=30)).astimezone(timezone(timedelta(hours=-7)))
        jobs = [echo.using(delay=30).enqueue(), echo.using(due_at=due).enqueue()]
        never = echo.using(due_at=datetime.max.replace(tzinfo=UTC)).enqueue()
        clock.advance(seconds=30, microseconds=-1)
        app.run(burst=True)
        clock.advance(microseconds=1)
        app.run(burst=True)
        for job in jobs:
            assert [step.at for step in app.monitor.history(job)] == [start, due, due]
        assert app.monitor.job(never).attempt == 0


def test_a_job_its_edges_tags_and_key_are_stored_together_or_not_at_all(
    app, connect, dump, on_sqlite
):
    echo = echo_job(app)
    child = echo.using(after=echo.enqueue(), tags=["t"], idempotency_key="k")
    before, database = dump(), connect(autocommit=True)
    for table in ("tags", "edges"):
        database.execute(
            f"CREATE TRIGGER no BEFORE INSERT ON backwave_{table} BEGIN "
            "SELECT RAISE(ABORT, 'no'); END"
            if on_sqlite
            else f"ALTER TABLE backwave.{table} ADD CONSTRAINT no CHECK (false)"
        )
        with pytest.raises(BackwaveError):
            child.enqueue()
        assert dump() == before
        database.execute(
            "DROP TRIGGER no" if on_sqlite else f"ALTER TABLE backwave.{table} DROP CONSTRAINT no"
        )
    assert child.enqueue()


def test_callers_who_share_a_commit_each_get_their_own_result(app):
    echo = echo_job(app)

    def variant(n):
        return echo.using(**[{}, {"tags": [str(n)]}, {"after": 10**9}, {"unique_key": "u"}][n % 4])

    async def together():
        return await asyncio.gather(*(variant(n).aenqueue(n) for n in range(100)))

    with ThreadPoolExecutor(8) as pool:
        threaded = pool.map(lambda n: variant(n).enqueue(n), range(100, 200))
        results = [*asyncio.run(together()), *threaded]

    kept = {job.id: job.arguments["value"] for job in app.monitor.jobs(limit=200)}
    assert kept == {result.job_id: n for n, result in enumerate(results) if result}
    assert all(results[0::4] + results[1::4])
    assert {result.status for result in results[2::4]} == {"unknown_parent"}
    assert len({result.job_id for result in results[3::4]}) == sum(map(bool, results[3::4])) == 1


def test_concurrent_callers_share_commits_and_one_callers_fault_stays_its_own(pg_app, pg_dsn):
    echo = echo_job(pg_app)
    echo.enqueue()

    async def together(values):
        return await asyncio.gather(*map(echo.aenqueue, values), return_exceptions=True)

    with psycopg.connect(pg_dsn, autocommit=True) as database:
        assert all(asyncio.run(together(range(200))))
        [commits] = database.execute("SELECT count(DISTINCT xmin::text) FROM backwave.jobs")
        assert commits[0] < 100
        database.execute("ALTER TABLE backwave.jobs ADD CHECK (payload NOT LIKE '%bad%')")
        results = asyncio.run(together(["a", "b", "bad", "c"]))
    assert [isinstance(result, BackwaveError) for result in results] == [False, False, True, False]
    assert stored(pg_app) == 204


@pytest.mark.parametrize("ending", ["commit", "rollback"])
def test_enqueues_wait_for_an_uncommitted_key_and_hold_up_nobody_else(pg_app, pg_dsn, ending):
    echo = echo_job(pg_app)
    keyed = echo.using(idempotency_key="k")

    async def contend(holder):
        # More of them than the pool has connections.
        waiting = [asyncio.create_task(keyed.aenqueue()) for _ in range(8)]
        assert all(await asyncio.gather(echo.aenqueue(), echo.using(unique_key="u").aenqueue()))
        assert await asyncio.to_thread(echo.using(idempotency_key="other").enqueue)
        async with pg_app.worker():
            await await_until(lambda: succeeded(pg_app) == 3)
        assert not any(task.done() for task in waiting)
        getattr(holder, ending)()
        return await asyncio.gather(*waiting)

    with psycopg.connect(pg_dsn) as holder:
        held = keyed.using(tx=holder).enqueue()
        results = asyncio.run(contend(holder))
    [winner] = {result.job_id for result in results}
    assert (winner == held.job_id) == (ending == "commit")
    assert sum(map(bool, results)) == (ending == "rollback")


def test_a_transaction_waits_for_anothers_key(pg_app, pg_dsn):
    keyed = echo_job(pg_app).using(idempotency_key="k")
    with (
        ThreadPoolExecutor() as pool,
        psycopg.connect(pg_dsn) as second,
        psycopg.connect(pg_dsn) as first,
        psycopg.connect(pg_dsn, autocommit=True) as onlooker,
    ):
        held = keyed.using(tx=first).enqueue()
        waiting = pool.submit(keyed.using(tx=second).enqueue)
        wait_until(lambda: blocked_sessions(onlooker))
        first.commit()
        assert (waiting.result().status, waiting.result().job_id) == ("duplicate", held.job_id)


def test_single_calls_with_keys_in_opposite_orders_never_deadlock(app, connect):
    echo = echo_job(app)

    def produce(keys):
        with connect() as tx:
            return app.enqueue_many([echo.using(unique_key=k).prepare() for k in keys], tx=tx)

    stored(app)
    for turn in range(3):
        keys = [f"{turn}-{n}" for n in range(300)]
        with ThreadPoolExecutor() as pool:
            up, down = pool.map(produce, [keys, keys[::-1]])
        assert [result.job_id for result in up] == [result.job_id for result in down[::-1]]
    assert stored(app) == 900


def test_one_app_serves_two_loops_a_thread_and_both_kinds_of_handler(app):
    echo = echo_job(app)
    plain = app.job("plain")(lambda: echo.enqueue("plain handler").job_id)

    @app.job("async")
    async def on_loop():
        await echo.aenqueue("async handler")
        echo.enqueue("blocking in a handler")

    async def in_a_loop(name):
        await echo.aenqueue(name)
        echo.enqueue(f"blocking in the {name}")

    asyncio.run(in_a_loop("first"))
    asyncio.run(in_a_loop("second"))
    with ThreadPoolExecutor() as pool:
        pool.submit(echo.enqueue, "thread").result()
    asyncio.run(app.aenqueue_many([plain.prepare(), on_loop.prepare()]))
    app.run(burst=True)
    assert len(set(echo.ran)) == len(echo.ran) == 8


def test_a_cancelled_caller_leaves_the_others_their_results(app):
    echo = echo_job(app)

    async def together():
        tasks = [asyncio.create_task(echo.aenqueue(n)) for n in range(10)]
        await asyncio.sleep(0)
        tasks.pop(3).cancel()
        return await asyncio.gather(*tasks)

    values = [app.monitor.job(job).arguments["value"] for job in asyncio.run(together())]
    assert values == [0, 1, 2, 4, 5, 6, 7, 8, 9]


FORKING = """
import asyncio, os, sys, threading
from backwave import App
from support.apps import open_store

job = App(open_store(sys.argv[1])).job("echo")(lambda value: None)
job.enqueue("before")
asyncio.run(job.aenqueue("before, async"))

forked = threading.Event()
def keep_writing():
    while not forked.is_set():
        job.using(queue="noise").enqueue(0)
(busy := threading.Thread(target=keep_writing)).start()

for child in range(4):
    if os.fork() == 0:
        job.enqueue(f"child {child}")
        asyncio.run(job.aenqueue(f"child {child}, async"))
        sys.exit()
forked.set()
busy.join()
assert [os.wait()[1] for _ in range(4)] == [0] * 4
job.enqueue("after")
asyncio.run(job.aenqueue("after, async"))
"""


def test_children_forked_in_the_middle_of_a_commit_enqueue_with_no_hook(
    app, database_url, processes
):
    process = processes.python("-W", "ignore::DeprecationWarning", "-c", FORKING, database_url)
    assert (process.wait(), process.output) == (0, "")
    values = [job.arguments["value"] for job in app.monitor.jobs(queue="default")]
    callers = ["before", "after", *(f"child {n}" for n in range(4))]
    assert sorted(values) == sorted([*callers, *(f"{caller}, async" for caller in callers)])
