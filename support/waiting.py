"""Wait for a condition instead of sleeping, so that a slow machine only takes longer."""

import asyncio
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")


def wait_until(condition: Callable[[], T], timeout: float = 60) -> T:
    """Return the first true value of `condition()`, or raise `TimeoutError`."""
    pauses = _pauses(condition, timeout)
    while not (value := condition()):
        time.sleep(next(pauses))
    return value


async def await_until(condition: Callable[[], T], timeout: float = 60) -> T:
    """Like `wait_until`, and the event loop runs meanwhile."""
    pauses = _pauses(condition, timeout)
    while not (value := condition()):
        await asyncio.sleep(next(pauses))
    return value


def _pauses(condition: Callable[[], object], timeout: float) -> Iterator[float]:
    deadline = time.monotonic() + timeout
    pause = 0.002
    while time.monotonic() < deadline:
        yield pause
        pause = min(pause * 1.5, 0.05)
    raise TimeoutError(f"{condition!r} was still false after {timeout} s")
