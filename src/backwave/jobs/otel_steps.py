"""A span for each checkpoint and wait that is not replayed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from opentelemetry import trace

from backwave.core.attempts import HeldLease
from backwave.jobs.durable.journal import trace_context, watchers
from backwave.jobs.otel_failures import failure_of, mark_failed
from backwave.store.durable import Kind


@contextmanager
def tracing_steps(
    tracer: trace.Tracer, lease: HeldLease, stored_context: Callable[[], str | None]
) -> Iterator[None]:
    """`stored_context` gives the current span in the form that is stored with a job."""
    watching = watchers.set((*watchers.get(), partial(_span, tracer, lease)))
    linking = trace_context.set(stored_context)
    try:
        yield
    finally:
        trace_context.reset(linking)
        watchers.reset(watching)


@contextmanager
def _span(tracer: trace.Tracer, lease: HeldLease, kind: Kind, key: str) -> Iterator[None]:
    call = "checkpoint" if kind is Kind.STEP else kind.value
    with tracer.start_as_current_span(
        f"{call} {key}",
        kind=trace.SpanKind.PRODUCER if kind is Kind.GATHER else trace.SpanKind.INTERNAL,
        attributes={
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
