"""Callers who share a commit, wait for a key, or fork."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from backwave import BackwaveError
from backwave.store.shared_commits import Ticket, wake
from support.waiting import await_until, wait_until
from tests.engine.stories import blocked_sessions, echo_job, stored, succeeded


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


def test_a_caller_who_stopped_waiting_leaves_no_other_of_its_commit_asleep():
    tickets = [Ticket(1, None) for _ in range(6)]
    with ThreadPoolExecutor(4) as pool:
        waits = [pool.submit(ticket.wait) for ticket in tickets[1:3] + tickets[4:]]
        assert not any(wait.done() for wait in waits)
        wake(tickets)
        wait_until(lambda: all(wait.done() for wait in waits))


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


def test_many_waiters_for_one_key_are_not_each_tried_before_another_key(pg_app, pg_dsn):
    echo = echo_job(pg_app)
    keyed = echo.using(idempotency_key="k")

    async def contend(holder):
        calls = [*(keyed.aenqueue() for _ in range(100)), echo.using(unique_key="u").aenqueue()]
        *waiting, last = map(asyncio.create_task, calls)
        other = await last
        holder.commit()
        await asyncio.gather(*waiting)
        return other

    with psycopg.connect(pg_dsn) as holder:
        held = keyed.using(tx=holder).enqueue()
        other = asyncio.run(contend(holder))
    # Each try draws an id for each of its jobs: 101 for the shared commit, and then only a few.
    assert other.job_id - held.job_id < 150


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


ORPHANING = """
import os, sys, threading, time
from backwave.store.base import engine_of
from support.apps import open_store

listening = threading.Event()
engine_of(open_store(sys.argv[1])).backend.watch(lambda queue: listening.set())
listening.wait()
if child := os.fork():
    print(child, flush=True)
    os._exit(0)
os.closerange(0, 3)
time.sleep(120)
"""


def test_a_forked_child_keeps_none_of_its_dead_parents_sessions(pg_dsn, processes):
    parent = processes.python("-W", "ignore::DeprecationWarning", "-c", ORPHANING, pg_dsn)
    child = int(wait_until(lambda: parent.output))
    sessions = (
        "SELECT count(*) FROM pg_stat_activity "
        "WHERE datname = current_database() AND backend_type = 'client backend'"
    )
    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        wait_until(lambda: connection.execute(sessions).fetchone() == (1,))
    os.kill(child, signal.SIGKILL)  # It raises if the child has not outlived the sessions.
