"""Hold a load with short retention; fail unless rate, latency, memory and tables stay level."""

import argparse
import asyncio
import bisect
import ctypes
import itertools
import operator
import sys
import time
from collections.abc import Iterable, Iterator
from multiprocessing.sharedctypes import RawValue

import psycopg

from backwave import App, PostgresStore, Retention, Strict, WorkerGroup, current_job
from backwave.postgres import migrate
from benchmarks.case import RunFailed
from benchmarks.level import Sample, faults
from benchmarks.options import positive
from benchmarks.processes import PATIENCE, Child, Line
from benchmarks.runs import SERVER_SETTINGS
from support.postgres import Cluster
from support.waiting import wait_until

INTERVALS = 30
LONGEST_WAIT = 10_000
TIMED_EVERY = 17
TABLE_SIZES = """
    SELECT relname, pg_total_relation_size(oid) / 1048576.0::float8 FROM pg_class
    WHERE relnamespace = 'backwave'::regnamespace AND relkind = 'r' ORDER BY relname
"""


class Counters(ctypes.Structure):
    """Shared by the processes. Equal sums of the jobs' numbers show that the same jobs ran."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("sent", "ran", "sum_ran")),
        ("waits", ctypes.c_int64 * LONGEST_WAIT),  # Of some jobs, by the millisecond.
    )


def build(dsn: str, retention: float, counters: Counters) -> tuple[App, object]:
    group = WorkerGroup("default", Strict("default"), concurrency=2_000)
    app = App(PostgresStore(dsn), groups=[group], retention=Retention(succeeded=retention))

    @app.job("job")
    async def job(n: int) -> None:
        counters.sum_ran += n
        counters.ran += 1
        if not n % TIMED_EVERY:
            wait = time.time() - current_job().enqueued_at.timestamp()
            counters.waits[max(0, min(int(wait * 1_000), LONGEST_WAIT - 1))] += 1

    return app, job


async def work(line: Line, dsn: str, retention: float, counters: Counters) -> None:
    app, _ = build(dsn, retention, counters)
    async with app.worker():
        line.send(None)
        await asyncio.Event().wait()


async def produce(line: Line, dsn: str, rate: float, seconds: float, counters: Counters) -> None:
    app, job = build(dsn, seconds, counters)
    line.ready()
    began = time.monotonic()
    while (elapsed := time.monotonic() - began) < seconds:
        numbers = range(counters.sent, min(int(elapsed * rate), counters.sent + 10_000))
        await app.aenqueue_many([job.prepare(n) for n in numbers])
        counters.sent += len(numbers)
        await asyncio.sleep(0.02)
    line.send(None)


def soak(dsn: str, rate: float, seconds: float) -> Iterator[Sample]:
    """Run the load, yield a sample for each interval, and verify that every job ran once."""
    migrate(dsn)
    counters = RawValue(Counters)
    with (
        psycopg.connect(dsn, autocommit=True) as sql,
        Child(work, dsn, seconds / 20, counters) as worker,
        Child(produce, dsn, rate, seconds, counters) as producer,
    ):
        worker.receive()
        producer.receive()
        producer.send()
        began = then = time.monotonic()
        ran_then, waits_then = 0, [0] * LONGEST_WAIT
        for interval in range(1, INTERVALS + 1):
            time.sleep(max(0, began + seconds * interval / INTERVALS - time.monotonic()))
            now, ran, backlog = time.monotonic(), counters.ran, counters.sent - counters.ran
            tables = dict(sql.execute(TABLE_SIZES).fetchall())
            waits = list(counters.waits)
            latency = _percentiles(map(operator.sub, waits, waits_then))
            pace = (ran - ran_then) / (now - then)
            yield Sample(pace, max(0, backlog), worker.memory(), tables, *latency)
            then, ran_then, waits_then = now, ran, waits
        producer.receive()
        unfinished = "SELECT FROM backwave.live LIMIT 1"
        try:
            wait_until(lambda: not sql.execute(unfinished).rowcount, PATIENCE)
        except TimeoutError:
            raise RunFailed(f"jobs were unfinished {PATIENCE} s after the last enqueue") from None
    if (counters.ran, counters.sum_ran) != (counters.sent, sum(range(counters.sent))):
        raise RunFailed(f"of {counters.sent} jobs, not each ran once: {counters.ran} runs")


def _percentiles(counts: Iterable[int]) -> list[int]:
    """The median and the 99th, in milliseconds, rounded up."""
    totals = list(itertools.accumulate(counts))
    return [bisect.bisect_left(totals, share * totals[-1]) + 1 for share in (0.5, 0.99)]


def main() -> str | None:
    parser = argparse.ArgumentParser("make soak ARGS=", description=__doc__)
    parser.add_argument("--minutes", type=positive, default=10, help="default: %(default)s")
    parser.add_argument("--rate", type=positive, default=2000, help="jobs/s; default: %(default)s")
    options = parser.parse_args()
    seconds, samples = options.minutes * 60, []
    # The default pause of a minute, or less if the soak would otherwise see under ten vacuums.
    pause = max(1, min(60, int(seconds / 10)))
    print(f"{options.rate:,.0f} jobs/s for {seconds:g} s, with a retention of {seconds / 20:g} s")
    print(f"and autovacuum_naptime at {pause} s. Sizes are in MiB, and include indexes.\n")
    print("seconds   jobs/s  backlog  p50 ms  p99 ms  worker  tables  the largest")
    with Cluster(SERVER_SETTINGS | {"autovacuum_naptime": pause}) as cluster:
        try:
            for sample in soak(cluster.dsn, options.rate, seconds):
                samples.append(sample)
                largest = sorted(sample.tables, key=sample.tables.get, reverse=True)[:4]
                print(
                    f"{seconds * len(samples) / INTERVALS:7.0f} {sample.rate:8,.0f}",
                    f"{sample.backlog:8,} {sample.p50:7,} {sample.p99:7,}",
                    f"{sample.memory:7.1f} {sum(sample.tables.values()):7.1f} ",
                    ", ".join(f"{name} {sample.tables[name]:.1f}" for name in sorted(largest)),
                    flush=True,
                )
        except RunFailed as error:
            return f"The soak failed: {error}."
    if found := faults(samples, options.rate):
        return f"Not level: {'; '.join(found)}."
    print("\nLevel: every job ran once, and the last third matches the middle third.")
    return None


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
