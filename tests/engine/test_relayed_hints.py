"""A crowd of writers does not take turns to notify, and still no job waits for a poll."""

from contextlib import ExitStack

import psycopg
import pytest

from backwave import App, PostgresStore, Strict, WorkerGroup
from backwave.postgres import relay
from support.apps import working
from support.waiting import wait_until
from tests.engine.stories import echo_job

LOCKS = """
    SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND classid = %s
        AND database = (SELECT oid FROM pg_database WHERE datname = current_catalog)
"""


@pytest.fixture
def connect(pg_dsn):
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(psycopg.connect(pg_dsn, **options))


@pytest.fixture
def sleepy(pg_dsn):
    """An app whose worker would not poll for an hour."""
    with PostgresStore(pg_dsn, auto_migrate=True) as store:
        yield App(store, groups=[WorkerGroup("sleepy", Strict("default"), poll_interval=3_600)])


@pytest.fixture
def echo(sleepy, connect):
    """A job to enqueue while another transaction is about to notify."""
    job = echo_job(sleepy)
    job.using(tx=connect(), queue="elsewhere").enqueue()
    return job


def is_relayed(sql):
    return sql.execute(LOCKS, [relay._RELAYED]).fetchone() == (1,)


def start_relay(sleepy, echo, sql):
    def crowd_in():
        for _ in range(relay.CROWD):
            echo.enqueue()
        return is_relayed(sql)

    wait_until(crowd_in)


def test_with_no_worker_one_writer_of_a_crowd_notifies(echo, heard):
    echo.enqueue()
    echo.using(tags=["by the longer way"]).enqueue()
    assert heard() == []


def test_a_snapshot_that_may_hide_a_worker_notifies(echo, connect, heard):
    tx = connect()
    tx.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    echo.using(tx=tx).enqueue()
    tx.commit()
    assert heard() == ["default"]


def test_a_worker_that_starts_during_a_silent_transaction_wakes_at_its_commit(
    sleepy, echo, connect
):
    tx = connect()
    job = echo.using(tx=tx).enqueue()
    with working(sleepy):
        wait_until(sleepy.monitor.workers)
        sleepy.wait(echo.enqueue(), 60)
        tx.commit()
        assert sleepy.wait(job, 60).state == "succeeded"


def test_in_a_relayed_crowd_a_commit_sends_nothing_and_its_job_starts(
    sleepy, echo, connect, monkeypatch
):
    monkeypatch.setattr(relay, "QUIET", 3_600)
    monkeypatch.setattr(relay, "LONELY", 3_600)
    sql, tx = connect(autocommit=True), connect()
    with working(sleepy):
        start_relay(sleepy, echo, sql)
        sql.execute(f"LISTEN {relay.CHANNEL}")
        job = echo.using(tx=tx).enqueue()
        tx.commit()
        assert sleepy.wait(job, 60).state == "succeeded"
        senders = {notice.pid for notice in sql.notifies(stop_after=1)}
        assert senders and tx.info.backend_pid not in senders


def test_a_silent_transaction_that_outlasts_its_relay_still_wakes_the_worker(
    sleepy, echo, connect, monkeypatch
):
    monkeypatch.setattr(relay, "QUIET", 3_600)
    monkeypatch.setattr(relay, "LONELY", 3_600)
    sql, tx = connect(autocommit=True), connect()
    with working(sleepy):
        start_relay(sleepy, echo, sql)
        job = echo.using(tx=tx).enqueue()
        monkeypatch.setattr(relay, "LONELY", 0)
        wait_until(lambda: not is_relayed(sql))
        sleepy.wait(echo.enqueue(), 60)
        tx.commit()
        assert sleepy.wait(job, 60).state == "succeeded"


def test_a_relay_ends_with_the_crowd_and_writers_notify_again(sleepy, echo, connect, heard):
    sql = connect(autocommit=True)
    with working(sleepy):
        start_relay(sleepy, echo, sql)
        wait_until(lambda: not is_relayed(sql))
        wait_until(lambda: heard() == [])
        echo.enqueue()
        assert "default" in heard()
