"""With `on_refusal="raise"`, no way to enqueue loses a job in silence."""

import asyncio
import pickle

import pytest

from backwave import App, Bounds, ConfigurationError, EnqueueRefused, EnqueueRejected, Workflow


@pytest.fixture
def app(make_store):
    store = make_store(bounds=Bounds(max_payload_bytes=100, max_parents=2, max_wire_name_length=9))
    app = App(store, on_refusal="raise")
    app.work = app.job("work")(lambda text="": None)
    app.budget("tokens", 10)
    return app


def flow_of(*calls):
    flow = Workflow("flow")
    for call in calls:
        flow.add(call)
    return flow


def test_every_refusal_raises_on_every_path(app, connect):
    app.admin.set_budget("stored", 1)
    refused = [
        ("payload_too_large", app.work, ["x" * 200]),
        ("wire_name_too_long", app.job("much-too-long")(lambda: None), []),
        ("unknown_parent", app.work.using(after=10**9), []),
        ("too_many_parents", app.work.using(after=[1, 2, 3]), []),
        ("cost_over_budget", app.work.using(cost={"tokens": 11}), []),
        ("cost_over_budget", app.work.using(cost={"stored": 2}), []),
    ]

    def on_a_transaction(job, args):
        with connect() as tx:
            job.using(tx=tx).enqueue(*args)

    paths = [
        lambda job, args: job.enqueue(*args),
        lambda job, args: asyncio.run(job.aenqueue(*args)),
        lambda job, args: app.enqueue_many([job.prepare(*args)]),
        lambda job, args: asyncio.run(app.aenqueue_many([job.prepare(*args)])),
        lambda job, args: app.enqueue_workflow(flow_of(app.work.prepare(), job.prepare(*args))),
        lambda job, args: asyncio.run(app.aenqueue_workflow(flow_of(job.prepare(*args)))),
        on_a_transaction,
    ]
    for status, job, args in refused:
        for path in paths:
            with pytest.raises(EnqueueRefused, match=status.upper()) as caught:
                path(job, args)
            assert caught.value.status == caught.value.result.status == status
    assert app.monitor.jobs() == []


def test_a_duplicate_is_no_refusal(app):
    once = app.work.using(unique_key="k")
    assert [each.status for each in app.enqueue_many([once.prepare()] * 2)] == ["ok", "duplicate"]
    flow = flow_of(app.work.prepare())
    statuses = [app.enqueue_workflow(flow, idempotency_key="k").status for _ in range(2)]
    assert statuses == ["ok", "duplicate"]


def test_the_error_of_many_has_every_result(app):
    once = app.work.using(unique_key="k").prepare()
    with pytest.raises(EnqueueRejected, match=r"'work' was not .* 3 calls, 1 were") as caught:
        app.enqueue_many([once, app.work.prepare("x" * 200), once])
    error = pickle.loads(pickle.dumps(caught.value))
    assert [each.status for each in error.results] == ["ok", "payload_too_large", "duplicate"]
    assert [job.id for job in app.monitor.jobs()] == [error.results[0].job_id]


def test_a_handler_whose_enqueue_is_refused_fails(app):
    job = app.job("split")(lambda: app.work.enqueue("x" * 200)).enqueue()
    app.run(burst=True)
    assert "EnqueueRefused" in app.monitor.job(job).error


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_declared_budget_refuses_inside_the_first_transaction_on_a_new_file(app, connect):
    with connect() as tx:
        tx.execute("CREATE TABLE orders (id)")
        tx.execute("INSERT INTO orders VALUES (1)")
        with pytest.raises(EnqueueRefused, match="COST_OVER_BUDGET"):
            app.work.using(tx=tx, cost={"tokens": 11}).enqueue()
        assert app.work.using(tx=tx, cost={"tokens": 10}).enqueue()


@pytest.mark.parametrize("amount", [11, None])
def test_an_override_of_a_declared_budget_decides_the_refusal(app, amount):
    app.run(burst=True)
    app.admin.set_budget("tokens", amount)
    assert app.work.using(cost={"tokens": 11}).enqueue()


def test_a_mistyped_choice_is_refused():
    with pytest.raises(ConfigurationError, match="on_refusal must be one of 'return', 'raise'"):
        App("sqlite:///never-opened.db", on_refusal=True)
