"""What the child processes do."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from typing import Literal

from benchmarks.case import Case
from benchmarks.libraries import load
from benchmarks.processes import Line
from benchmarks.tally import Tally

BATCH = 1_000
Call = Literal["single", "bulk", "business"]


async def steward(line: Line, url: str, case: Case) -> None:
    """Create the tables, then do as told: load a range of jobs, or count the jobs."""
    library = load(url, case)
    await library.install()
    line.send(None)
    while True:
        if (numbers := line.receive()) is None:
            line.send(await library.census())
        else:
            line.send(await library.enqueue_many(numbers))


async def work(line: Line, url: str, case: Case, tally: Tally) -> None:
    library = load(url, case)
    await library.connect()
    line.ready()
    await library.work(tally.handler())


async def pace(line: Line, url: str, case: Case, gap: float) -> None:
    """Enqueue a job every `gap` seconds, and tell when each call began."""
    library = load(url, case)
    await library.connect()
    calls = []
    for n in range(case.jobs):
        await asyncio.sleep(gap)
        calls.append(time.monotonic())
        await library.enqueue(n)
    line.send(calls)


async def flood(line: Line, url: str, case: Case, call: Call, seconds: float) -> None:
    """Enqueue flat out. Tells the rate after a warm-up, and the number of jobs sent in all."""
    library = load(url, case)
    await library.connect()
    size = BATCH if call == "bulk" else 1
    if call == "business":
        senders = [await library.committer() for _ in range(case.callers)]
    elif call == "bulk":
        senders = [lambda n: library.enqueue_many(range(n, n + size))] * case.callers
    else:
        senders = [library.enqueue] * case.callers
    numbers, sent = itertools.count(0, size), 0

    async def repeat(send: Callable[[int], Awaitable[None]], until: float) -> None:
        nonlocal sent
        while True:
            await send(next(numbers))
            sent += size
            if time.monotonic() > until:
                return

    line.ready()
    for phase in (seconds / 4, seconds):
        began, before = time.monotonic(), sent
        await asyncio.gather(*(repeat(send, began + phase) for send in senders))
    line.send(((sent - before) / (time.monotonic() - began), sent))
