"""With `complete_in`, a counter goes up once for each job, whatever becomes of its attempts."""

import signal
import threading

import pytest
import sqlalchemy as sa
from sqlalchemy.orm import Session

from backwave import App, Retry, StaleLease, UnsupportedTransaction, current_job
from support.apps import Clock, working
from support.waiting import wait_until
from tests.frameworks.handles import alchemy_url, rows

COUNTING = """
import os, signal, sqlite3
import psycopg
from backwave import App, Retry, current_job

url = os.environ["DATABASE_URL"]
app = App(url)

@app.job("count", retry=Retry(backoff=0))
def count(dies: str):
    job = current_job()

    def reach(point):
        if point == dies and not os.path.exists(point):
            open(point, "w").close()
            os.kill(os.getpid(), signal.SIGKILL)

    is_file = url.startswith("sqlite")
    with sqlite3.connect(url[10:], timeout=60) if is_file else psycopg.connect(url) as conn:
        conn.execute("UPDATE counter SET n = n + 1")
        reach("written")
        job.complete_in(conn)
        reach("completed")
    reach("committed")
"""


@pytest.fixture
def counter(database_url):
    rows(database_url, "CREATE TABLE counter AS SELECT 0 AS n")
    return lambda: rows(database_url, "SELECT n FROM counter")[0][0]


@pytest.fixture
def engine(database_url):
    driver = "pysqlite" if database_url.startswith("sqlite") else "psycopg"
    yield (made := sa.create_engine(alchemy_url(database_url, driver)))
    made.dispose()


def test_kills_before_and_after_the_commit(app, counter, database_url, processes, tmp_path):
    (tmp_path / "counting.py").write_text(COUNTING)
    count = app.job("count")(lambda dies: None)
    deaths = ["written", "completed", "committed"]
    jobs = app.enqueue_many([count.prepare(dies) for dies in [*deaths, *["never"] * 7]])
    options = ("counting:app", "--concurrency=1", "--lease=2", "--poll-interval=0.1")
    for _ in deaths:
        assert processes.worker(*options, DATABASE_URL=database_url).wait(100) == -signal.SIGKILL
    processes.worker(*options, DATABASE_URL=database_url)
    assert {app.wait(job, timeout=100).state for job in jobs} == {"succeeded"}
    assert counter() == len(jobs)
    assert all(app.monitor.job(job).attempt > 1 for job in jobs[:2])


def test_an_attempt_that_lost_its_lease_cannot_count(make_store, counter, engine):
    """The second worker's clock runs ahead, so it takes the job from the first."""
    started, overtaken, errors = threading.Event(), threading.Event(), []

    def count():
        job = current_job()
        if job.attempt == 1:
            started.set()
            overtaken.wait(60)
        try:
            with Session(engine) as session, session.begin():
                session.execute(sa.text("UPDATE counter SET n = n + 1"))
                job.complete_in(session, job.attempt)
        except StaleLease as error:
            errors.append(error)
            raise

    slow, ahead = App(make_store(), clock=Clock()), App(make_store(), clock=(clock := Clock()))
    ahead.job("count", retry=Retry(backoff=0))(count)
    job = slow.job("count")(count).enqueue()
    with working(slow):
        assert started.wait(60)
        clock.advance(hours=1)
        with working(ahead):
            wait_until(lambda: clock.advance(seconds=0.1) or counter())
        overtaken.set()
        wait_until(lambda: errors)
    done = slow.monitor.job(job)
    assert (counter(), done.state, done.output) == (1, "succeeded", 2)


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_snapshot_transaction_is_refused(app, counter, engine):
    @app.job("count", retry=Retry(max_attempts=1))
    def count():
        with engine.execution_options(isolation_level="REPEATABLE READ").begin() as connection:
            connection.execute(sa.text("UPDATE counter SET n = n + 1"))
            current_job().complete_in(connection)

    job = count.enqueue()
    app.run(burst=True)
    assert app.monitor.job(job).error.startswith(UnsupportedTransaction.__name__)
    assert counter() == 0
