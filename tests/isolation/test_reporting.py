"""Traces and Sentry, with their real libraries, which write to files."""

import json

SHOP = """
import json, logging, os, time
import sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
from backwave import App, Retry

class ToFile(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            with open("events", "a") as events:
                print(json.dumps(event, default=str), file=events)

def set_up():
    logged = LoggingIntegration(event_level=logging.ERROR)
    sentry_sdk.init(transport=ToFile(), default_integrations=False, integrations=[logged])
    spans = ConsoleSpanExporter(out=open("spans", "a"), formatter=lambda s: s.to_json(None) + "\\n")
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(BatchSpanProcessor(spans, schedule_delay_millis=600_000))

app = App("sqlite:///jobs.db", children=1)

@app.job("work", isolate=True, retry=Retry(max_attempts=1), timeout=2)
def work(how: str) -> None:
    with trace.get_tracer("shop").start_as_current_span(how):
        if how == "raise":
            raise ValueError("as asked")
    if how == "crash":
        os._exit(9)
    if how == "hang":
        time.sleep(600)
"""


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_each_attempt_has_one_span_and_each_failure_one_event(processes, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP + "set_up()")
    script = """
import logging
from shop import app, work
logging.basicConfig()
for how in ("crash", "raise", "hang", "return"):
    work.enqueue(how)
app.run(burst=True)
"""
    process = processes.python("-c", script)
    assert process.wait(120) == 0

    errors = [event["exception"]["values"][-1] for event in lines(tmp_path / "events")]
    assert sorted(each["type"] for each in errors) == [
        "HandlerCrashed",
        "TimeoutError",
        "ValueError",
    ]
    [raised] = [each for each in errors if each["type"] == "ValueError"]
    assert raised["stacktrace"]["frames"][-1]["function"] == "work"

    spans = lines(tmp_path / "spans")
    sent = [span["context"]["span_id"] for span in spans if span["name"] == "send default"]
    runs = [span for span in spans if span["name"] == "process default"]
    runs.sort(key=lambda span: span["attributes"]["messaging.message.id"])
    assert [span["links"][0]["context"]["span_id"] for span in runs] == sent
    kinds = [span["attributes"].get("error.type", "").rpartition(".")[2] for span in runs]
    assert kinds == ["HandlerCrashed", "ValueError", "TimeoutError", ""]
    parents = {span["name"]: span["parent_id"] for span in spans}
    assert parents["raise"] == runs[1]["context"]["span_id"]
    assert parents["return"] == runs[3]["context"]["span_id"]


def test_a_worker_warns_of_reporters_that_its_children_lack(processes, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    process = processes.python("-c", "import shop; shop.set_up(); shop.app.run(burst=True)")
    assert process.wait(120) == 0
    for reporter in ("OpenTelemetry", "Sentry"):
        assert f"{reporter} is set up in the worker but not in its children" in process.output
