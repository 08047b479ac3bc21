"""Threads for the store calls of any number of shards. No call waits for another's thread."""

import threading
import time
from collections.abc import Callable
from queue import Empty, SimpleQueue

_IDLE_SECONDS = 10

_Inbox = SimpleQueue[Callable[[], None] | None]


class CallThreads:
    """The thread that has been idle for the shortest time goes first, so the spare ones end."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: list[_Inbox] = []
        self._threads: set[threading.Thread] = set()
        self._closed = False

    def run(self, work: Callable[[], None]) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(work)
                return
            thread = threading.Thread(
                target=self._serve, args=[[work]], name="backwave-store", daemon=True
            )
            thread.start()
            self._threads.add(thread)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)

    def join(self, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        for thread in self._threads.copy():
            thread.join(max(0, deadline - time.monotonic()))

    def _serve(self, first: list[Callable[[], None]]) -> None:
        inbox = _Inbox()
        work: Callable[[], None] | None = first.pop()
        while work:
            work()
            del work  # An idle thread keeps no payload alive.
            work = self._next(inbox)
        self._threads.discard(threading.current_thread())

    def _next(self, inbox: _Inbox) -> Callable[[], None] | None:
        with self._lock:
            if self._closed:
                return None
            self._idle.append(inbox)
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                if inbox not in self._idle:
                    return inbox.get()
                self._idle.remove(inbox)
                return None
