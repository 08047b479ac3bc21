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

from backwave import EnqueueStatus, JobState, StoreUnavailable
from chaos.ledger import Book, Fate, Sight
from chaos.workload import DSN, app, approve, call_for, index, refresh, story

BACKLOG = 3_000
LARGEST_BATCH = 200
ROLLED_BACK_SHARE = 0.1

_ENOUGH = Path("enough")


def produce(numbers: Iterator[int], book: Book, sights: Book, chance: random.Random) -> None:
    with psycopg.connect(DSN) as connection:
        while not _ENOUGH.exists():
            if app.monitor.counts()[JobState.PENDING] > BACKLOG:
                time.sleep(0.1)
                continue
            for batch in itertools.islice(numbers, 5):
                _send(connection, batch, book, sights, chance)


def _send(
    connection: psycopg.Connection, batch: int, book: Book, sights: Book, chance: random.Random
) -> None:
    size = chance.randint(1, LARGEST_BATCH)
    book.write(batch, size, Fate.BEGUN)
    connection.execute("INSERT INTO batches VALUES (%s)", [batch])
    _enqueue_followers(connection, batch, sights)
    calls = [call_for((batch, place)) for place in range(size)]
    calls.append(approve.prepare(batch, story.using(tx=connection).enqueue(batch).job_id))
    for result in app.enqueue_many(calls, tx=connection):
        result.raise_for_status()
    if chance.random() < ROLLED_BACK_SHARE:
        connection.rollback()
        book.write(batch, size, Fate.ROLLED_BACK)
    else:
        book.write(batch, size, Fate.COMMITTING)
        connection.execute("COMMIT WORK")  # Spelt so that the proxy tells it from a handler's.
        book.write(batch, size, Fate.COMMITTED)


def _enqueue_followers(connection: psycopg.Connection, batch: int, sights: Book) -> None:
    """Each job is committed at once and asked for again, so workers race the transaction."""
    unique = refresh.using(unique_key=str(batch), unique_until="started")
    unique.enqueue(batch)
    if unique.using(tx=connection).enqueue(batch).status is EnqueueStatus.DUPLICATE:
        sights.write(batch, Sight.DUPLICATE)
    debounced = index.using(debounce_key=str(batch))
    first = debounced.enqueue(batch, is_last=False)
    if debounced.using(tx=connection).enqueue(batch, is_last=True).job_id == first.job_id:
        sights.write(batch, Sight.DEBOUNCED)


def main(number: int, seed: int) -> None:
    numbers, chance = itertools.count(number * 10**9), random.Random(f"{seed}:{number}")
    with Book(Path("batches")) as book, Book(Path("sights")) as sights:
        while not _ENOUGH.exists():
            try:
                produce(numbers, book, sights, chance)
            except (psycopg.OperationalError, StoreUnavailable):
                time.sleep(0.1)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
