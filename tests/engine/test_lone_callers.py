"""A lone async caller's enqueue runs on its own loop, in a prepared statement."""

import asyncio

import psycopg
import pytest

from backwave import App, PostgresStore, StoreUnavailable
from backwave.postgres.statements import PREPARE_AFTER
from support.proxy import Proxy
from tests.engine.stories import echo_job


async def warm(app):
    """A job whose next enqueue is sure to need no thread."""
    echo = echo_job(app)
    for _ in range(PREPARE_AFTER):
        await echo.aenqueue()
    return echo


async def under_way(app, echo):
    task = asyncio.create_task(echo.aenqueue("on the loop"))
    await asyncio.sleep(0)
    assert task.done() or app.store._engine.writer._is_on_loop
    return task


@pytest.fixture
def proxy(pg_dsn):
    with Proxy(pg_dsn) as proxy:
        yield proxy


@pytest.fixture
def far_app(proxy):
    with PostgresStore(proxy.dsn, auto_migrate=True, pool_size=2) as store:
        yield App(store)


def test_a_call_that_blocks_the_loop_does_not_wait_for_it(far_app):
    async def story():
        echo = await warm(far_app)
        task = await under_way(far_app, echo)
        blocking, *shared = echo.enqueue(), *await asyncio.gather(echo.aenqueue(), echo.aenqueue())
        return {job.job_id for job in (await task, blocking, *shared)}

    assert len(asyncio.run(story())) == 4
    assert far_app.monitor.counts()["pending"] == PREPARE_AFTER + 4


def test_a_cancelled_caller_leaves_no_reply_for_the_next(far_app, proxy):
    async def story():
        echo = await warm(far_app)
        proxy.freeze()
        task = await under_way(far_app, echo)
        task.cancel()
        await asyncio.wait([task])
        proxy.restore()
        return await echo.aenqueue("next")

    assert "next" in str(far_app.monitor.job(asyncio.run(story())).arguments)


def test_a_lost_reply_raises_and_the_job_is_not_sent_again(far_app, proxy):
    async def story():
        echo = await warm(far_app)
        proxy.cut_after(b"on the loop")
        with pytest.raises(StoreUnavailable):
            await (await under_way(far_app, echo))
        await echo.aenqueue()

    asyncio.run(story())
    assert far_app.monitor.counts()["pending"] == PREPARE_AFTER + 2


def test_a_prepared_statement_follows_a_replaced_function(pg_app, pg_dsn):
    echo = asyncio.run(warm(pg_app))
    database = pg_app.store._engine.backend.database
    assert database.query("SELECT count(*) FROM pg_prepared_statements") == [(1,)]
    with psycopg.connect(pg_dsn) as sql:
        [definition] = sql.execute(
            "SELECT pg_get_functiondef('backwave.enqueue_run'::regproc)"
        ).fetchone()
        sql.execute("DROP FUNCTION backwave.enqueue_run")
        sql.execute(definition)
    assert echo.enqueue()
