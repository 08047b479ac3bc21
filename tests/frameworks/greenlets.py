"""A web process under gevent. `late` builds the app before the patch, as `--preload` does.

Each wait here ends only because another greenlet ends it, so a frozen process never finishes.
"""

import sys

import gevent
from gevent import monkey

url, when = sys.argv[1:]
if when == "early":
    monkey.patch_all()

import sqlite3  # noqa: E402

import psycopg  # noqa: E402

from backwave import App, StoreUnavailable  # noqa: E402
from backwave.postgres import backend  # noqa: E402
from support.apps import open_store  # noqa: E402
from support.waiting import wait_until  # noqa: E402

app = App(open_store(url))
ship = app.job("ship")(lambda order: None)
if when == "late":
    monkey.patch_all()

on_postgres = url.startswith("postgres")
ship.enqueue(0).raise_for_status()
other = psycopg.connect(url) if on_postgres else sqlite3.connect(url.removeprefix("sqlite:///"))
LOCK = "LOCK backwave.jobs" if on_postgres else "BEGIN IMMEDIATE"


def ids(greenlets):
    gevent.joinall(greenlets, raise_error=True)
    return {greenlet.value.raise_for_status() for greenlet in greenlets}


def all_wait(greenlets):
    for _ in range(5):
        gevent.sleep(0.01)
    return not any(greenlet.ready() for greenlet in greenlets)


# One enqueue waits for a lock, and the others for the commit that they will share.
other.execute(LOCK)
waiting = [gevent.spawn(ship.enqueue, order) for order in range(20)]
assert all_wait(waiting)
other.rollback()
assert len(ids(waiting)) == 20

# They wait for a key.
keyed = ship.using(idempotency_key="once")
first = keyed.using(tx=other).enqueue(1).raise_for_status()
waiting = [gevent.spawn(keyed.enqueue, 1) for _ in range(5)]
assert all_wait(waiting)
other.commit()
gevent.joinall(waiting, raise_error=True)
assert {greenlet.value.job_id for greenlet in waiting} == {first}

# More callers than connections, each with a request that is too large for one send.
batch = [ship.prepare("x" * 4_000)] * 250
gevent.joinall([gevent.spawn(app.enqueue_many, batch) for _ in range(7)], raise_error=True)
assert app.monitor.counts()["pending"] == 22 + 7 * 250

# The caller's own timeout ends the wait, and the store goes on.
other.execute(LOCK)
assert gevent.with_timeout(0.05, ship.enqueue, 2, timeout_value="gave up") == "gave up"
other.rollback()
ship.enqueue(3).raise_for_status()

if on_postgres:
    other.autocommit = True
    OURS = "FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
    other.execute(f"SELECT pg_terminate_backend(pid) {OURS}")
    wait_until(lambda: not other.execute(f"SELECT 1 {OURS}").fetchall())
    ship.enqueue(4).raise_for_status()

    # A call's deadline holds.
    backend.TIMEOUT = 0.1
    with other.transaction():
        other.execute(LOCK)
        try:
            ship.enqueue(5)
        except StoreUnavailable as error:
            assert "did not answer" in str(error)
        else:
            raise AssertionError("The enqueue went past the lock.")
print("all done")
