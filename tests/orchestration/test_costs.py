"""Work is counted, never timed: buffers on PostgreSQL, and instructions on SQLite."""

import asyncio
from functools import partial
from unittest.mock import patch

import psycopg
import pytest
from msgspec.structs import replace

from backwave import PermanentFailure, SQLiteStore, Workflow
from backwave.store.rows import ScheduleChange
from tests.scale.meters import instructions

BUFFERS = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::bigint FROM pg_class
    WHERE relnamespace = 'backwave'::regnamespace
"""


@pytest.fixture
def work(app):
    """`work(action)` is how much the database did for it."""
    backend = app.store._engine.backend

    def on_sqlite(action):
        with instructions(backend, unit=20) as steps:
            action()
        return len(steps)

    def on_postgres(action):
        use, buffers = backend.database.use, []

        def counted(call, connection):
            with connection.transaction():
                before = connection.execute(BUFFERS).fetchone()[0]
                result = call(connection)
                buffers.append(connection.execute(BUFFERS).fetchone()[0] - before)
            return result

        def counting(call, *rest, **options):
            return use(partial(counted, call), *rest, **options)

        with patch.object(backend.database, "use", counting):
            action()
        return sum(buffers)

    def measure(action, *args):
        count = on_sqlite if isinstance(app.store, SQLiteStore) else on_postgres
        spent = count(partial(action, *args))
        assert spent > 0
        return spent

    return measure


@pytest.fixture
def step(app):
    @app.job("step")
    async def step(fails: bool = False):
        if fails:
            raise PermanentFailure

    return step


def test_a_chain_ten_thousand_deep_is_cancelled_in_linear_work(app, h, step, work):
    def fail_a_chain(depth):
        flow = Workflow("chain")
        last = flow.add(step.prepare(fails=True))
        for _ in range(depth):
            last = flow.add(step.prepare(), after=last)
        result = app.enqueue_workflow(flow)
        h.run()
        assert app.monitor.workflow(result).counts["cancelled"] == depth

    short, deep = work(fail_a_chain, 500), work(fail_a_chain, 10_000)
    assert deep < 2 * 20 * short


def test_retrying_a_chain_takes_linear_work(app, step, work):
    def cost(depth):
        flow = Workflow("chain")
        last = flow.add(step.prepare())
        for _ in range(depth):
            last = flow.add(step.prepare(), after=last)
        result = app.enqueue_workflow(flow)
        app.admin.cancel(result.workflow_id)
        spent = work(app.admin.retry, result.workflow_id)
        assert app.monitor.workflow(result).counts["awaiting_parents"] == depth
        return spent

    assert cost(1_000) < 2 * 10 * cost(100)


@pytest.mark.parametrize(("small", "large"), [((10, 10), (50, 50)), ((100, 1), (1_000, 1))])
def test_a_graph_runs_in_work_that_is_linear_in_its_edges(app, h, step, work, small, large):
    def run(parents, children):
        flow = Workflow("layers")
        layer = [flow.add(step.prepare()) for _ in range(parents)]
        for _ in range(children):
            flow.add(step.prepare(), after=layer)
        result = app.enqueue_workflow(flow)
        h.run()
        assert app.monitor.workflow(result).state == "succeeded"

    each_edge = [work(run, *shape) / (shape[0] * shape[1]) for shape in (small, large)]
    assert each_edge[1] < 2 * each_edge[0]


def test_ten_thousand_schedules_cost_an_idle_worker_what_ten_do(app, h, step, work):
    backend = app.store._engine.backend
    app.schedules.add("tenant", "@daily", step.prepare())
    [row] = backend.schedules(["tenant"])

    def cost(tenants):
        rows = [replace(row, name=f"tenant-{n}", revision=0) for n in tenants]
        backend.save_schedules(0, [ScheduleChange(each, each.passed) for each in rows])
        h.run()
        return work(h.advance, 1)

    few, many = cost(range(9)), cost(range(9, 9_999))
    assert many < 1.5 * few
    assert app.schedules.get("tenant-9998").next_tick == app.schedules.get("tenant").next_tick


def test_a_hundred_thousand_jobs_of_a_saturated_key_delay_no_other_key(
    app, h, step, work, database_url
):
    @app.job("slow")
    async def slow():
        await asyncio.sleep(86_400)

    def run_another_key():
        job = step.using(limit_key="quiet").enqueue()
        h.run()
        assert app.monitor.job(job).state == "succeeded"

    def cost(backlog):
        app.enqueue_many([slow.using(limit_key="noisy").prepare()] * backlog)
        run_another_key()
        if not isinstance(app.store, SQLiteStore):
            # Setting the backlog aside leaves dead index entries until autovacuum comes by.
            with psycopg.connect(database_url, autocommit=True) as connection:
                connection.execute("VACUUM (INDEX_CLEANUP ON) backwave.live")
        return work(run_another_key)

    app.admin.set_key_limit("default", 1)
    step.using(limit_key="quiet", delay=86_400).enqueue()
    few, many = cost(100), cost(100_000)
    assert many < 3 * few
    assert app.monitor.counts()["leased"] == 1
