"""Sharing costly readings among open pages, so that any number of them cost about as one does."""

import threading
import time
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")

REUSE_FACTOR = 30
"""A reading serves for this many times as long as it took, which bounds the store's load."""
LONGEST = 30.0


class Recent:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._kept: dict[Hashable, tuple[float, Any]] = {}
        self._lock = threading.Lock()

    def read(self, reading: Callable[..., T], *arguments: Hashable, fresh: bool) -> T:
        key, began = (reading, arguments), self._clock()
        with self._lock:
            kept = self._kept
            for lapsed in [each for each, (until, _) in kept.items() if until <= began]:
                del kept[lapsed]
            if not fresh and key in kept:
                shared: T = kept[key][1]
                return shared
        value = reading(*arguments)
        ended = self._clock()
        with self._lock:
            # After a `forget`, this dictionary is no longer the one that is read.
            kept[key] = (ended + min(REUSE_FACTOR * (ended - began), LONGEST), value)
        return value

    def forget(self) -> None:
        self._kept = {}
