"""Each measured library behind one interface, through its public API and at full durability."""

import base64
import importlib
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from benchmarks.case import Case

BUSINESS_ROW = "INSERT INTO orders (number) VALUES ({})"


class Library(ABC):
    """One process's use of a library. A process imports only the library that it measures."""

    def __init__(self, url: str, case: Case) -> None:
        self.url, self.case = url, case
        # Random, so that the database cannot compress it away.
        self.pad = base64.b64encode(random.randbytes(case.payload)).decode()[: case.payload]

    @abstractmethod
    async def install(self) -> None:
        """Create the library's tables."""

    @abstractmethod
    async def connect(self) -> None:
        """Get ready to enqueue or to work."""

    @abstractmethod
    async def enqueue(self, n: int) -> None:
        """Commit job `n`."""

    @abstractmethod
    async def enqueue_many(self, numbers: range) -> None:
        """Commit these jobs in the library's fastest way."""

    async def committer(self) -> Callable[[int], Awaitable[None]]:
        """A function with a connection of its own, that commits `BUSINESS_ROW` with job `n`."""
        raise NotImplementedError

    @abstractmethod
    async def work(self, handler: Callable[[int], None]) -> None:
        """Run a worker for ever."""

    @abstractmethod
    async def census(self) -> tuple[int, int | None]:
        """The unfinished jobs in the database, and the successes if the library records them."""


def load(url: str, case: Case) -> Library:
    """The library that `case` names."""
    return importlib.import_module(f"{__name__}.{case.library}").Subject(url, case)
