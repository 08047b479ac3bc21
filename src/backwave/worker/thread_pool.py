"""The threads of plain handlers. Each one that takes a job wakes the next, if more jobs wait.

Handlers that block therefore all start at once. Quick ones run back to back on the thread that has
the GIL, where a thread woken for each job would spend most of its time waiting for that.
"""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

from backwave.worker.background_log import logger

T = TypeVar("T")


class HandlerThreadPool(Generic[T]):
    def __init__(self, run: Callable[[T], None]) -> None:
        self._run = run
        self._waiting: deque[T] = deque()
        self._lock = threading.Lock()
        self._idle: list[threading.Lock] = []
        self._waking = False
        self._closed = False

    def add(self, items: list[T]) -> None:
        self._waiting.extend(items)
        self._wake_one()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _wake_one(self) -> None:
        with self._lock:
            if self._waking:
                return
            self._waking = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            # A daemon, so that a handler that hangs does not keep the process from exiting.
            threading.Thread(target=self._serve, name="backwave-handler", daemon=True).start()
        except RuntimeError:
            self._waking = False
            logger.error("No more threads can start, so jobs wait for one: lower `concurrency`.")

    def _serve(self) -> None:
        wakeup = threading.Lock()
        while wakeup.acquire():
            self._waking = False
            while self._run_next():
                pass
            with self._lock:
                if self._closed:
                    return
                self._idle.append(wakeup)
            if self._waiting:  # Added while this thread was neither working nor idle.
                self._wake_one()

    def _run_next(self) -> bool:
        try:
            item = self._waiting.popleft()
        except IndexError:
            return False
        if self._waiting and not self._waking:
            self._wake_one()
        self._run(item)
        return True
