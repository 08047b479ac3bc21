"""A span for each checkpoint and wait that is not replayed."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import trace

from backwave.core.attempts import HeldLease
from backwave.jobs.otel_failures import failure_of, mark_failed
from backwave.store.durable import Kind


@contextmanager
def step_span(
    tracer: trace.Tracer, attempt: trace.Span, lease: HeldLease, kind: Kind, key: str
) -> Iterator[None]:
    """With its first three arguments given, this is a journal's watcher."""
    call = "checkpoint" if kind is Kind.STEP else kind.value
    # A thread that the handler started has no current span.
    parent = current if (current := trace.get_current_span()) is not trace.INVALID_SPAN else attempt
    with tracer.start_as_current_span(
        f"{call} {key}",
        trace.set_span_in_context(parent),
        trace.SpanKind.PRODUCER if kind is Kind.GATHER else trace.SpanKind.INTERNAL,
        {
            "backwave.job.name": lease.name,
            "backwave.checkpoint.kind": kind.value,
            "backwave.checkpoint.key": key,
        },
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except BaseException as error:
            if (failure := failure_of(lease.stop.reason, error)) is not None:
                mark_failed(span, failure)
            raise
