"""Exceptions with which a handler decides what becomes of its job."""

from backwave.core.errors import StoreUnavailable
from backwave.core.instants import Duration, span


class PermanentFailure(Exception):
    """Dead-letter the job now, whatever attempts it has left."""


class Snooze(Exception):
    """Run the job again after `delay`, without counting a failure."""

    def __init__(self, delay: Duration) -> None:
        span(delay, "Snooze's delay")
        super().__init__(delay)
        self.delay = delay


class ParentOutputsUnavailable(StoreUnavailable):
    """The store's outage is not the job's fault, so the attempt that this ends is no failure."""


class RetryAfter(Exception):
    """Count a failure, and run the job again after `delay` in place of the usual backoff."""

    def __init__(self, delay: Duration) -> None:
        span(delay, "RetryAfter's delay")
        super().__init__(delay)
        self.delay = delay
