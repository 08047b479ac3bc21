"""When a failed job runs again."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from backwave.core.checks import check_count, reject_unknown_fields
from backwave.core.errors import ConfigurationError
from backwave.core.instants import HOUR, LONGEST, SECOND, Duration, span


@reject_unknown_fields
@dataclass(frozen=True)
class Retry:
    """How often a job may fail, and how long it waits after each failure.

    Args:
        max_attempts: The job is dead-lettered after this many failures: 20 by default, and at least
            1. Errors, timeouts and expired leases count. Snoozes, waits and shutdowns do not.
        backoff: Seconds or a `timedelta`, or a function that takes the number of failures so far
            and returns one. The default doubles from 1 second up to 6 hours, less up to a fifth as
            jitter. If your function raises, the default applies.
    """

    max_attempts: int = 20
    backoff: Duration | Callable[[int], Duration] | None = None

    def __post_init__(self) -> None:
        check_count(self.max_attempts, "max_attempts")
        if self.backoff is not None and not callable(self.backoff):
            span(self.backoff, "backoff", ConfigurationError)


def default_delay(failures: int, job_id: int) -> int:
    """Jitter comes from the job's id: jobs that fail together spread out, yet a run replays."""
    full = min(SECOND << min(failures - 1, 15), 6 * HOUR)
    jitter = zlib.crc32(b"%d:%d" % (job_id, failures)) / 2**32
    return round(full * (1 - jitter / 5))


def retry_delay(retry: Retry, failures: int, job_id: int) -> int:
    """The wait after a job's `failures`-th failure. Raises whatever a custom backoff raises."""
    if retry.backoff is None:
        return default_delay(failures, job_id)
    delay = retry.backoff(failures) if callable(retry.backoff) else retry.backoff
    seconds = delay.total_seconds() if isinstance(delay, timedelta) else delay
    return span(min(seconds, LONGEST // SECOND), "The backoff")
