"""Limits in code: a fresh store has them, an operator's change stays, and deploys do not flap."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from backwave import App, ConfigurationError, current_job
from backwave.app import app_context_of, declarations_of
from backwave.jobs.costs import warn_if_misspelt
from backwave.limits import applying
from backwave.limits.stored import as_declared, overridden
from backwave.store.reader_rows import BudgetSettings, QueueSettings
from backwave.testing import Harness
from support.apps import working
from support.waiting import wait_until

MINUTE = 60_000_000


@pytest.fixture
def version(app):
    """Builds a version of an app on the one store, with these limits on the queue "q"."""

    def build(job="work", tokens=None, **limits):
        built = App(app.store)
        built.job(job, queue="q")(lambda: None)
        if limits:
            built.queue("q", **limits)
        if tokens:
            built.budget("tokens", tokens, per=60)
        return built

    return build


def start(app):
    app.run(burst=True)


def backend(app):
    return app_context_of(app).engine.backend


def queue(app):
    return backend(app).reader.rules()["q"]


def budget(app):
    return backend(app).reader.budgets()["tokens"]


def test_a_fresh_store_has_them_before_the_first_claim(app):
    job = app.job("work", queue="q")(lambda: [queue(app).rate, budget(app).amount])
    app.queue("q", limit=4, key_limit=2, rate=3, per=60, key_rate=5, key_per=120, fair=True)
    app.budget("tokens", 90, per=60)
    result = job.enqueue()
    start(app)
    assert app.monitor.job(result).output == [3, 90]
    assert overridden(queue(app)) == overridden(budget(app)) == ()
    assert as_declared(queue(app)) == QueueSettings(
        "q", False, 4, 2, 3, MINUTE, 5, 2 * MINUTE, True
    )
    assert as_declared(budget(app)) == BudgetSettings("tokens", 90, MINUTE)


def test_an_override_stays_until_its_own_setting_is_declared_anew(app, version):
    start(version(limit=4, rate=10, fair=True, tokens=90))
    app.admin.set_limit("q", None)
    app.admin.set_rate("q", 10, per=60)
    app.admin.set_key_limit("q", 1)
    app.admin.set_budget("tokens", 5)
    app.admin.pause("q")
    start(version(limit=4, rate=10, fair=True, tokens=90))
    assert (overridden(queue(app)), overridden(budget(app))) == (("limit", "rate"), ("amount",))

    start(version(limit=4, rate=20, fair=True, tokens=91))
    row = queue(app)
    assert (row.job_limit, row.rate, row.rate_per, row.key_limit) == (None, 20, 1_000_000, 1)
    assert (row.paused, overridden(row), budget(app).amount) == (True, ("limit",), 91)


def test_removing_a_declaration_lifts_what_it_set_and_keeps_an_override(app, version):
    start(version(limit=4, key_limit=2, fair=True, tokens=90))
    app.admin.set_key_limit("q", 7)
    start(version(limit=4, key_limit=2, tokens=90))
    assert (queue(app).fair, queue(app).job_limit) == (False, 4)
    start(version())
    assert (queue(app), budget(app)) == (QueueSettings("q", key_limit=7), BudgetSettings("tokens"))


def test_another_app_on_the_store_lifts_nothing(app, version):
    start(version(limit=4, tokens=90))
    start(version(job="another app's"))
    assert (queue(app).job_limit, budget(app).amount) == (4, 90)


def test_an_app_whose_jobs_were_renamed_can_still_remove_its_declaration(app, version):
    for each in version(limit=4), version(job="renamed", limit=4), version(job="renamed"):
        start(each)
    assert queue(app).job_limit is None


@pytest.mark.parametrize(("before", "limit"), [({"limit": 4}, 4), ({}, None)])
def test_an_old_worker_undoes_nothing_until_the_new_ones_have_gone(
    app, version, monkeypatch, before, limit
):
    monkeypatch.setattr(applying, "PRESENCE_INTERVAL", 20_000)
    start(version(**before))
    new = working(version(limit=9))
    with new:
        wait_until(app.monitor.workers)
        assert queue(app).job_limit == 9
        start(version(**before))
        assert queue(app).job_limit == 9
        old = working(version(**before))
        old.__enter__()
    try:
        wait_until(lambda: queue(app).job_limit == limit)
    finally:
        old.__exit__(None, None, None)


def test_a_slow_starter_does_not_undo_an_override_made_meanwhile(app, version, monkeypatch):
    slow = declarations_of(version(limit=4, tokens=90)).plan().limits
    write = backend(app).change_queue

    def overtaken(*arguments):
        monkeypatch.undo()
        start(version(limit=4, tokens=90))
        app.admin.set_limit("q", 1)
        app.admin.set_budget("tokens", 2)
        write(*arguments)

    monkeypatch.setattr(backend(app), "change_queue", overtaken)
    slow.apply()
    assert (queue(app).job_limit, budget(app).amount) == (1, 2)


def test_many_workers_start_at_once(app, version):
    plans = [declarations_of(version(limit=4, fair=True, tokens=90)).plan() for _ in range(6)]
    with ThreadPoolExecutor(len(plans)) as pool:
        list(pool.map(lambda plan: plan.limits.apply(), plans))
    assert (queue(app).job_limit, queue(app).fair, budget(app).amount) == (4, True, 90)


def test_the_harness_has_them_from_the_start_and_keeps_a_tests_override():
    app = App("postgresql:///never-opened")
    job = app.job("work")(lambda: None)
    app.queue("q", key_rate=1, per=60)
    app.budget("tokens", 90)
    with Harness(app) as h:
        assert job.using(cost={"tokens": 91}).enqueue().status == "cost_over_budget"
        app.admin.set_key_rate("q", 2, per=60)
        app.enqueue_many([job.using(queue="q", limit_key="k").prepare()] * 3)
        h.run()
        assert len(app.monitor.jobs(state="succeeded")) == 2


@pytest.mark.parametrize(
    ("declare", "says"),
    [
        (lambda app: app.queue("q", limit=0), "limit must be at least 1"),
        (lambda app: app.queue("q", rate=1, per=0), "per"),
        (lambda app: app.queue("q", per=60), "give it a `rate`"),
        (lambda app: app.queue("q", rate=1, key_per=60), "give it a `key_rate`"),
        (lambda app: app.queue("q", fair="yes"), "fair must be a bool"),
        (lambda app: app.queue("q", limt=1), "did you mean 'limit'"),
        (lambda app: app.queue(""), "must not be empty"),
        (lambda app: [app.queue("q"), app.queue("q", limit=1)], "declared twice"),
        (lambda app: app.budget("b", None), "needs an amount"),
        (lambda app: app.budget("b", 1.5), "whole number"),
    ],
)
def test_a_bad_declaration_raises_where_it_is_made(declare, says):
    with pytest.raises(ConfigurationError, match=says):
        declare(App("sqlite:///never-opened.db"))


def test_a_cost_that_misspells_a_declared_budget_is_warned_of_once(caplog):
    warn_if_misspelt.cache_clear()
    app = App("sqlite:///:memory:")
    app.budget("tokens", 100, per=60)
    child = app.job("child")(lambda: None)

    @app.job("parent")
    def parent() -> None:
        current_job().gather("all", [child.using(cost={"toknes": 1}).prepare()])

    with Harness(app) as harness:
        for name in ("token", "token", "tokens", "tokens2", "tokens:acme", "bytes"):
            assert child.using(cost={name: 1}).enqueue()
        parent.enqueue()
        harness.run()
    assert [record.args for record in caplog.records] == [("token", "tokens"), ("toknes", "tokens")]
