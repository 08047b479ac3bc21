"""The switch for OpenTelemetry, which is used only if the application has loaded its SDK."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext

from backwave.jobs.call import Call
from backwave.jobs.current import Around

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
