"""What a drain on SQLite costs an application that writes to the same file."""

import itertools
import random
import sqlite3
import time
from contextlib import closing

from benchmarks import roles
from benchmarks.case import Case
from benchmarks.libraries import BUSINESS_ROW, load
from benchmarks.processes import PATIENCE, Child, Line
from benchmarks.runs import Figures, staged
from benchmarks.tally import Tally

LONGEST_GAP = 0.04


def writes_beside_drain(server: str, case: Case, *, enqueues: bool = False) -> Figures:
    """Time the drain, and each write of another process meanwhile: its own rows, or enqueues."""
    tally = Tally(case.jobs, stride=10)
    with staged(server, case) as stage:
        stage.load(case.jobs)
        writer = stage.exits.enter_context(Child(write, stage.url, case, tally, enqueues))
        writer.receive()
        workers = stage.start(roles.work, tally)
        began = time.monotonic()
        writer.send()
        waits = writer.receive()
        ended, _ = stage.finish(tally, workers, before=(len(waits) * enqueues, 0))
    return {"rate": case.jobs / (ended - began), "wait": max(waits) * 1e3}


async def write(line: Line, url: str, case: Case, tally: Tally, enqueues: bool) -> None:
    """Write now and then until every job has run, and tell how long each commit took."""
    library = load(url, case)
    await library.connect()
    # It waits for the lock in SQLite's own way, as an application's connection does.
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), timeout=PATIENCE)) as connection:
        if not enqueues:
            connection.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, number INTEGER)")
        line.ready()
        waits: list[float] = []
        for n in itertools.takewhile(lambda n: n == 0 or tally.waiting(), itertools.count()):
            time.sleep(random.uniform(0, LONGEST_GAP))
            began = time.monotonic()
            if enqueues:
                library.job.using(queue="elsewhere").enqueue(n, "")
            else:
                with connection:
                    connection.execute(BUSINESS_ROW.format("?"), [n])
            waits.append(time.monotonic() - began)
    line.send(waits)
