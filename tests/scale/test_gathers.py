"""Looking at a gather, and reading a page of it, cost the same with ten times the children."""

from contextlib import ExitStack

import psycopg

from backwave import App, current_job
from backwave.testing import Harness
from tests.scale.meters import PostgresMeter

SIZE = 100


def test_a_gather_costs_the_same_however_many_children_have_finished(metered):
    store, meter = metered
    app, backend = App(store), store._engine.backend

    @app.job("child")
    async def child() -> None: ...

    @app.job("parent")
    def parent(size: int) -> None:
        current_job().gather("all", [child.prepare()] * size + [child.using(delay=60).prepare()])

    def costs(size):
        job = parent.enqueue(size).job_id
        h.run()
        [gather] = backend.checkpoints(job)
        return (
            meter.cost_of(lambda: app.signal(job, "look again")),
            meter.cost_of(lambda: backend.children(job, gather.id, 0, 0, 10)),
        )

    with Harness(app, store=store) as h, ExitStack() as stack:
        if isinstance(meter, PostgresMeter):  # An old snapshot keeps every dead row.
            old = stack.enter_context(psycopg.connect(meter.sql.info.dsn))
            old.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            old.execute("SELECT")
        costs(1)  # The first calls also make plans.
        for small, large in zip(costs(SIZE), costs(10 * SIZE), strict=True):
            assert all(0 < large[unit] < 2 * small[unit] for unit in small), (small, large)
