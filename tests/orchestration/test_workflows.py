import asyncio
import threading
from collections import Counter
from decimal import Decimal

import pytest

from backwave import (
    App,
    Bounds,
    EnqueueStatus,
    OperationRefused,
    PermanentFailure,
    Retention,
    Workflow,
    current_job,
)
from backwave.testing import Harness
from support.apps import working
from support.waiting import wait_until


@pytest.fixture
def ran():
    return []


@pytest.fixture
def broken():
    return set()


@pytest.fixture
def step(app, ran, broken):
    @app.job("step")
    def step(name: str) -> str:
        if name in broken:
            raise PermanentFailure(name)
        ran.append((name, sorted(current_job().parent_outputs.values())))
        return name

    return step


def diamond(step):
    flow = Workflow("diamond")
    top = flow.add(step.prepare("top"))
    sides = [flow.add(step.prepare(side), after=top) for side in ("left", "right")]
    return flow, [top, *sides, flow.add(step.prepare("bottom"), after=sides)]


def states(app, result):
    return [each.state for each in app.monitor.steps(result)]


def test_steps_fan_out_and_in_with_their_parents_outputs(app, h, step, ran):
    flow, steps = diamond(step)
    result = app.enqueue_workflow(flow)
    assert states(app, result) == ["pending", *["awaiting_parents"] * 3]
    assert app.monitor.workflow(result).state == "pending"
    h.run()
    assert ran == [
        ("top", []),
        ("left", ["top"]),
        ("right", ["top"]),
        ("bottom", ["left", "right"]),
    ]
    bottom = result.job_id(steps[-1])
    assert app.monitor.job(bottom).parents == tuple(map(result.job_id, steps[1:3]))
    history = [transition.state for transition in app.monitor.history(bottom)]
    assert history == ["awaiting_parents", "pending", "leased", "succeeded"]
    assert [(w.name, w.state) for w in app.monitor.workflows()] == [("diamond", "succeeded")]


def test_outputs_arrive_by_parent_id_as_their_types(app, h, ran):
    @app.job("price")
    def price() -> Decimal:
        return Decimal("1.10")

    parent = price.enqueue()
    app.job("total")(lambda: ran.append(current_job().parent_outputs)).using(after=parent).enqueue()
    h.run()
    assert ran == [{parent.job_id: Decimal("1.10")}]


def test_a_workflow_commits_or_rolls_back_with_its_caller(app, h, step, tx, ran):
    h.run()
    assert app.enqueue_workflow(diamond(step)[0], tx=tx, idempotency_key="k")
    tx.rollback()
    assert app.enqueue_workflow(diamond(step)[0], tx=tx, idempotency_key="k")
    assert app.monitor.jobs() == []
    tx.commit()
    h.run()
    assert len(ran) == len(app.monitor.jobs()) == 4


def test_one_bad_step_stores_none_and_takes_no_key(make_store):
    app = App(make_store(bounds=Bounds(max_payload_bytes=50, max_parents=1)))
    job = app.job("step")(lambda text="": None)
    holder = job.using(unique_key="held").enqueue()
    for status, call in {
        EnqueueStatus.PAYLOAD_TOO_LARGE: job.prepare("x" * 50),
        EnqueueStatus.UNKNOWN_PARENT: job.using(after=10**9).prepare(),
        EnqueueStatus.TOO_MANY_PARENTS: job.using(after=[1, 2]).prepare(),
        EnqueueStatus.DUPLICATE: job.using(unique_key="held").prepare(),
    }.items():
        flow = Workflow("w")
        first = flow.add(job.using(unique_key="first").prepare())
        flow.add(call)
        result = app.enqueue_workflow(flow, idempotency_key="k")
        assert (result.status, result.job_id(first), bool(result)) == (status, None, False)
    assert [each.id for each in app.monitor.jobs()] == [holder.job_id]
    flow = Workflow("w")
    flow.add(job.using(unique_key="first").prepare())
    assert app.enqueue_workflow(flow, idempotency_key="k")


def test_an_idempotency_key_gives_the_first_workflows_jobs(app, h, step, ran):
    (flow, steps), (again, same_steps) = diamond(step), diamond(step)
    first = app.enqueue_workflow(flow, idempotency_key="k")
    h.advance(3_600)
    second = asyncio.run(app.aenqueue_workflow(again, idempotency_key="k"))
    assert second.status is EnqueueStatus.DUPLICATE
    assert list(map(second.job_id, same_steps)) == list(map(first.job_id, steps))
    h.advance(86_400)
    assert len(ran) == 4
    assert app.enqueue_workflow(again, idempotency_key="k")


def test_a_failure_cancels_descendants_but_those_that_run_regardless(app, h, step, ran, broken):
    broken.add("left")
    flow, (_, left, right, bottom) = diamond(step)
    flow.add(step.prepare("below"), after=bottom)
    flow.add(step.prepare("tidy"), after=[right, bottom], on_parent_failure="run")
    result = app.enqueue_workflow(flow)
    h.run()
    assert ran == [("top", []), ("right", ["top"]), ("tidy", ["right"])]
    assert states(app, result)[3:] == ["cancelled", "cancelled", "succeeded"]
    reason = app.monitor.history(result.job_id(bottom))[-1]
    assert reason.cause == "parent_failed"
    assert f"job {result.job_id(left)}, ended dead_lettered" in reason.detail
    assert app.monitor.workflow(result).state == "dead_lettered"


def test_a_child_of_a_job_that_has_failed_already_is_cancelled(app, h, step, broken):
    broken.add("parent")
    parent = step.enqueue("parent")
    h.run()
    child = step.using(after=parent).enqueue("child")
    h.run()
    assert app.monitor.job(child).state == "cancelled"


def test_retrying_a_parent_puts_back_only_what_its_failure_cancelled(app, h, step, ran, broken):
    broken.add("top")
    flow, (top, left, *_) = diamond(step)
    unwanted = flow.add(step.prepare("unwanted"), after=top)
    result = app.enqueue_workflow(flow)
    app.admin.cancel(result.job_id(unwanted))
    h.run()
    with pytest.raises(OperationRefused, match="retry the parent"):
        app.admin.retry(result.job_id(left))
    broken.clear()
    app.admin.retry(result.job_id(top))
    h.run()
    assert states(app, result) == [*["succeeded"] * 4, "cancelled"]
    assert len(ran) == 4


def test_a_child_of_two_failures_comes_back_with_the_second_retry(app, h, step, ran, broken):
    broken.update(["left", "right"])
    flow, (_, left, right, _) = diamond(step)
    result = app.enqueue_workflow(flow)
    h.run()
    broken.clear()
    for side, bottom in ((left, "cancelled"), (right, "succeeded")):
        app.admin.retry(result.job_id(side))
        h.run()
        assert states(app, result)[-1] == bottom
    assert ran[-1] == ("bottom", ["left", "right"])


def test_a_workflow_is_cancelled_and_retried_as_a_whole(app, h, step, ran):
    flow = Workflow("w")
    first = flow.add(step.prepare("first"))
    second = flow.add(step.using(delay=600).prepare("second"), after=first)
    flow.add(step.prepare("regardless"), after=second, on_parent_failure="run")
    result = app.enqueue_workflow(flow)
    h.run()
    assert app.admin.cancel_workflow(result).changed == 2
    h.advance(3_600)
    assert states(app, result) == ["succeeded", "cancelled", "cancelled"]
    assert app.admin.retry_workflow(result).changed == 2
    h.run()
    assert [name for name, _ in ran] == ["first", "second", "regardless"]


def test_a_handler_enqueues_a_further_workflow(app, h, step, ran):
    @app.job("plan")
    def plan() -> str:
        flow = Workflow("planned")
        parts = [flow.add(step.prepare(name), after=current_job().id) for name in "ab"]
        flow.add(step.prepare("merge"), after=parts)
        app.enqueue_workflow(flow, idempotency_key=str(current_job().id))
        if current_job().attempt == 1:
            raise ConnectionError
        return "plan"

    plan.enqueue()
    h.advance(60)
    assert ran == [("a", ["plan"]), ("b", ["plan"]), ("merge", ["a", "b"])]


def test_a_quick_parent_is_kept_until_its_child_has_run(make_store, ran):
    app = App(make_store(), retention=Retention(succeeded=1))
    job = app.job("step")(lambda name: ran.append(current_job().parent_outputs) or name)
    with Harness(app, store=app.store) as h:
        quick, slow = job.enqueue("quick"), job.using(delay=600).enqueue("slow")
        bystander = job.enqueue("bystander")
        job.using(after=[quick, slow]).enqueue("child")
        h.advance(300)
        assert app.monitor.job(bystander) is None
        h.advance(600)
        assert ran[-1] == {quick.job_id: "quick", slow.job_id: "slow"}
        assert app.monitor.jobs() == []
        assert job.using(after=quick).enqueue("late").status is EnqueueStatus.UNKNOWN_PARENT


def test_a_child_in_an_open_transaction_runs_once_after_its_parent_finished(
    make_app, tx, database_url, ran
):
    app, release = make_app(), threading.Event()
    parent = app.job("parent")(lambda: release.wait(60)).enqueue()
    child_job = app.job("child")(lambda: ran.append(current_job().parent_outputs))
    with working(app):
        wait_until(lambda: app.monitor.job(parent).state == "leased")
        child = child_job.using(after=parent, tx=tx).enqueue()
        release.set()
        if database_url.startswith("postgres"):  # On SQLite the outcome waits for the writer.
            assert app.wait(parent, timeout=60).state == "succeeded"
        tx.commit()
        assert app.wait(child, timeout=60).attempt == 1
    assert ran == [{parent.job_id: True}]


def test_fifty_parents_finish_together_on_four_workers_a_hundred_times(make_app, all_working):
    apps, children = [make_app(concurrency=13) for _ in range(4)], Counter()

    async def parent():
        return current_job().id

    async def child():
        children[current_job().id, len(current_job().parent_outputs)] += 1

    for app in apps:
        parent_job, child_job = app.job("parent")(parent), app.job("child")(child)
    flow = Workflow("fan-in")
    last = flow.add(child_job.prepare(), after=[flow.add(parent_job.prepare()) for _ in range(50)])
    with all_working(apps):
        ids = [app.enqueue_workflow(flow).job_id(last) for _ in range(100)]
        wait_until(lambda: app.monitor.counts()["succeeded"] == 5_100, timeout=150)
    assert children == {(job_id, 50): 1 for job_id in ids}
