"""Putting the loop timers that an async handler sets on the virtual clock.

A sleep ends only by that clock. Any other timer, such as that of `asyncio.timeout`, also keeps its
real time, because it may guard real I/O.
"""

import asyncio
import inspect
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import Context, ContextVar, copy_context
from typing import Any
from unittest import mock

from backwave.core.instants import LONGEST, SECOND

_FOR_EVER = LONGEST / SECOND
_SLEEP = asyncio.tasks.sleep.__code__


def _is_sleeping() -> bool:
    """Whether `asyncio.sleep` sets this timer. It is known by its code, however it was imported."""
    frame = inspect.currentframe()
    while frame and frame.f_globals is globals():
        frame = frame.f_back
    return frame is not None and frame.f_code is _SLEEP


class Clock:
    def __init__(self, now: int) -> None:
        self.now = now


class Timer:
    def __init__(self, at: int, callback: Callable[..., object], args: Any, context: Context):
        self.at = at
        self.sleeper = asyncio.current_task() if _is_sleeping() else None
        self.handle: asyncio.TimerHandle
        self._callback = callback
        self._args = args
        self._context = context
        self._fired = False

    @property
    def pending(self) -> bool:
        interrupted = self.sleeper is not None and self._args[0].done()
        return not (self._fired or interrupted or self.handle.cancelled())

    def fire(self) -> None:
        if self.pending:
            self._fired = True
            self.handle.cancel()
            self._context.run(self._callback, *self._args)


class Timers:
    """Those of one attempt, and of the tasks that it starts."""

    def __init__(self, clock: Clock) -> None:
        self.closed = False
        self.active_at = time.monotonic()
        """When, in real time, the attempt last had reason to do something."""
        self._clock = clock
        self._reached = clock.now
        """Ahead of the clock when a timer was fired early."""
        self._timers: list[Timer] = []

    def pending(self) -> list[Timer]:
        """Soonest first."""
        self._timers = sorted((t for t in self._timers if t.pending), key=lambda t: t.at)
        return self._timers

    def add(self, delay: float, callback: Any, args: Any, context: Context | None) -> Timer:
        at = max(self._clock.now, self._reached) + round(min(max(delay, 0), _FOR_EVER) * SECOND)
        timer = Timer(at, callback, args, copy_context() if context is None else context)
        if timer.sleeper:
            self.active_at = time.monotonic()
        self._timers.append(timer)
        return timer

    def fire(self, timer: Timer) -> None:
        self._reached = max(self._reached, timer.at)
        self.active_at = time.monotonic()
        timer.fire()

    def close(self) -> None:
        """Tasks that outlive their attempt go back to real time."""
        self.closed = True
        now = max(self._clock.now, self._reached)
        for timer in self.pending():
            if timer.sleeper:
                timer.sleeper.get_loop().call_later((timer.at - now) / SECOND, timer.fire)


current: ContextVar[Timers | None] = ContextVar("backwave.timers", default=None)


def intercepted(loop: asyncio.AbstractEventLoop) -> AbstractContextManager[object]:
    """Within the block, `loop` hands each timer that an attempt sets to that attempt's `Timers`."""
    real_later, real_at = loop.call_later, loop.call_at

    def call_later(delay: float, callback: Any, *args: Any, context: Any = None) -> Any:
        if (timers := current.get()) is None or timers.closed:
            return real_later(delay, callback, *args, context=context)
        timer = timers.add(delay, callback, args, context)
        # In an empty context, because one of the loop's two methods calls the other.
        timer.handle = Context().run(real_later, _FOR_EVER if timer.sleeper else delay, timer.fire)
        return timer.handle

    def call_at(when: float, callback: Any, *args: Any, context: Any = None) -> Any:
        if (timers := current.get()) is None or timers.closed:
            return real_at(when, callback, *args, context=context)
        return call_later(when - loop.time(), callback, *args, context=context)

    return mock.patch.multiple(loop, call_later=call_later, call_at=call_at)
