"""The six results, keys and due times."""

import logging
from datetime import UTC, datetime, timedelta, timezone

import pytest

from backwave import BackwaveError, EnqueueRejected, EnqueueStatus, Retention
from tests.engine.stories import echo_job, stored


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
        EnqueueStatus.COST_OVER_BUDGET: (echo.using(cost={"tokens": 2}), 6),
    }
    app.admin.set_budget("tokens", 1, per=60)
    results = first, second, *lost = [job.enqueue(value) for job, value in calls.values()]

    assert [result.status for result in results] == list(calls) == list(EnqueueStatus)
    assert [bool(result) for result in results] == [True, *[False] * 6]
    assert first.job_id == second.job_id == second.raise_for_status()
    assert stored(app) == 1
    assert [record.levelno for record in caplog.records] == [logging.ERROR] * 5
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
