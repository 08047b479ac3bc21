import psycopg
import pytest

from backwave import (
    ConfigurationError,
    InvalidArguments,
    JobState,
    NotFound,
    OperationRefused,
    Workflow,
)
from backwave.admin import BulkResult, moves

on_postgres = pytest.mark.parametrize("database_url", ["postgres"], indirect=True)


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(moves, "BATCH", 4)
    monkeypatch.setattr(moves, "IDS_PER_READ", 3)


def test_settings_bind_claims_until_they_are_lifted(shop):
    for _ in range(5):
        shop.add(limit_key="k")
    shop.admin.pause("emails")
    assert shop.claim() == []
    shop.admin.resume("emails")
    shop.admin.set_limit("emails", 1)
    assert len(shop.claim()) == 1
    shop.admin.set_limit("emails", None)
    shop.admin.set_key_limit("emails", 2)
    assert len(shop.claim()) == 1
    shop.admin.set_key_limit("emails", None)
    shop.admin.set_rate("emails", 1, per=60)
    assert len(shop.claim()) == 1
    shop.admin.set_rate("emails", None)
    assert len(shop.claim()) == 2


def test_a_bad_setting_is_refused_and_nothing_is_stored(shop):
    for call, message in (
        (lambda: shop.admin.set_limit("q", 0), "at least 1"),
        (lambda: shop.admin.set_key_limit("q", 1.5), "whole number"),
        (lambda: shop.admin.set_rate("q", 5, per=0), "more than zero"),
        (lambda: shop.admin.pause(""), "must not be empty"),
    ):
        with pytest.raises((ConfigurationError, InvalidArguments), match=message):
            call()
    assert shop.monitor.queues() == []


def test_cancel_and_retry_reach_descendants_with_no_worker_running(shop, small_batches):
    chain = [shop.email.enqueue()]
    for _ in range(6):
        chain.append(shop.add(after=chain[-1]))
    assert shop.admin.cancel(chain[0]) is True
    assert shop.states(*chain) == ["cancelled"] * 7
    assert shop.admin.cancel(chain[0]) is False
    with pytest.raises(OperationRefused, match=f"parent, job {chain[1]}, is cancelled"):
        shop.admin.retry(chain[2])
    shop.admin.retry(chain[0])
    assert shop.states(*chain) == ["pending"] + ["awaiting_parents"] * 6


def test_cancelling_a_running_job_flags_it(shop):
    job = shop.add()
    shop.claim()
    assert shop.admin.cancel(job)
    assert (shop.monitor.job(job).state, shop.monitor.job(job).cancel_requested) == ("leased", True)


def test_only_a_failed_job_can_be_retried(shop):
    done, running, waiting = shop.add(), shop.add(), shop.add()
    shop.succeed(shop.claim(2)[:1])
    for job, state in ((done, "succeeded"), (running, "leased"), (waiting, "pending")):
        with pytest.raises(OperationRefused, match=f"Job {job} is {state}"):
            shop.admin.retry(job)
    for act in (
        shop.admin.retry,
        shop.admin.cancel,
        shop.admin.retry_workflow,
        shop.admin.cancel_workflow,
    ):
        with pytest.raises(NotFound, match=r"no \w+ 999"):
            act(999)


def test_a_held_unique_key_refuses_its_job_and_not_the_rest(shop, small_batches):
    dead = [shop.add(unique_key=str(n)) for n in range(9)]
    child = shop.add(after=dead[6], unique_key="child")
    shop.kill(shop.claim())
    holder, _ = shop.add(unique_key="2"), shop.add(unique_key="child")
    with pytest.raises(OperationRefused, match=f"job {holder} holds its unique key"):
        shop.admin.retry(dead[2])

    calls = []
    result = shop.admin.retry_many(queue="emails", progress=lambda *step: calls.append(step))
    assert (result.matched, result.changed, list(result.refused)) == (9, 7, [dead[2], dead[6]])
    assert f"descendant {child}'s unique key" in result.refused[dead[6]]
    assert [job.id for job in shop.monitor.jobs("dead_lettered")] == [dead[6], dead[2]]
    assert calls == [(0, 9), (4, 9), (8, 9), (9, 9)]


def test_retrying_many_keeps_the_order_of_an_order_key(shop, small_batches):
    ids = [shop.add(order_key="k") for _ in range(6)]
    assert shop.admin.cancel_many(queue="emails") == BulkResult(6, 6, {})
    assert shop.admin.retry_many() == BulkResult(0, 0, {})
    claimed = []
    shop.admin.retry_many("cancelled", progress=lambda *_: claimed.extend(shop.claim()))
    assert claimed == ids[:1]


def test_bulk_actions_touch_only_what_matches(shop, small_batches):
    timed_out, refused = shop.add(tags=["t"]), shop.add(tags=["t"])
    shop.claim()
    shop.kill([timed_out], "Timeout")
    shop.kill([refused], "Refused")
    tagged, plain, charge = shop.add(tags=["t"]), shop.add(), shop.add(shop.charge, tags=["t"])
    assert shop.admin.cancel_many(name="send-email", tag="t") == BulkResult(1, 1, {})
    assert shop.admin.retry_many(error="Timeout") == BulkResult(1, 1, {})
    assert shop.states(timed_out, refused, tagged, plain, charge) == [
        "pending", "dead_lettered", "cancelled", "pending", "pending",
    ]  # fmt: skip
    for call, message in (
        (shop.admin.cancel_many, "Say which jobs"),
        (lambda: shop.admin.cancel_many("succeeded"), "is final"),
        (lambda: shop.admin.retry_many("pending"), "not pending ones"),
    ):
        with pytest.raises(InvalidArguments, match=message):
            call()


def test_a_workflow_is_cancelled_and_retried_as_a_whole(shop, small_batches):
    flow = Workflow("import")
    step = flow.add(shop.email.prepare())
    for _ in range(9):
        step = flow.add(shop.email.prepare(), after=step, on_parent_failure="run")
    result = shop.app.enqueue_workflow(flow)
    outsider = shop.add(shop.charge)
    shop.succeed(shop.claim())

    assert shop.admin.cancel_workflow(result) == BulkResult(9, 9, {})
    assert shop.monitor.workflow(result).state is JobState.CANCELLED
    assert shop.admin.retry_workflow(result.workflow_id) == BulkResult(9, 9, {})
    states = [step.state for step in shop.monitor.steps(result)]
    assert states == ["succeeded", "pending"] + ["awaiting_parents"] * 8
    assert shop.states(outsider) == ["pending"]


@on_postgres
def test_cancel_asks_again_for_a_locked_job_but_not_for_ever(shop, database_url, monkeypatch):
    free, locked = shop.add(), shop.add()
    with psycopg.connect(database_url) as other:
        other.execute("SELECT FROM backwave.live WHERE id = %s FOR UPDATE", [locked])
        with monkeypatch.context() as patch:
            patch.setattr(moves, "LOCK_PATIENCE", 0.05)
            result = shop.admin.cancel_many(queue="emails")
        assert "locked by an open transaction" in result.refused[locked]
        assert shop.states(free, locked) == ["cancelled", "pending"]

        cancel = shop.backend.cancel
        monkeypatch.setattr(
            shop.backend, "cancel", lambda *args: (cancel(*args), other.commit())[0]
        )
        assert shop.admin.cancel(locked)


def test_a_retired_observer_is_shown_with_its_backlog_and_removed(make_shop):
    old, shop = make_shop(), make_shop()
    old.app.observer("audit", states=[JobState.PENDING])(print)
    old.add(), shop.add()
    [observer] = shop.monitor.observers()
    assert (observer.name, observer.states, observer.backlog) == ("audit", ("pending",), 2)
    with pytest.raises(NotFound, match="did you mean 'audit'"):
        shop.admin.remove_observer("audti")
    shop.admin.remove_observer("audit")
    assert shop.monitor.observers() == []


@on_postgres
def test_a_key_held_by_an_open_transaction_refuses_only_its_job(shop, database_url):
    first, held, last = shop.add(), shop.add(unique_key="k"), shop.add(unique_key="other")
    shop.kill(shop.claim())
    with psycopg.connect(database_url) as connection:
        connection.execute("ALTER FUNCTION backwave.retry SET lock_timeout = 200")
        connection.commit()
        shop.add(unique_key="k", tx=connection)
        result = shop.admin.retry_many()
        connection.rollback()
    assert (result.matched, result.changed, [*result.refused]) == (3, 2, [held])
    assert "an open transaction holds its unique key" in result.refused[held]
    assert shop.states(first, held, last) == ["pending", "dead_lettered", "pending"]
