"""pgqueuer on asyncpg, at its default durability and the best settings found for each workload."""

import asyncio
import json
from collections.abc import Awaitable, Callable

import asyncpg
from pgqueuer import AsyncpgDriver, AsyncpgPoolDriver, Job, Queries, QueueManager

from benchmarks.libraries import BUSINESS_ROW, Library


class Subject(Library):
    async def install(self) -> None:
        await self.connect()
        await self.queries.install()

    async def connect(self) -> None:
        if (self.case.jobs and not self.case.paced) or self.case.callers > 1:
            self.driver = AsyncpgPoolDriver(await asyncpg.create_pool(self.url))
        else:  # One call at a time is faster without a pool.
            self.driver = AsyncpgDriver(await asyncpg.connect(self.url))
        self.queries = Queries(self.driver)

    async def enqueue(self, n: int) -> None:
        await self.queries.enqueue("job", self._payload(n))

    async def enqueue_many(self, numbers: range) -> None:
        payloads = [self._payload(n) for n in numbers]
        await self.queries.enqueue(["job"] * len(numbers), payloads, [0] * len(numbers))

    async def committer(self) -> Callable[[int], Awaitable[None]]:
        connection = await asyncpg.connect(self.url)
        queries, insert = Queries(AsyncpgDriver(connection)), BUSINESS_ROW.format("$1")

        async def commit(n: int) -> None:
            async with connection.transaction():
                await connection.execute(insert, n)
                await queries.enqueue("job", self._payload(n))

        return commit

    async def work(self, handler: Callable[[int], None]) -> None:
        async def on_loop(job: Job) -> None:
            handler(json.loads(job.payload)["n"])

        async def in_thread(job: Job) -> None:  # Its advice for plain functions.
            await asyncio.to_thread(handler, json.loads(job.payload)["n"])

        worker = QueueManager(self.queries)
        worker.entrypoint("job")(in_thread if self.case.plain else on_loop)
        if not self.case.tuned:
            await worker.run()
        elif self.case.paced or self.case.old_snapshot:  # These are faster with no cap.
            await worker.run(batch_size=500)
        else:
            await worker.run(batch_size=500, max_concurrent_tasks=2_000)

    async def census(self) -> tuple[int, int]:
        [row] = await self.driver.fetch(
            "SELECT (SELECT count(*) FROM pgqueuer) AS unfinished, count(*) AS succeeded"
            " FROM pgqueuer_log WHERE status = 'successful'"
        )
        return row["unfinished"], row["succeeded"]

    def _payload(self, n: int) -> bytes:
        return json.dumps({"n": n, "pad": self.pad}).encode()
