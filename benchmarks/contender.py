"""backwave as a contender in peer-bench, a separate harness that provides the module `adapter`.

`make bench` does not use this file.
"""

import asyncio
from typing import Any, ClassVar

from adapter import POOL_SIZE, Adapter, Handler

from backwave import App, PostgresStore, Strict, WorkerGroup
from backwave.postgres import migrate


class Contender(Adapter):
    package = "backwave"
    unfinished_sql = "SELECT count(*) FROM backwave.live"
    succeeded_sql = "SELECT count(*) FROM backwave.finished WHERE state = 'succeeded'"
    defaults: ClassVar[dict[str, Any]] = {
        "uvloop": True,
        "concurrency": 4_000,
        "pumps": 2,
        "drain_jobs": 100_000,
        "pinned_jobs": 200_000,
    }

    async def connect(self) -> None:
        group = WorkerGroup(
            "default",
            Strict("default"),
            concurrency=self.settings["concurrency"],
            pumps=self.settings["pumps"],
        )
        self.app = App(PostgresStore(self.dsn, pool_size=POOL_SIZE), groups=[group])

        @self.app.job("noop")
        async def noop(n: int) -> None:
            self.handler(n)

        self.noop = noop

    async def install(self) -> None:
        migrate(self.dsn)

    async def enqueue(self, n: int) -> None:
        await self.noop.aenqueue(n)

    async def enqueue_many(self, ns: range) -> None:
        await self.app.aenqueue_many([self.noop.prepare(n) for n in ns])

    async def work(self, handler: Handler) -> None:
        self.handler = handler
        async with self.app.worker():
            await asyncio.Event().wait()
