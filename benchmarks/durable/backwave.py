"""backwave, with the settings of the other scenarios."""

import asyncio
from functools import cached_property

import psycopg

from backwave import JobState, current_job
from backwave.postgres import migrate
from benchmarks.case import Case, RunFailed
from benchmarks.durable.subject import THREE_DAYS, Durable
from benchmarks.libraries import backwave as plain_jobs

_COLUMNS = """
SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    AND attname NOT IN ('id', 'job_id')
"""


class Subject(Durable):
    def __init__(self, url: str, case: Case) -> None:
        super().__init__(url, case)
        self.app = plain_jobs.Subject(url, case).app
        (self._declare_plain if case.plain else self._declare_async)()

        @self.app.job("one")
        async def one(n: int) -> int:
            self.mark(n)
            return n

        @self.app.job("fan-out")
        async def fan_out(count: int) -> None:
            if current_job().attempt == 1:
                self.mark(count)
            outputs = await current_job().agather("all", (one.prepare(n) for n in range(count)))
            if [output async for output in outputs] == [*range(count)]:
                self.mark(count + 1)

        self._one, self._fan_out = one, fan_out

    def install(self) -> None:
        if self.case.store == "postgres":
            migrate(self.url)

    def enqueue_steps(self, jobs: int, steps: int) -> None:
        self.app.enqueue_many([self._steps.prepare(n * steps, steps) for n in range(jobs)])

    def enqueue_waits(self, jobs: int) -> list[object]:
        return [self._wait.enqueue(n).job_id for n in range(jobs)]

    def enqueue_ordinary(self, first: int, jobs: int) -> None:
        """Jobs with no step or wait, which mark the numbers from `first` on."""
        self.app.enqueue_many([self._one.prepare(n) for n in range(first, first + jobs)])

    def enqueue_fan_out(self, count: int) -> None:
        """It marks `count` as it starts, and `count + 1` when it has read the right outputs."""
        self._fan_out.enqueue(count)

    def copy_waiting(self, job: int, copies: int) -> int:
        """Copy the rows of a waiting job, as running so many would take minutes.

        Returns the id of the last copy.
        """
        first = self._sql.execute(
            "SELECT setval('backwave.job_ids', nextval('backwave.job_ids') + %s) - %s",
            [copies, copies],
        ).fetchone()[0]
        for table, key in (("jobs", "id"), ("live", "id"), ("checkpoints", "job_id")):
            columns = self._sql.execute(_COLUMNS, [f"backwave.{table}"]).fetchone()[0]
            copied = self._sql.execute(
                f"INSERT INTO backwave.{table} ({key}, {columns}) OVERRIDING SYSTEM VALUE"
                f" SELECT copy, {columns} FROM backwave.{table},"
                f" generate_series(%s::bigint, %s::bigint) copy WHERE {key} = %s",
                [first, first + copies - 1, job],
            )
            if copied.rowcount != copies:
                raise RunFailed(f"{copied.rowcount} of {copies} rows were copied in {table}")
        self._sql.execute("VACUUM ANALYZE")
        self._sql.execute("CHECKPOINT")
        return first + copies - 1

    def signal(self, job: object) -> None:
        self.app.signal(job, "go", True)

    async def work(self) -> None:
        async with self.app.worker():
            await asyncio.Event().wait()

    def stored(self) -> int:
        """A wait counts once its job has been put back."""
        return self._sql.execute(
            "SELECT count(*) FROM backwave.checkpoints"
            " WHERE job_id NOT IN (SELECT id FROM backwave.live WHERE worker IS NOT NULL)"
        ).fetchone()[0]

    def succeeded(self) -> int:
        return self.app.monitor.counts()[JobState.SUCCEEDED]

    def _declare_plain(self) -> None:
        def step(n: int) -> int:
            self.mark(n)
            return n

        @self.app.job("steps")
        def steps(first: int, count: int) -> None:
            for n in range(first, first + count):
                current_job().checkpoint(f"step-{n}", step, n)

        @self.app.job("wait")
        def wait(n: int) -> None:
            current_job().receive("go", bool, timeout=THREE_DAYS)
            self.mark(n)

        self._steps, self._wait = steps, wait

    def _declare_async(self) -> None:
        async def step(n: int) -> int:
            self.mark(n)
            return n

        @self.app.job("steps")
        async def steps(first: int, count: int) -> None:
            for n in range(first, first + count):
                await current_job().acheckpoint(f"step-{n}", step, n)

        @self.app.job("wait")
        async def wait(n: int) -> None:
            await current_job().areceive("go", bool, timeout=THREE_DAYS)
            self.mark(n)

        self._steps, self._wait = steps, wait

    @cached_property
    def _sql(self) -> psycopg.Connection:
        return psycopg.connect(self.url, autocommit=True)
