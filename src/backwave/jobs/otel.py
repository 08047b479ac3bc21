"""Spans and metrics by OpenTelemetry's conventions for messaging."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import msgspec
from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from backwave.core.records import Lease
from backwave.jobs.call import Call, options_of
from backwave.jobs.current import CurrentJob, attempt_of
from backwave.jobs.durable.api import journal_of
from backwave.jobs.otel_failures import failure_of, mark_failed
from backwave.jobs.otel_steps import step_span

# The conventions' buckets, which end at 10 s, and more for jobs that take longer.
_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 60, 600)

_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("backwave")
_meter = metrics.get_meter("backwave")


def _timer(name: str, description: str) -> metrics.Histogram:
    try:
        return _meter.create_histogram(
            name, "s", description, explicit_bucket_boundaries_advisory=_SECONDS
        )
    except TypeError:  # The SDK is the application's, and before 1.30 it takes no advice.
        return _meter.create_histogram(name, "s", description)


_sent = _meter.create_counter("messaging.client.sent.messages", "{message}", "Enqueues tried.")
_consumed = _meter.create_counter(
    "messaging.client.consumed.messages", "{message}", "Attempts given to a handler."
)
_send_duration = _timer("messaging.client.operation.duration", "How long enqueues took.")
_process_duration = _timer("messaging.process.duration", "How long handlers ran.")


@contextmanager
def sending(calls: Sequence[Call]) -> Iterator[str | None]:
    queues = Counter(options_of(call).queue for call in calls)
    only = options_of(calls[0]).queue if len(queues) == 1 else None
    shared = _attributes("send", only)
    attributes: dict[str, str | int] = {**shared}
    if len(calls) == 1:
        attributes["backwave.job.name"] = calls[0].name
    else:
        attributes["messaging.batch.message_count"] = len(calls)
    began, failed = time.perf_counter(), {}
    with _tracer.start_as_current_span(
        f"send {only}" if only else "send",
        kind=trace.SpanKind.PRODUCER,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield _stored_context()
        except BaseException as error:
            failed = mark_failed(span, error)
            raise
        finally:
            _send_duration.record(time.perf_counter() - began, shared | failed)
            for queue, jobs in queues.items():
                _sent.add(jobs, _attributes("send", queue) | failed)


@contextmanager
def processing(job: CurrentJob, elapsed: float = 0) -> Iterator[None]:
    """`elapsed` is for how many seconds the handler has run already."""
    shared = _attributes("process", job.queue) | {"backwave.job.name": job.name}
    _consumed.add(1, shared)
    lease = attempt_of(job).lease
    began = time.perf_counter() - elapsed
    with _tracer.start_as_current_span(
        f"process {job.queue}",
        Context(),  # A job may run days later, so it starts a trace and links to its enqueue.
        trace.SpanKind.CONSUMER,
        {**shared, "messaging.message.id": str(job.id), "backwave.job.attempt": job.attempt},
        _links(lease),
        time.time_ns() - int(elapsed * 1e9),
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        journal = journal_of(job)
        journal.watchers.append(partial(step_span, _tracer, span, lease))
        journal.trace_context = _stored_context
        raised = None
        try:
            yield
        except BaseException as error:
            raised = error
            raise
        finally:
            failure = failure_of(lease.stop.reason, raised)
            failed = {} if failure is None else mark_failed(span, failure)
            _process_duration.record(time.perf_counter() - began, shared | failed)


def flush() -> None:
    for provider in (trace.get_tracer_provider(), metrics.get_meter_provider()):
        if force_flush := getattr(provider, "force_flush", None):
            force_flush()


def is_set_up() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


def _attributes(operation: str, queue: str | None) -> dict[str, str]:
    named = {"messaging.destination.name": queue} if queue else {}
    return {
        "messaging.system": "backwave",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        **named,
    }


def _stored_context() -> str | None:
    carrier: dict[str, str] = {}
    _propagator.inject(carrier)
    return msgspec.json.encode(carrier).decode() if carrier else None


def _links(lease: Lease) -> list[trace.Link]:
    if not (lease.extras and (stored := lease.extras.trace)):
        return []
    sender = _propagator.extract(msgspec.json.decode(stored), Context())
    return [trace.Link(trace.get_current_span(sender).get_span_context())]
