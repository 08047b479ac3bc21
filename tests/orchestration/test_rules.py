"""Priority, fairness, key rates, budgets, debounce and expiry, as a harness's user meets them."""

import functools
from datetime import timedelta

import pytest

from backwave import (
    App,
    ConfigurationError,
    InvalidArguments,
    Retention,
    Retry,
    Workflow,
)
from backwave.testing import Harness


@pytest.fixture
def starts():
    return []


@pytest.fixture
def work(app, h, starts):
    """A job that notes its label, and the second at which it started."""
    began = h.now

    @app.job("work", retry=Retry(max_attempts=3, backoff=10))
    def work(label: str = "", fails: bool = False):
        starts.append((label, (h.now - began).total_seconds()))
        if fails:
            raise ValueError

    return work


def ending(app, h, job, since):
    last = app.monitor.history(job)[-1]
    return last.state, last.cause, (last.at - since).total_seconds()


def test_a_fair_queue_takes_turns_within_a_priority(app, h, work, starts):
    app.queue("default", fair=True, limit=1)
    app.enqueue_many(work.using(limit_key=key).prepare(key) for key in "aaabb")
    work.using(limit_key="a", priority=1).enqueue("!")
    h.run()
    assert "".join(label for label, _ in starts) in ("!ababa", "!babaa")


def test_the_clock_stops_for_a_keys_rate(app, h, work, starts):
    app.queue("default", key_rate=1, per=45)
    app.enqueue_many(work.using(limit_key=key).prepare(key) for key in "aaab")
    h.advance(3_600)
    assert sorted(starts) == [("a", 0), ("a", 45), ("a", 90), ("b", 0)]


def test_the_clock_stops_for_a_budget_that_two_queues_share(app, h, work, starts):
    app.budget("tokens", 10, per=45)
    app.queue("other")
    work.using(cost={"tokens": 6}).enqueue("low")
    work.using(cost={"tokens": 6}, queue="other", priority=1).enqueue("high")
    work.using(cost={"tokens": 6}, priority=-1).enqueue("lowest")
    work.enqueue("free")
    h.advance(3_600)
    assert sorted(starts) == [("free", 0), ("high", 0), ("low", 45), ("lowest", 90)]


def test_each_retry_is_charged(app, h, work, starts):
    app.budget("tokens", 10, per=45)
    work.using(cost={"tokens": 6}).enqueue(fails=True)
    h.advance(3_600)
    assert [at for _, at in starts] == [0, 45, 90]


def test_a_debounced_job_runs_its_last_arguments_by_its_max_delay(app, h, work, starts):
    for label in "abcd":
        work.using(debounce_key="k", delay=5, max_delay=10).enqueue(label)
        h.advance(4)
    h.advance(60)
    assert starts == [("c", 10), ("d", 17)]
    assert [call.arguments for call in h.enqueued(work)] == [{"label": "c"}, {"label": "d"}]


def test_the_clock_stops_for_each_expiry(app, h, work, starts):
    began = h.now
    app.admin.pause("paused")
    parent = work.using(delay=1_000).enqueue("parent")
    expiring = {
        15: work.using(expires_in=15).enqueue("retried", fails=True),
        20: work.using(expires_in=20, queue="paused").enqueue(),
        30: work.using(expires_in=30, after=parent).enqueue(),
    }
    follower = work.using(after=expiring[20], on_parent_failure="run").enqueue("follower")
    h.advance(3_600)
    for seconds, job in expiring.items():
        assert ending(app, h, job, began) == ("cancelled", "expired", seconds)
    assert starts == [("retried", 0), ("retried", 10), ("follower", 20), ("parent", 1_000)]
    assert app.monitor.job(follower).state == "succeeded"


def test_the_records_show_the_options(app, h, work):
    work.using(priority=3, cost={"tokens": 2}, expires_in=9, limit_key="t").enqueue()
    [call] = h.enqueued()
    assert (call.priority, call.cost, call.limit_key) == (3, {"tokens": 2}, "t")
    assert call.expires_at == h.now + timedelta(seconds=9)


def test_a_purged_jobs_record_has_its_last_debounced_arguments():
    app = App("sqlite:///never-opened.db", retention=Retention(succeeded=1))
    work = app.job("work")(lambda label: None)
    with Harness(app) as h:
        for label in "ab":
            work.using(debounce_key="k", delay=5).enqueue(label)
            h.advance(3)
        h.advance(60)
        assert app.monitor.jobs() == []
        assert [call.arguments for call in h.enqueued()] == [{"label": "b"}]


def test_the_records_name_a_decorated_handlers_arguments(app, h):
    def with_session(handler):
        @functools.wraps(handler)
        def wrapper(*args, tenant: str = "", **kwargs):
            return handler(object(), *args, **kwargs)

        return wrapper

    @app.job("decorated")
    @with_session
    def decorated(session, order: int, note: str = ""): ...

    decorated.enqueue(7, tenant="t")
    decorated.enqueue(order=8, note="n")
    found = [call.arguments for call in h.enqueued()]
    assert found == [{"order": 7, "tenant": "t"}, {"order": 8, "note": "n"}]


def test_each_step_of_a_workflow_has_its_own_priority_cost_and_expiry(app, h, work, starts):
    app.budget("tokens", 1, per=45)
    flow = Workflow("flow")
    first = flow.add(work.using(cost={"tokens": 1}).prepare("first"))
    flow.add(work.using(priority=-1).prepare("low"), after=first)
    flow.add(work.using(priority=1).prepare("high"), after=first)
    late = flow.add(work.using(cost={"tokens": 1}, expires_in=40).prepare("late"), after=first)
    last = flow.add(work.prepare("never"), after=late)
    result = app.enqueue_workflow(flow)
    h.advance(100)
    assert [label for label, _ in starts] == ["first", "high", "low"]
    causes = [app.monitor.history(result.job_id(step))[-1].cause for step in (late, last)]
    assert causes == ["expired", "parent_failed"]


def test_a_workflow_is_refused_whole_for_one_steps_cost_or_debounce(app, h, work):
    app.admin.set_budget("tokens", 1)
    flow = Workflow("flow")
    flow.add(work.prepare())
    flow.add(work.using(cost={"tokens": 2}).prepare())
    assert app.enqueue_workflow(flow).status == "cost_over_budget"
    flow.add(work.using(debounce_key="k").prepare())
    with pytest.raises(InvalidArguments, match="debounce_key"):
        app.enqueue_workflow(flow)
    assert h.enqueued() == []


@pytest.mark.parametrize("added", [False, True])
def test_a_schedule_gives_each_job_its_priority_cost_and_expiry(app, h, work, added):
    call = work.using(priority=4, cost={"tokens": 2}, expires_in=30).prepare()
    (app.schedules.add if added else app.schedule)("s", 60, call)
    h.advance(120)
    calls = h.enqueued()
    assert len(calls) == 2
    for each in calls:
        assert (each.priority, each.cost) == (4, {"tokens": 2})
        assert each.expires_at == each.scheduled_for + timedelta(seconds=30)
    info = app.schedules.get("s")
    assert (info.priority, info.cost, info.expires_in.seconds) == (4, {"tokens": 2}, 30)


def test_a_tick_that_is_caught_up_after_its_expiry_does_not_run(app, clock):
    work = app.job("work")(lambda: None)
    with Harness(app, store=app.store, start=clock.now):
        app.schedules.add("s", 60, work.using(expires_in=90).prepare(), catch_up="all")
    with Harness(app, store=app.store, start=clock.now + timedelta(seconds=240)) as h:
        h.run()
        states = [app.monitor.job(call.id).state for call in h.enqueued()]
    assert states == ["cancelled", "cancelled", "succeeded", "succeeded"]


def test_a_tick_whose_budget_has_shrunk_waits_and_is_not_lost(app, h, work, starts):
    app.schedules.add("s", 60, work.using(cost={"tokens": 5}).prepare(), overlap=False)
    app.admin.set_budget("tokens", 4)
    h.advance(180)
    assert [call.id for call in h.enqueued()] == [app.schedules.get("s").last_job_id]
    assert starts == []
    app.admin.set_budget("tokens", 5)
    h.run()
    assert starts == [("", 180)]


def test_a_schedule_that_its_budget_can_never_cover_is_refused(app, h, work):
    call = work.using(cost={"tokens": 5}).prepare()
    app.admin.set_budget("tokens", 4)
    with pytest.raises(ConfigurationError, match="more than a whole budget"):
        app.schedules.add("added", 60, call)
    app.budget("tokens", 4)
    app.schedule("declared", 60, call)
    with pytest.raises(ConfigurationError, match="'declared' could never"):
        h.run()
