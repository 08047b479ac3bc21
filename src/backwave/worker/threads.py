"""Daemon threads that take work from a queue. A hung one never keeps the process from exiting."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class Crew(Generic[T]):
    def __init__(self, name: str, work: Callable[[T], None]) -> None:
        self._name = name
        self._work = work
        self._queue: SimpleQueue[T | None] = SimpleQueue()
        self._size = 0
        self.put: Callable[[T], None] = self._queue.put

    def grow_to(self, size: int) -> None:
        while self._size < size:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
            self._size += 1

    def dismiss(self) -> None:
        for _ in range(self._size):
            self._queue.put(None)

    def _serve(self) -> None:
        for item in iter(self._queue.get, None):
            self._work(item)
            del item  # An idle thread keeps no payload alive.
