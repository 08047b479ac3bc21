"""Exceptions with which a handler decides what becomes of its job."""

from collections.abc import Callable
from typing import Self

from backwave.core.errors import StoreUnavailable
from backwave.core.instants import Duration, span

on_signal: list[Callable[[Exception], None]] = []
"""Called with each new exception, so that the worker notices one that the handler swallows."""


class _Signal(Exception):
    def __new__(cls, *args: object, **kwargs: object) -> Self:
        signal = super().__new__(cls, *args)
        for callback in on_signal:
            callback(signal)
        return signal


class PermanentFailure(_Signal):
    """Raise this in a handler to dead-letter the job now, whatever attempts it has left."""


class Snooze(_Signal):
    """Raise this in a handler to run again after `delay` seconds, without counting a failure."""

    def __init__(self, delay: Duration) -> None:
        span(delay, "Snooze's delay")
        super().__init__(delay)
        self.delay = delay


class ParentOutputsUnavailable(StoreUnavailable):
    """An outage is not the job's fault, so this does not count as a failure."""


class RetryAfter(_Signal):
    """Raise this in a handler to count a failure, and retry after `delay` seconds."""

    def __init__(self, delay: Duration) -> None:
        span(delay, "RetryAfter's delay")
        super().__init__(delay)
        self.delay = delay
