"""A library with durable steps behind one interface, and the processes that use it."""

import asyncio
import importlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from benchmarks.case import Case
from benchmarks.processes import Line
from benchmarks.tally import Tally

THREE_DAYS = 3 * 86_400


class Durable(ABC):
    """A process imports only the library that it measures. `mark` tallies a number."""

    mark: Callable[[int], None]

    def __init__(self, url: str, case: Case) -> None:
        self.url, self.case = url, case

    @abstractmethod
    def install(self) -> None:
        """Create the library's tables."""

    @abstractmethod
    def enqueue_steps(self, jobs: int, steps: int) -> None:
        """Jobs of `steps` steps. Each step marks a number of its own, and returns it."""

    @abstractmethod
    def enqueue_waits(self, jobs: int) -> list[object]:
        """Job `n` waits three days for a signal, and then marks `n`. Returns their ids."""

    @abstractmethod
    def signal(self, job: object) -> None:
        """Send one of those jobs its signal."""

    @abstractmethod
    async def work(self) -> None:
        """Run a worker for ever."""

    @abstractmethod
    def stored(self) -> int:
        """How many steps and waits the database holds."""

    @abstractmethod
    def succeeded(self) -> int:
        """How many successes it holds."""

    def timed_signal(self, job: object) -> float:
        """Returns the instant just before the call."""
        began = time.monotonic()
        self.signal(job)
        return began


def load(url: str, case: Case) -> Durable:
    return importlib.import_module(f"{__package__}.{case.library}").Subject(url, case)


async def client(line: Line, url: str, case: Case) -> None:
    """Call each method that the benchmark names, off the loop, and send back its result."""
    subject = load(url, case)
    while True:
        method, arguments = line.receive()
        line.send(await asyncio.to_thread(getattr(subject, method), *arguments))


async def worker(line: Line, url: str, case: Case, tally: Tally) -> None:
    subject = load(url, case)
    subject.mark = tally.handler()
    await subject.work()
