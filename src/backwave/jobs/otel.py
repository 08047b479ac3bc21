"""Spans and metrics by OpenTelemetry's conventions for messaging."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import msgspec
from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from backwave.core.signals import Snooze
from backwave.store.admission import Prepared

if TYPE_CHECKING:
    from backwave.jobs.current import CurrentJob

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)

_propagator = TraceContextTextMapPropagator()
_tracer = trace.get_tracer("backwave")
_meter = metrics.get_meter("backwave")
_sent = _meter.create_counter("messaging.client.sent.messages", "{message}", "Enqueues tried.")
_consumed = _meter.create_counter(
    "messaging.client.consumed.messages", "{message}", "Attempts given to a handler."
)
_duration = _meter.create_histogram(
    "messaging.process.duration",
    "s",
    "How long handlers ran.",
    explicit_bucket_boundaries_advisory=_SECONDS,
)


def _attributes(operation: str, queue: str | None) -> dict[str, str]:
    named = {"messaging.destination.name": queue} if queue else {}
    return {
        "messaging.system": "backwave",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        **named,
    }


@contextmanager
def sending(calls: Sequence[Prepared]) -> Iterator[str | None]:
    queues = Counter(call._options.queue for call in calls)
    only = calls[0]._options.queue if len(queues) == 1 else None
    attributes: dict[str, str | int] = {**_attributes("send", only)}
    if len(calls) == 1:
        attributes["backwave.job.name"] = calls[0]._options.name
    else:
        attributes["messaging.batch.message_count"] = len(calls)
    name = f"send {only}" if only else "send"
    failed: dict[str, str] = {}
    with _tracer.start_as_current_span(
        name, kind=trace.SpanKind.PRODUCER, attributes=attributes
    ) as span:
        carrier: dict[str, str] = {}
        _propagator.inject(carrier)
        try:
            yield msgspec.json.encode(carrier).decode() if carrier else None
        except BaseException as error:
            failed["error.type"] = type(error).__qualname__
            span.set_attributes(failed)
            raise
        finally:
            for queue, jobs in queues.items():
                _sent.add(jobs, _attributes("send", queue) | failed)


@contextmanager
def processing(job: CurrentJob) -> Iterator[None]:
    shared = _attributes("process", job.queue)
    extras = job._lease.extras
    links = []
    if extras and extras.trace:
        sender = _propagator.extract(msgspec.json.decode(extras.trace), Context())
        links.append(trace.Link(trace.get_current_span(sender).get_span_context()))
    _consumed.add(1, shared)
    began = time.perf_counter()
    with _tracer.start_as_current_span(
        f"process {job.queue}",
        Context(),  # A job may run days later, so it starts a trace and links to its enqueue.
        trace.SpanKind.CONSUMER,
        {
            **shared,
            "messaging.message.id": str(job.id),
            "backwave.job.name": job.name,
            "backwave.job.attempt": job.attempt,
        },
        links,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Snooze:
            raise
        except BaseException as error:
            shared["error.type"] = type(error).__qualname__
            span.set_attribute("error.type", shared["error.type"])
            span.set_status(trace.StatusCode.ERROR)
            span.record_exception(error)
            raise
        finally:
            _duration.record(time.perf_counter() - began, shared)
