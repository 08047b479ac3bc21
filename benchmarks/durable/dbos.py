"""DBOS, as its documents advise: direct connections, LISTEN/NOTIFY, no OTLP and no Conductor.

In its favour, the queue polls every 50 ms and not every second, and the pool does not ping before
each checkout. Durability is left as the server has it.
"""

import asyncio
from functools import cached_property

import psycopg
from dbos import DBOS, DBOSClient, run_dbos_database_migrations

from benchmarks.durable.subject import THREE_DAYS, Durable


class Subject(Durable):
    def install(self) -> None:
        run_dbos_database_migrations(self.url)

    def enqueue_steps(self, jobs: int, steps: int) -> None:
        for n in range(jobs):
            self._enqueue("steps", n * steps, steps)

    def enqueue_waits(self, jobs: int) -> list[object]:
        return [self._enqueue("wait", n) for n in range(jobs)]

    def signal(self, job: object) -> None:
        self._client.send(job, True, "go")

    async def work(self) -> None:
        (self._declare_plain if self.case.plain else self._declare_async)()
        DBOS(
            config={
                "name": "bench",
                "application_version": "1",
                "system_database_url": self.url,
                "sys_db_pool_size": 20,
                "db_engine_kwargs": {"pool_pre_ping": False},
                "enable_otlp": False,
                "log_level": "ERROR",
            }
        )
        DBOS.launch()
        await asyncio.to_thread(
            DBOS.register_queue,
            "default",
            worker_concurrency=self.case.slots or None,
            polling_interval_sec=0.05,
        )
        await asyncio.Event().wait()

    def stored(self) -> int:
        return self._count("dbos.operation_outputs")

    def succeeded(self) -> int:
        return self._count("dbos.workflow_status WHERE status = 'SUCCESS'")

    def _declare_plain(self) -> None:
        @DBOS.step()
        def step(n: int) -> int:
            self.mark(n)
            return n

        @DBOS.workflow(name="steps")
        def steps(first: int, count: int) -> None:
            for n in range(first, first + count):
                step(n)

        @DBOS.workflow(name="wait")
        def wait(n: int) -> None:
            DBOS.recv("go", timeout_seconds=THREE_DAYS)
            self.mark(n)

    def _declare_async(self) -> None:
        @DBOS.step()
        async def step(n: int) -> int:
            self.mark(n)
            return n

        @DBOS.workflow(name="steps")
        async def steps(first: int, count: int) -> None:
            for n in range(first, first + count):
                await step(n)

        @DBOS.workflow(name="wait")
        async def wait(n: int) -> None:
            await DBOS.recv_async("go", timeout_seconds=THREE_DAYS)
            self.mark(n)

    def _enqueue(self, name: str, *arguments: int) -> str:
        options = {"workflow_name": name, "queue_name": "default", "app_version": "1"}
        return self._client.enqueue(options, *arguments).workflow_id

    def _count(self, rows: str) -> int:
        return self._sql.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    @cached_property
    def _client(self) -> DBOSClient:
        return DBOSClient(system_database_url=self.url)

    @cached_property
    def _sql(self) -> psycopg.Connection:
        return psycopg.connect(self.url, autocommit=True)
