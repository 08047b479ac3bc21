"""`app.job_named`: the producer has no handler, so the worker checks the arguments."""

import asyncio
import functools
from datetime import UTC, datetime
from decimal import Decimal

import pydantic
import pytest

from backwave import App, ConfigurationError, InvalidArguments, Retry, Workflow, current_job
from backwave.testing import Harness
from tests.engine.stories import echo_job, last_detail, standing, stored


class Line(pydantic.BaseModel):
    price: Decimal
    count: int = 1


@pytest.fixture
def producer(make_app):
    return make_app()


def with_session(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function("session", *args, **kwargs)

    return wrapper


def test_arguments_arrive_as_the_workers_types(app, producer, connect):
    seen, at = [], datetime(2031, 1, 1, tzinfo=UTC)

    @app.job("bill")
    def bill(lines: list[Line], at: datetime, note: str = "none") -> Decimal:
        seen.append((lines, at, note))
        return lines[0].price

    named, lines = producer.job_named("bill"), [Line(price=Decimal("0.10"))]
    first = named.enqueue(lines=lines, at=at)
    asyncio.run(named.aenqueue(lines, at=at))
    with connect() as tx:
        named.using(tx=tx).enqueue(lines, at)
    app.run(burst=True)
    assert seen == [(lines, at, "none")] * 3
    assert producer.monitor.job(first).output == "0.10"


def test_every_kind_of_parameter_is_reached(app, producer):
    @app.job("all")
    def every(a: int, /, b: int, *rest: int, c: int = 0, **more: int) -> list[object]:
        return [a, b, rest, c, more]

    @app.job("decorated")
    @with_session
    def decorated(session, order_id: int) -> list[object]:
        return [session, order_id]

    results = [
        producer.job_named("all").enqueue(1, 2, 3, 4, c=5, d=6, more=7),
        producer.job_named("all").enqueue(1, b=2),
        producer.job_named("decorated").enqueue(7),
        producer.job_named("decorated").enqueue(order_id=7),
    ]
    app.run(burst=True)
    assert [app.monitor.job(result).output for result in results] == [
        [1, 2, [3, 4], 5, {"d": 6, "more": 7}],
        [1, 2, [], 0, {}],
        ["session", 7],
        ["session", 7],
    ]


def test_a_misfit_fails_at_the_worker_under_its_retry_policy(app, producer):
    @app.job("receipt", retry=Retry(max_attempts=2, backoff=lambda _: 0))
    def receipt(order_id: int) -> None: ...

    named = producer.job_named("receipt")
    misfits = {
        named.enqueue(order_id="seven").job_id: "$.order_id",
        named.enqueue("seven").job_id: "$.order_id",
        named.enqueue().job_id: "missing required field `order_id`",
        named.enqueue(order_id=7, note="").job_id: "unknown field `note`",
        named.enqueue(7, order_id=7).job_id: "multiple values for argument 'order_id'",
        named.enqueue(7, 8).job_id: "too many positional",
    }
    app.run(burst=True)
    for job_id, message in misfits.items():
        assert standing(app, job_id) == ("dead_lettered", 2, 2)
        assert message in last_detail(app, job_id)


def test_what_has_no_json_form_is_refused_at_the_enqueue(memory_app):
    named = memory_app.job_named("job")
    for value in (object(), float("nan"), pydantic.SecretStr("secret")):
        with pytest.raises(InvalidArguments, match="Argument 'value' of job 'job'"):
            named.enqueue(1, value=value)
    assert named.enqueue("x" * 70_000).status == "payload_too_large"
    assert named.enqueue("x" * 2**25).status == "payload_too_large"
    with pytest.raises(ConfigurationError, match="enqueue it"):
        named()
    with pytest.raises(ConfigurationError, match="wire name"):
        memory_app.job_named("")
    assert stored(memory_app) == 0


def test_a_declaration_gives_the_queue_and_priority_whenever_it_is_made(memory_app):
    named = memory_app.job_named("echo")
    before = memory_app.monitor.job(named.enqueue())
    echo_job(memory_app, queue="mail", priority=3)
    after = memory_app.monitor.job(named.enqueue())
    assert [(job.queue, job.priority) for job in (before, after)] == [("default", 0), ("mail", 3)]


def test_it_serves_as_a_step_a_schedule_and_a_child_under_the_harness():
    app = App("sqlite:///:memory:")
    named, echo = app.job_named("echo"), echo_job(app)
    app.schedule("hourly", "0 * * * *", named.prepare("tick"))

    @app.job("parent")
    def parent() -> None:
        current_job().gather("children", [named.prepare("child")])

    with Harness(app) as harness:
        workflow = Workflow("flow")
        workflow.add(named.prepare(value="step"))
        app.enqueue_workflow(workflow)
        parent.enqueue()
        app.job_named("elsewhere").enqueue(order_id=7)
        harness.run()
        harness.advance(3_600)
        assert sorted(echo.ran) == ["child", "step", "tick"]
        assert [call.arguments for call in harness.enqueued("elsewhere")] == [{"order_id": 7}]
        assert {call.arguments["value"] for call in harness.enqueued(named)} == {*echo.ran}
