"""After a DUPLICATE of a waiting job commits, a run starts that sees the commit."""

import psycopg
import pytest

from backwave import EnqueueStatus, Workflow


@pytest.fixture
def sync(pg_app, pg_dsn):
    """A job that notes how many rows it sees."""
    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        connection.execute("CREATE TABLE orders (id int)")

        @pg_app.job("sync")
        def sync():
            job.seen.append(connection.execute("SELECT count(*) FROM orders").fetchone()[0])

        job = sync.using(unique_key="orders", unique_until="started")
        job.seen = []
        yield job


@pytest.fixture(params=["READ_COMMITTED", "REPEATABLE_READ"])
def tx(request, pg_dsn, sync):
    with psycopg.connect(pg_dsn) as connection:
        connection.isolation_level = psycopg.IsolationLevel[request.param]
        connection.execute("INSERT INTO orders VALUES (1)")
        yield connection


@pytest.mark.parametrize(("end", "seen"), [("commit", [0, 1]), ("rollback", [0])])
def test_a_job_that_starts_before_the_commit_runs_again(pg_app, sync, tx, end, seen):
    sync.enqueue()
    for _ in range(3):
        assert sync.using(tx=tx).enqueue().status is EnqueueStatus.DUPLICATE
    pg_app.run(burst=True)
    getattr(tx, end)()
    pg_app.run(burst=True)
    assert sync.seen == seen


def test_a_job_that_starts_after_the_commit_runs_once(pg_app, sync, tx):
    sync.enqueue()
    assert not sync.using(tx=tx).enqueue()
    tx.commit()
    pg_app.run(burst=True)
    assert sync.seen == [1]


def test_a_holder_that_only_the_snapshot_still_shows_is_no_excuse(pg_app, sync, tx):
    sync.enqueue()
    tx.rollback()
    tx.execute("INSERT INTO orders VALUES (1)")
    pg_app.run(burst=True)
    sync.using(tx=tx).enqueue()
    tx.commit()
    pg_app.run(burst=True)
    assert sync.seen == [0, 1]


def test_the_same_holds_among_many_and_for_a_workflow(pg_app, sync, tx):
    other, workflow = sync.using(unique_key="other", tags=["t"], priority=3), Workflow("flow")
    workflow.add(sync.using(unique_key="last").prepare(), after=workflow.add(sync.prepare()))
    sync.enqueue(), other.enqueue()
    assert not pg_app.enqueue_workflow(workflow, tx=tx)
    results = pg_app.enqueue_many([sync.using(unique_key="new").prepare(), other.prepare()], tx=tx)
    assert [*map(bool, results)] == [True, False]
    pg_app.run(burst=True)
    tx.commit()
    pg_app.run(burst=True)
    assert sync.seen == [0, 0, 1, 1, 1, 1]
    assert [job.priority for job in pg_app.monitor.jobs(tag="t")] == [3, 3]
