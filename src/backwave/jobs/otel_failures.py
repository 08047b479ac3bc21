"""Which endings of a span are failures, and how a span shows one."""

from opentelemetry import trace

from backwave.core import failures
from backwave.core.handler_exceptions import Snooze
from backwave.core.stop_signal import StopReason

_MAX_DETAIL_BYTES = 16_384


def failure_of(
    stop_reason: StopReason | None, raised: BaseException | None
) -> BaseException | None:
    """Follow the worker: a timeout is a failure however the handler ends, and a shutdown is not."""
    if stop_reason is StopReason.TIMEOUT:
        return TimeoutError("the handler timed out.")
    return None if stop_reason is not None or issubclass(type(raised), Snooze) else raised


def mark_failed(span: trace.Span, error: BaseException) -> dict[str, str]:
    """`record_exception` would run the error's own `__str__` unguarded, and export any text."""
    kind = f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")
    if span.is_recording():
        detail = failures.truncate(failures.describe(error), _MAX_DETAIL_BYTES)
        line = failures.headline(detail)
        span.set_attribute("error.type", kind)
        span.set_status(trace.StatusCode.ERROR, line)
        span.add_event(
            "exception",
            {
                "exception.type": kind,
                "exception.message": line.partition(": ")[2],
                "exception.stacktrace": detail,
            },
        )
    return {"error.type": kind}
