"""Callers who arrive while a commit is under way share the next one, on any thread or loop."""

import asyncio
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from backwave.store.forks import reset_after_fork

SHARED_WEIGHT = 1_000
"""The most that one commit takes. No ticket may weigh more."""

_IDLE_SECONDS = 5.0
_LOOK_SECONDS = 0.05


class Ticket:
    """One caller's write, and how that caller is woken: by a future, or else by a lock."""

    __slots__ = ("done", "future", "sleepers", "weight")

    def __init__(self, weight: int, future: asyncio.Future[None] | None) -> None:
        self.weight = weight
        self.future = future
        if future is None:
            self.done = threading.Lock()
            self.done.acquire()
            self.sleepers: deque[Ticket] | None = None
            """Once it is written: those of its commit whose threads are still to be woken."""

    def wait(self) -> None:
        """Each thread wakes the next, since a crowd that wakes at once fights over the GIL.

        It also looks for itself, in case the one before it was interrupted or is slow.
        """
        while not self.done.acquire(timeout=_LOOK_SECONDS) and self.sleepers is None:
            pass
        _wake_next(self.sleepers)


T = TypeVar("T", bound=Ticket)


class SharedCommits(Generic[T]):
    """`commit` must write the tickets, raise nothing, and pass each ticket to `wake`."""

    def __init__(self, name: str, commit: Callable[[list[T]], None]) -> None:
        self._name = name
        self._commit = commit
        self.after_fork()
        reset_after_fork(self)

    def send(self, ticket: T) -> None:
        """For a caller who will block."""
        if self._take_turn(ticket):
            try:
                self._commit([ticket])  # With nobody to share with, no thread needs waking.
            finally:
                self._end_turn()

    def send_later(self, ticket: T) -> None:
        """For a caller on an event loop."""
        with self._lock:
            self._waiting.append(ticket)
            lacks_thread = not self._writing and self._hand_over()
        if lacks_thread:
            self._start_thread()

    def close(self) -> None:
        """Let a commit that is under way finish before the connections go."""
        while self._writing:
            time.sleep(0.001)

    def after_fork(self) -> None:
        # This may be made before gevent patches the process. Held across a wait, even that for a
        # thread's start, it would then stop every greenlet.
        self._lock = threading.Lock()
        self._waiting: list[T] = []
        self._writing = False
        self._has_thread = False
        self._wake: threading.Lock

    def _take_turn(self, ticket: T) -> bool:
        with self._lock:
            if self._writing:
                self._waiting.append(ticket)
                return False
            self._writing = True
            return True

    def _end_turn(self) -> None:
        with self._lock:
            self._writing = False
            if not (self._waiting and self._hand_over()):
                return
        self._start_thread()

    def _hand_over(self) -> bool:
        """Give the turn to the thread, and say if it needs starting. The lock is held."""
        self._writing = True
        if self._has_thread:
            self._wake.release()
            return False
        self._has_thread = True
        self._wake = threading.Lock()  # Made with its thread, so that it is of the same kind.
        return True

    def _start_thread(self) -> None:
        try:
            spawn(self._serve, self._name)
        except RuntimeError:  # The system has no thread to spare, so the next caller tries again.
            with self._lock:
                self._has_thread = self._writing = False
            raise

    def _serve(self) -> None:
        while True:
            if self._wake.acquire(timeout=_IDLE_SECONDS):
                while tickets := self._next_tickets():
                    self._commit(tickets)
                continue
            with self._lock:
                if self._wake.locked():
                    self._has_thread = False
                    return

    def _next_tickets(self) -> list[T]:
        with self._lock:
            weight = taken = 0
            for ticket in self._waiting:
                weight += ticket.weight
                if weight > SHARED_WEIGHT:
                    break
                taken += 1
            tickets = self._waiting[:taken]
            del self._waiting[:taken]
            self._writing = bool(tickets)
            return tickets


def spawn(target: Callable[[], None], name: str) -> None:
    threading.Thread(target=target, name=name, daemon=True).start()


def wake(tickets: Sequence[Ticket]) -> None:
    by_loop, sleepers = defaultdict(list), deque[Ticket]()
    for ticket in tickets:
        if ticket.future is None:
            ticket.sleepers = sleepers
            sleepers.append(ticket)
        else:
            by_loop[ticket.future.get_loop()].append(ticket.future)
    _wake_next(sleepers)
    for loop, futures in by_loop.items():
        try:
            loop.call_soon_threadsafe(_resolve, futures)
        except RuntimeError:
            pass  # The loop has closed, so nobody waits.


def _wake_next(sleepers: deque[Ticket] | None) -> None:
    if sleepers:
        try:
            sleepers.popleft().done.release()
        except IndexError:
            pass  # Another thread has just taken the last.


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
