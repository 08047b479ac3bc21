"""A thread that takes work from a queue. A hung one never keeps the process from exiting."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Generic, TypeVar

T = TypeVar("T")


class SerialExecutor(Generic[T]):
    def __init__(self, name: str, work: Callable[[T], None]) -> None:
        self._work = work
        self._queue: SimpleQueue[T | None] = SimpleQueue()
        self.put: Callable[[T], None] = self._queue.put
        self.thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self.thread.start()

    def close(self) -> None:
        """The thread ends once it has done what it was given."""
        self._queue.put(None)

    def _serve(self) -> None:
        for item in iter(self._queue.get, None):
            self._work(item)
            del item  # An idle thread keeps no payload alive.
