"""`python -m chaos.producer NUMBER SEED` enqueues batches, each with a row of the application's.

It ends when the file `enough` appears. No two producers have the same number.
"""

import itertools
import random
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psycopg

from backwave import JobState, StoreUnavailable
from chaos.ledger import Book, Fate
from chaos.workload import DSN, app, call_for

BACKLOG = 3_000
LARGEST_BATCH = 200
ROLLED_BACK_SHARE = 0.1

_ENOUGH = Path("enough")


def produce(numbers: Iterator[int], book: Book, chance: random.Random) -> None:
    with psycopg.connect(DSN) as connection:
        while not _ENOUGH.exists():
            if app.monitor.counts()[JobState.PENDING] > BACKLOG:
                time.sleep(0.1)
                continue
            for batch in itertools.islice(numbers, 5):
                _send(connection, batch, book, chance)


def _send(connection: psycopg.Connection, batch: int, book: Book, chance: random.Random) -> None:
    size = chance.randint(1, LARGEST_BATCH)
    book.write(batch, size, Fate.BEGUN)
    connection.execute("INSERT INTO batches VALUES (%s)", [batch])
    calls = [call_for((batch, place)) for place in range(size)]
    for result in app.enqueue_many(calls, tx=connection):
        result.raise_for_status()
    if chance.random() < ROLLED_BACK_SHARE:
        connection.rollback()
        book.write(batch, size, Fate.ROLLED_BACK)
    else:
        book.write(batch, size, Fate.COMMITTING)
        connection.execute("COMMIT WORK")  # Spelt so that the proxy tells it from a handler's.
        book.write(batch, size, Fate.COMMITTED)


def main(number: int, seed: int) -> None:
    numbers, chance = itertools.count(number * 10**9), random.Random(f"{seed}:{number}")
    with Book(Path("batches")) as book:
        while not _ENOUGH.exists():
            try:
                produce(numbers, book, chance)
            except (psycopg.OperationalError, StoreUnavailable):
                time.sleep(0.1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
