"""Spans and metrics, as the real SDK receives them."""

import asyncio
import importlib
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from backwave import App, PermanentFailure, Retry, Snooze, UnsupportedTransaction, current_job
from backwave.jobs import otel
from support.apps import working
from support.waiting import wait_until

SET_UP_LATE = """
import sys
from contextlib import asynccontextmanager
from backwave import App

@asynccontextmanager
async def lifespan():
    if sys.argv[1] == "traced":
        from opentelemetry import trace
        from opentelemetry.sdk.trace import TracerProvider, export
        trace.set_tracer_provider(provider := TracerProvider())
        exporter = export.ConsoleSpanExporter(formatter=lambda span: span.name + "\\n")
        provider.add_span_processor(export.SimpleSpanProcessor(exporter))
    yield

app = App("sqlite:///jobs.db", lifespan=lifespan)
result = app.job("job")(lambda: None).enqueue()
app.run(burst=True)
print(app.monitor.job(result).state, "opentelemetry" in sys.modules)
"""


class Sdk:
    def __init__(self):
        self._spans, self._metrics = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracers, self.meters = TracerProvider(), MeterProvider([self._metrics])
        self.tracers.add_span_processor(SimpleSpanProcessor(self._spans))
        self.span = self.tracers.get_tracer("test").start_as_current_span

    def spans(self, name):
        return [span for span in self._spans.get_finished_spans() if span.name == name]

    def points(self, name, *keys):
        [resource] = self._metrics.get_metrics_data().resource_metrics
        [scope] = [scope for scope in resource.scope_metrics if scope.scope.name == "backwave"]
        [metric] = [metric for metric in scope.metrics if metric.name == name]
        return {tuple(map(x.attributes.get, keys)): x for x in metric.data.data_points}


@pytest.fixture
def sdk(tracing):
    """A process can set its providers only once, so these are lent rather than set."""
    sdk = Sdk()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trace, "get_tracer_provider", lambda: sdk.tracers)
        patch.setattr(metrics, "get_meter", sdk.meters.get_meter)
        importlib.reload(otel)
    yield sdk
    importlib.reload(otel)


@pytest.fixture
def local():
    app = App("sqlite:///:memory:")
    yield app
    app.close()


def drain(app):
    asyncio.run(app.arun(burst=True))


def test_a_run_starts_a_trace_that_links_to_its_enqueue(app, sdk):
    @app.job("plain", queue="threads")
    def plain() -> None:
        with sdk.span("inside threads"):
            pass

    @app.job("async", queue="loop")
    async def awaited() -> None:
        with sdk.span("inside loop"):
            await asyncio.sleep(0)

    with sdk.span("request") as request:
        results = {"threads": plain.enqueue(), "loop": asyncio.run(awaited.aenqueue())}
        drain(app)

    for queue, result in results.items():
        [send], [process], [inside] = (
            sdk.spans(f"{x} {queue}") for x in ("send", "process", "inside")
        )
        assert (send.kind, process.kind) == (SpanKind.PRODUCER, SpanKind.CONSUMER)
        assert send.parent.span_id == request.context.span_id
        assert process.parent is None
        [link] = process.links
        assert link.context[:2] == send.context[:2]
        assert inside.parent.span_id == process.context.span_id
        assert process.status.status_code is StatusCode.UNSET
        assert dict(process.attributes) == {
            "messaging.system": "backwave",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": queue,
            "messaging.message.id": str(result.job_id),
            "backwave.job.name": app.monitor.job(result).name,
            "backwave.job.attempt": 1,
        }


def test_a_batch_is_one_span_and_is_counted_by_queue(local, sdk):
    job = local.job("job")(lambda: None)
    local.enqueue_many([job.using(queue=queue).prepare() for queue in ("a", "a", "b")])
    [send] = sdk.spans("send")
    assert send.attributes["messaging.batch.message_count"] == 3
    sent = sdk.points("messaging.client.sent.messages", "messaging.destination.name")
    assert {queue: point.value for (queue,), point in sent.items()} == {"a": 2, "b": 1}
    assert sdk.points("messaging.client.operation.duration")[()].count == 1


def test_a_failed_enqueue_is_an_error(local, sdk):
    with pytest.raises(UnsupportedTransaction):
        local.job("job")(lambda: None).using(tx=object()).enqueue()
    kind = "backwave.core.errors.UnsupportedTransaction"
    [send] = sdk.spans("send default")
    assert (send.status.status_code, send.attributes["error.type"]) == (StatusCode.ERROR, kind)
    assert sdk.points("messaging.client.sent.messages", "error.type")[kind,].value == 1


def test_each_attempt_is_a_span_and_a_snooze_is_no_error(local, sdk):
    @local.job("job", retry=Retry(backoff=0))
    async def job() -> None:
        if error := {1: ValueError("not \ud800 yet"), 2: Snooze(0)}.get(current_job().attempt):
            raise error

    result = job.enqueue()
    with working(local):
        local.wait(result, 60)
    failed, snoozed, done = spans = sdk.spans("process default")
    assert [span.attributes["backwave.job.attempt"] for span in spans] == [1, 2, 3]
    assert all(span.links for span in spans)
    assert not failed.status.is_ok and snoozed.status.is_ok and done.status.is_ok
    [event] = failed.events
    assert event.attributes["exception.message"] == "not \\ud800 yet"
    assert "raise error" in event.attributes["exception.stacktrace"]
    consumed = sdk.points("messaging.client.consumed.messages", "error.type")
    assert {kind: point.value for (kind,), point in consumed.items()} == {None: 3}
    timed = sdk.points("messaging.process.duration", "error.type")
    assert {kind: point.count for (kind,), point in timed.items()} == {"ValueError": 1, None: 2}
    assert timed[None,].explicit_bounds[0] == 0.005


def test_a_timeout_is_an_error_however_the_handler_ends_and_a_cancel_is_none(local, sdk):
    started = []

    @local.job("plain", queue="plain", timeout=1, retry=Retry(max_attempts=1))
    def plain() -> None:
        wait_until(lambda: current_job().cancelled)

    @local.job("async", queue="async", timeout=1, retry=Retry(max_attempts=1))
    async def awaited() -> None:
        await asyncio.Event().wait()

    @local.job("cancelled", queue="cancelled")
    async def cancelled() -> None:
        started.append(True)
        await asyncio.Event().wait()

    results = [plain.enqueue(), awaited.enqueue(), cancelled.enqueue()]
    with working(local):
        wait_until(lambda: started)
        local.admin.cancel(results[-1])
        for result in results:
            local.wait(result, 60)
    spans = [sdk.spans(f"process {queue}")[0] for queue in ("plain", "async", "cancelled")]
    assert [x.attributes.get("error.type") for x in spans] == ["TimeoutError", "TimeoutError", None]


def test_an_exception_that_cannot_be_printed_keeps_its_outcome(local, sdk):
    class Unprintable(PermanentFailure):
        def __str__(self):
            raise RuntimeError

    @local.job("job")
    def job() -> None:
        raise Unprintable

    result = job.enqueue()
    drain(local)
    assert local.monitor.job(result).state == "dead_lettered"
    assert sdk.spans("process default")[0].attributes["error.type"].endswith(".Unprintable")


def test_a_job_enqueued_without_the_sdk_runs_with_no_link(local, sdk, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "opentelemetry.sdk")
        local.job("job")(lambda: None).enqueue()
    drain(local)
    assert not sdk.spans("send default")
    assert not sdk.spans("process default")[0].links


@pytest.mark.parametrize(
    ("how", "printed"),
    [("untraced", ["succeeded False"]), ("traced", ["process default", "succeeded True"])],
)
def test_nothing_is_imported_without_the_sdk_and_a_lifespan_may_set_it_up(processes, how, printed):
    process = processes.python("-c", SET_UP_LATE, how)
    assert process.wait(60) == 0
    assert process.output.splitlines() == printed


@pytest.mark.parametrize("is_async", [False, True])
def test_each_step_has_one_span_and_children_link_to_their_gather(local, sdk, is_async):
    child = local.job("child", queue="children")(lambda: None)

    def draft() -> None:
        with sdk.span("inside"):
            pass

    def plain() -> None:
        job = current_job()
        with ThreadPoolExecutor() as threads:
            threads.submit(job.checkpoint, "draft", draft).result()
        job.gather("both", [child.prepare(), child.prepare()])
        job.receive("review")

    async def on_the_loop() -> None:
        job = current_job()
        await job.acheckpoint("draft", draft)
        await job.agather("both", [child.prepare(), child.prepare()])
        await job.areceive("review")

    job = local.job("publish")(on_the_loop if is_async else plain).enqueue()
    drain(local)
    local.signal(job, "review", True)
    drain(local)

    assert local.monitor.job(job).state == "succeeded"
    runs, gathers = sdk.spans("process default"), sdk.spans("gather both")
    [step], [inside], [wait] = map(sdk.spans, ["checkpoint draft", "inside", "receive review"])
    assert (step.parent, inside.parent, wait.parent) == (
        runs[0].context,
        step.context,
        runs[1].context,
    )
    assert step.attributes == {
        "backwave.job.name": "publish",
        "backwave.checkpoint.kind": "step",
        "backwave.checkpoint.key": "draft",
    }
    links = [link.context.span_id for run in sdk.spans("process children") for link in run.links]
    assert links == [gathers[0].context.span_id] * 2
    assert len(runs) == 3
    for span in (*runs, *gathers, step, wait):
        assert (span.status.status_code, span.events) == (StatusCode.UNSET, ())


def test_a_step_that_raises_fails_its_span_and_one_that_is_suspended_does_not(local, sdk):
    @local.job("job")
    async def handler() -> None:
        job = current_job()
        with pytest.raises(ZeroDivisionError):
            await job.acheckpoint("divide", divmod, 1, 0)
        beside = asyncio.create_task(job.acheckpoint("cut short", asyncio.Event().wait))
        await asyncio.sleep(0)
        try:
            job.sleep("at once", 3_600)  # On a loop, this cannot wait for the step beside it.
        finally:
            beside.cancel()
            await asyncio.wait([beside])

    handler.enqueue()
    drain(local)
    [failed], [stopped] = sdk.spans("checkpoint divide"), sdk.spans("checkpoint cut short")
    assert failed.status.status_code is StatusCode.ERROR
    assert failed.attributes["error.type"] == "ZeroDivisionError"
    assert stopped.status.status_code is StatusCode.UNSET
