"""huey's SQLite store, in WAL mode with `synchronous=FULL`, as backwave's is.

It deletes a job before running it and records no outcome, so a crash loses the jobs in flight.
"""

import asyncio
from collections.abc import Callable

from huey import SqliteHuey

from benchmarks.case import Case
from benchmarks.libraries import Library


class Subject(Library):
    def __init__(self, url: str, case: Case) -> None:
        super().__init__(url, case)
        self.huey = SqliteHuey(filename=url.removeprefix("sqlite:///"), fsync=True)

        def job(n: int, pad: str) -> None:
            self.handler(n)

        self.job = self.huey.task(name="job")(job)

    async def install(self) -> None:
        """Its constructor has created the tables."""

    async def connect(self) -> None:
        """Its constructor has connected."""

    async def enqueue(self, n: int) -> None:
        self.job(n, self.pad)

    async def enqueue_many(self, numbers: range) -> None:
        for n in numbers:  # It has no bulk call.
            self.job(n, self.pad)

    async def work(self, handler: Callable[[int], None]) -> None:
        self.handler = handler
        # One thread: more of them only queue for the store's lock.
        self.huey.create_consumer(workers=1, periodic=False).start()
        await asyncio.Event().wait()

    async def census(self) -> tuple[int, None]:
        return self.huey.pending_count(), None
