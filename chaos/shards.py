"""Workers over several servers, one of which crashes: nothing is lost, and the others go on."""

import itertools
import json
import threading
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

import psycopg

from backwave import App, BackwaveError
from backwave.postgres import migrate
from chaos.shard_workload import build
from support.postgres import NO_DURABILITY, Cluster
from support.processes import Processes
from support.waiting import wait_until

CRASHED = "a"
NAMES = (CRASHED, "b", "c")

_TABLES = """
    CREATE TABLE orders (number bigint);
    CREATE TABLE effects (number bigint, origin text, attempt integer, at float8)
"""
_BACKLOG = 60
_BATCH = 10


@dataclass(frozen=True)
class Shard:
    """What one server holds in the end, and what its producer was told."""

    acknowledged: set[int]
    orders: set[int]
    effects: list[tuple[int, str, int, float]]


@dataclass(frozen=True)
class Outcome:
    shards: dict[str, Shard]
    calm: tuple[float, float]
    outage: tuple[float, float]
    mishaps: list[str]

    def pace(self, name: str, period: tuple[float, float]) -> float:
        """Jobs a second."""
        start, end = period
        return sum(start <= at < end for *_, at in self.shards[name].effects) / (end - start)

    def longest_gap(self, name: str) -> float:
        """Seconds without a job, during the outage."""
        start, end = self.outage
        instants = sorted(at for *_, at in self.shards[name].effects if start <= at < end)
        return max(b - a for a, b in itertools.pairwise([start, *instants, end]))


def audit(shards: dict[str, Shard]) -> list[str]:
    findings = []
    for name, shard in shards.items():
        times = Counter(number for number, *_ in shard.effects)
        for what, count in {
            "acknowledged commits were lost": len(shard.acknowledged - shard.orders),
            "committed jobs had no effect": len(shard.orders - times.keys()),
            "jobs ran that were never committed": len(times.keys() - shard.orders),
            "effects happened twice": sum(n > 1 for n in times.values()),
            "jobs came from another shard": sum(row[1] != name for row in shard.effects),
            "jobs lost an attempt to another shard's crash": sum(
                name != CRASHED and row[2] > 1 for row in shard.effects
            ),
        }.items():
            if count:
                findings.append(f"shard {name}: {count} {what}")
    return findings


def _produce(app: App, name: str, url: str, told: set[int], enough: threading.Event) -> None:
    """Only the transaction says which shard the jobs are for. Every tenth one is rolled back."""
    job, batches = app.job_named("effect"), itertools.count()
    while not enough.wait(0.05):
        with suppress(psycopg.OperationalError, BackwaveError), psycopg.connect(url) as tx:
            while not enough.is_set():
                if tx.execute("SELECT count(*) FROM backwave.live").fetchone()[0] > _BACKLOG:
                    tx.rollback()
                    time.sleep(0.05)
                    continue
                batch = next(batches)
                numbers = range(batch * _BATCH, (batch + 1) * _BATCH)
                tx.execute("INSERT INTO orders SELECT unnest(%s::bigint[])", [[*numbers]])
                app.enqueue_many([job.prepare(number=n, origin=name) for n in numbers], tx=tx)
                if batch % 10 == 3:
                    tx.rollback()
                else:
                    tx.commit()
                    told.update(numbers)


def _query(server: Cluster, sql: str) -> list[tuple]:
    with psycopg.connect(server.dsn, autocommit=True) as connection:
        cursor = connection.execute(sql)
        return cursor.fetchall() if cursor.description else []


def _flow(servers: list[Cluster], seconds: float) -> tuple[float, float]:
    """A period of at least `seconds`, in which each of these servers sees new effects."""

    def counts() -> list[int]:
        return [_query(each, "SELECT count(*) FROM effects")[0][0] for each in servers]

    start, before = time.time(), counts()
    time.sleep(seconds)
    wait_until(lambda: all(now >= then + 20 for now, then in zip(counts(), before, strict=True)))
    return start, time.time()


def run(folder: Path, seconds: float, workers: int = 2) -> Outcome:
    """The calm before the crash, and the outage, each last at least `seconds`."""
    with ExitStack() as exits:
        servers = {name: exits.enter_context(Cluster(NO_DURABILITY)) for name in NAMES}
        every, urls = [*servers.values()], {name: each.dsn for name, each in servers.items()}
        for server in every:
            migrate(server.dsn)
            _query(server, _TABLES)
        processes, app = exits.enter_context(Processes(folder)), build(urls)
        exits.enter_context(closing(app))
        fleet = [
            processes.worker("chaos.shard_workload:app", CHAOS_SHARDS=json.dumps(urls))
            for _ in range(workers)
        ]
        enough, told = threading.Event(), {name: set() for name in NAMES}
        exits.callback(enough.set)
        producers = [
            threading.Thread(target=_produce, args=(app, name, urls[name], told[name], enough))
            for name in NAMES
        ]
        for producer in producers:
            producer.start()
        wait_until(lambda: all(" runs " in worker.output for worker in fleet))
        _flow(every, 0)
        calm = _flow(every, seconds)
        crashed_at = time.time()
        servers[CRASHED].stop("immediate")
        outage = crashed_at, _flow(every[1:], seconds)[1]
        servers[CRASHED].start()
        _flow(every, 0)
        enough.set()
        for producer in producers:
            producer.join()
        wait_until(lambda: not any(_query(each, "SELECT 1 FROM backwave.live") for each in every))
        shards = {
            name: Shard(
                told[name],
                {number for (number,) in _query(server, "SELECT number FROM orders")},
                _query(server, "SELECT * FROM effects"),
            )
            for name, server in servers.items()
        }
        ended = [worker for worker in fleet if worker.poll() is not None]
        mishaps = [f"a worker ended by itself: {worker.output[-1_000:]}" for worker in ended]
        return Outcome(shards, calm, outage, mishaps)
