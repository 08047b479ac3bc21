"""Sharing costly readings among open pages, so that any number of them cost about as one does."""

import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T = TypeVar("T")

REUSE_FACTOR = 30
"""A reading serves for this many times as long as it took, which bounds the store's load."""
LONGEST = 30.0
KEPT = 300.0
"""For this long, a reading may stand in for the next one while that is under way."""
_AT_ONCE = 2


class StillReading(Exception):
    """The reading goes on in the background, and a later request gets it."""


@dataclass(frozen=True)
class Reading(Generic[T]):
    value: T
    age: float = 0
    is_superseded: bool = False
    """A newer one is under way."""


@dataclass
class _Kept:
    result: Future[Any]
    began: float
    until: float
    dropped_at: float
    is_seen: bool


class Recent:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[Hashable, _Kept] = {}
        self._running: dict[Hashable, Future[Any]] = {}
        self._lock = threading.Lock()
        self._turns = threading.Semaphore(_AT_ONCE)

    def read(self, reading: Callable[..., T], *arguments: Hashable, fresh: bool) -> T:
        """On the caller's thread."""
        key, began = (reading, arguments), self._clock()
        with self._lock:
            running = self._running
            if kept := self._usable(key, fresh):
                shared: T = kept.result.result()
                return shared
        result = Future[T]()
        result.set_result(reading(*arguments))
        self._keep(key, result, began, running, is_seen=True)
        return result.result()

    def read_within(
        self,
        seconds: float,
        reading: Callable[..., T],
        *arguments: Hashable,
        fresh: bool,
        may_be_old: bool,
    ) -> Reading[T]:
        """On another thread. After `seconds`, it gives the last one, or raises `StillReading`."""
        key = (reading, arguments)
        with self._lock:
            if kept := self._usable(key, fresh):
                kept.is_seen = True
                age = self._clock() - kept.began
                return Reading(kept.result.result(), age, is_superseded=key in self._running)
            if (result := self._running.get(key)) is None:
                result = self._running[key] = Future()
                work = (key, result, self._running)
                threading.Thread(None, self._run, "backwave-dashboard", work, daemon=True).start()
        is_done = wait([result], seconds).done
        kept = self._kept.get(key)
        if is_done:
            if kept:
                kept.is_seen = True
            return Reading(result.result())
        if kept and may_be_old and not kept.result.exception():
            return Reading(kept.result.result(), self._clock() - kept.began, is_superseded=True)
        raise StillReading

    def forget(self) -> None:
        """After a change, no reading that began before it counts as current."""
        with self._lock:
            self._running = {}
            for kept in self._kept.values():
                kept.until = 0

    def _usable(self, key: Hashable, fresh: bool) -> _Kept | None:
        now = self._clock()
        self._kept = {each: kept for each, kept in self._kept.items() if kept.dropped_at > now}
        kept = self._kept.get(key)
        return kept if kept and now < kept.until and not (fresh and kept.is_seen) else None

    def _run(self, key: Any, result: Future[Any], running: dict[Hashable, Future[Any]]) -> None:
        reading, arguments = key
        done = Future[Any]()
        with self._turns:
            began = self._clock()
            try:
                done.set_result(reading(*arguments))
            except Exception as error:
                done.set_exception(error)
        self._keep(key, done, began, running, is_seen=False)
        if failure := done.exception():
            result.set_exception(failure)
        else:
            result.set_result(done.result())

    def _keep(
        self,
        key: Hashable,
        result: Future[Any],
        began: float,
        running: dict[Hashable, Future[Any]],
        is_seen: bool,
    ) -> None:
        ended = self._clock()
        until = ended + min(REUSE_FACTOR * (ended - began), 2 if result.exception() else LONGEST)
        with self._lock:
            running.pop(key, None)
            if running is self._running:
                dropped_at = until if is_seen else ended + KEPT
                self._kept[key] = _Kept(result, began, until, dropped_at, is_seen)
