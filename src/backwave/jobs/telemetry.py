"""The switch for OpenTelemetry, which is used only if the application has loaded its SDK."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress

from backwave.jobs.call import Call
from backwave.jobs.current import Around, CurrentJob

_SDK = "opentelemetry.sdk"
_UNTRACED = nullcontext()


def sending(calls: Sequence[Call]) -> AbstractContextManager[str | None]:
    """Surrounds an enqueue, and gives the trace context that is stored with its jobs."""
    if _SDK not in sys.modules or not calls:
        return _UNTRACED
    from backwave.jobs import otel

    return otel.sending(calls)


def hooks() -> list[Around]:
    """What surrounds each run."""
    if _SDK not in sys.modules:
        return []
    from backwave.jobs import otel

    return [otel.processing]


def record_killed(job: CurrentJob, seconds: float, error: Exception) -> None:
    """In place of the span that died with the job's process."""
    if _SDK in sys.modules:
        from backwave.jobs import otel

        with suppress(Exception), otel.processing(job, seconds):
            raise error


def flush() -> None:
    """Export what waits, before this process is killed."""
    if _SDK in sys.modules:
        from backwave.jobs import otel

        otel.flush()


def reporters() -> set[str]:
    """Those that are set up in this process."""
    found = set()
    if _SDK in sys.modules:
        from backwave.jobs import otel

        if otel.is_set_up():
            found.add("OpenTelemetry")
    if getattr(sys.modules.get("sentry_sdk"), "is_initialized", bool)():
        found.add("Sentry")
    return found
