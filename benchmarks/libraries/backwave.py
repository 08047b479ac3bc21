"""backwave, with full history. Tuning sets nothing but `concurrency` and `pumps`."""

import asyncio
from collections.abc import Awaitable, Callable

from backwave import App, JobState, PostgresStore, SQLiteStore, Strict, WorkerGroup
from backwave.postgres import migrate
from benchmarks.case import FAN, KEY_LIMIT, KEYS, PRIORITIES, TENANTS, Case
from benchmarks.libraries import BUSINESS_ROW, Library

ASYNC_SLOTS = 4_000
THREAD_SLOTS = 200
LARGE_PAYLOAD_SLOTS = 200  # Each slot holds a payload in memory.


class Subject(Library):
    def __init__(self, url: str, case: Case) -> None:
        super().__init__(url, case)
        if case.store == "sqlite":
            store = SQLiteStore(url.removeprefix("sqlite:///"))
        else:
            store = PostgresStore(url, hints=case.hints)
        slots = THREAD_SLOTS if case.plain else ASYNC_SLOTS
        slots = LARGE_PAYLOAD_SLOTS if case.payload > 10_000 else slots
        pumps = case.pumps or (2 if slots == ASYNC_SLOTS and case.store == "postgres" else 1)
        tuned = [WorkerGroup("default", Strict("default"), concurrency=slots, pumps=pumps)]
        self.app = App(store, groups=tuned) if case.tuned else App(store)

        def in_thread(n: int, pad: str) -> None:
            self.handler(n)

        async def on_loop(n: int, pad: str) -> None:
            self.handler(n)

        self.job = self.app.job("job")(in_thread if case.plain else on_loop)

    async def install(self) -> None:
        if self.case.store == "postgres":
            migrate(self.url)
        if self.case.shape == "key-limited":
            self.app.admin.set_key_limit("default", KEY_LIMIT)
        elif self.case.shape.startswith("fair"):
            self.app.admin.set_fair("default")

    async def connect(self) -> None:
        await self.app.monitor.ajob(1)

    async def enqueue(self, n: int) -> None:
        if self.case.plain:
            self.job.enqueue(n, self.pad)
        else:
            await self.job.aenqueue(n, self.pad)

    async def enqueue_many(self, numbers: range) -> None:
        job, pad, enqueue_many = self.job, self.pad, self.app.aenqueue_many
        match self.case.shape:
            case "independent":
                await enqueue_many([job.prepare(n, pad) for n in numbers])
            case "key-limited":
                await enqueue_many(
                    [job.using(limit_key=str(n % KEYS)).prepare(n, pad) for n in numbers]
                )
            case "ordered":
                await enqueue_many(
                    [job.using(order_key=str(n % KEYS)).prepare(n, pad) for n in numbers]
                )
            case "priorities":
                ranked = [job.using(priority=p - PRIORITIES // 2) for p in range(PRIORITIES)]
                await enqueue_many([ranked[n % PRIORITIES].prepare(n, pad) for n in numbers])
            case "fair" | "fair, a key each":
                each = self.case.jobs // TENANTS if self.case.shape == "fair" else 1
                await enqueue_many(
                    [job.using(limit_key=str(n // each)).prepare(n, pad) for n in numbers]
                )
            case "fan-in":
                for first in range(0, len(numbers), FAN):
                    *parents, child = numbers[first : first + FAN]
                    results = await enqueue_many([job.prepare(n, pad) for n in parents])
                    await job.using(after=results).aenqueue(child, pad)

    async def committer(self) -> Callable[[int], Awaitable[None]]:
        import asyncpg  # Here, so that it does not count in a worker's memory.

        connection = await asyncpg.connect(self.url)  # The peer's driver, as the same app would.
        job, insert = self.job.using(tx=connection), BUSINESS_ROW.format("$1")

        async def commit(n: int) -> None:
            async with connection.transaction():
                await connection.execute(insert, n)
                await job.aenqueue(n, self.pad)

        return commit

    async def work(self, handler: Callable[[int], None]) -> None:
        self.handler = handler
        async with self.app.worker():
            await asyncio.Event().wait()

    async def census(self) -> tuple[int, int]:
        counts = self.app.monitor.counts()
        succeeded = counts.pop(JobState.SUCCEEDED)
        return sum(counts.values()), succeeded
