"""Virtual time, and the tasks that wait on it.

A task is a greenlet, so the product's blocking code runs unchanged, and gives way only where it
sleeps. One thread runs everything, in the order of the heap, which is why a seed replays.
"""

import heapq
import itertools
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NoReturn

from greenlet import GreenletExit, getcurrent, greenlet

MS = 1_000
SECOND = 1_000 * MS

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
START = 1_800_000_000 * SECOND
"""What a true clock says, since the epoch, when a run begins."""


class Violation(Exception):
    """The product broke a promise."""


def fail(message: str) -> NoReturn:
    """End the run. From a task it goes past the product's own `except` clauses."""
    if isinstance(task := getcurrent(), Task):
        task.parent.throw(Violation(message))
    raise Violation(message)


class Life:
    """What the tasks and timers of one process share: they freeze together, and die together."""

    alive = True
    frozen_until = 0


class Task(greenlet):
    life: Life
    naps = 0


class Timeline:
    def __init__(self) -> None:
        self.now = 0
        self._heap: list[tuple[int, int, Life | None, Callable[..., object], tuple[Any, ...]]] = []
        self._order = itertools.count()
        self._tasks: dict[Task, None] = {}

    def after(
        self, delay: int, action: Callable[..., object], *args: Any, life: Life | None = None
    ) -> None:
        heapq.heappush(self._heap, (self.now + delay, next(self._order), life, action, args))

    def spawn(self, life: Life, work: Callable[..., object], *args: Any, delay: int = 0) -> Task:
        """Only from outside a task."""
        task = Task(lambda: work(*args))
        task.life = life
        self._tasks[task] = None
        self.after(delay, self._wake, task, 0, life=life)
        return task

    def sleep(self, delay: int) -> None:
        task = getcurrent()
        if not task.life.alive:
            raise GreenletExit
        self.after(delay, self._wake, task, task.naps, life=task.life)
        task.parent.switch()

    def rouse(self, task: Task) -> None:
        """Cut the task's present sleep short."""
        self.after(0, self._wake, task, task.naps, life=task.life)

    def monotonic(self) -> float:
        """Stands in for the function of the `time` module."""
        return self.now / SECOND

    def run(self, until: int) -> None:
        heap = self._heap
        while heap and heap[0][0] <= until:
            self.now, _, life, action, args = heapq.heappop(heap)
            if life is None or (life.alive and life.frozen_until <= self.now):
                action(*args)
            elif life.alive:
                self.after(life.frozen_until - self.now, action, *args, life=life)
        self.now = until

    def close(self) -> None:
        """Unwind the tasks that are left, which the garbage collector cannot."""
        for task in self._tasks:
            task.life.alive = False
        for task in self._tasks:
            task.throw()

    def _wake(self, task: Task, nap: int) -> None:
        if task.naps == nap:
            task.naps += 1
            task.switch()
            if task.dead:
                del self._tasks[task]
