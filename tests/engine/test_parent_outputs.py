"""A child reads its parents' outputs when it asks for them, and never gets only some."""

import pytest

from backwave import Retry, StoreUnavailable, current_job
from backwave.store.base import engine_of
from tests.engine.stories import echo_job, last_detail, standing


@pytest.fixture
def limit_reads(app, monkeypatch):
    """Have reads of more than some outputs run out of time. Returns the size of each read."""
    backend, sizes = engine_of(app.store).raw_backend, []
    read = backend.outputs

    def limit(most):
        def outputs(ids):
            sizes.append(len(ids))
            if len(ids) > most:
                raise StoreUnavailable("It did not answer in time.")
            return read(ids)

        monkeypatch.setattr(backend, "outputs", outputs)
        return sizes

    return limit


def summing_job(app):
    once = Retry(max_attempts=1)
    return app.job("sum", retry=once)(lambda: sum(current_job().parent_outputs.values()))


def test_a_child_that_does_not_ask_reads_no_output(app, limit_reads):
    sizes, echo = limit_reads(0), echo_job(app)
    child = echo.using(after=echo.enqueue(1)).enqueue(2)
    app.run(burst=True)
    assert (app.monitor.job(child).output, sizes) == (2, [])


def test_outputs_are_read_once_in_pages_that_shrink_until_they_fit(app, limit_reads):
    @app.job("twice")
    async def twice():
        return [
            list((await current_job().aparent_outputs()).values()),
            len(current_job().parent_outputs),
        ]

    sizes, echo = limit_reads(10), echo_job(app)
    child = twice.using(after=app.enqueue_many(map(echo.prepare, range(70)))).enqueue()
    app.run(burst=True)
    assert app.monitor.job(child).output == [list(range(70)), 70]
    assert sizes == [64, *[8] * 8, 6]


def test_an_outage_during_the_read_spends_no_failure(app, clock, limit_reads):
    limit_reads(0)
    child = summing_job(app).using(after=echo_job(app).enqueue(5)).enqueue()
    app.run(burst=True)
    assert standing(app, child) == ("pending", 1, 0)
    limit_reads(1)
    clock.advance(seconds=5)
    app.run(burst=True)
    assert app.monitor.job(child).output == 5


def test_a_purged_parent_fails_the_child_that_asks(app, clock, connect, prefix):
    echo = echo_job(app)
    kept, purged = echo.enqueue(1), echo.enqueue(2)
    child = summing_job(app).using(after=[kept, purged], delay=60).enqueue()
    app.run(burst=True)
    for table in ("finished", "jobs"):
        connect(autocommit=True).execute(f"DELETE FROM {prefix}{table} WHERE id = {purged.job_id}")
    clock.advance(seconds=60)
    app.run(burst=True)
    assert standing(app, child) == ("dead_lettered", 1, 1)
    assert f"purged parents (job {purged.job_id})" in last_detail(app, child)
