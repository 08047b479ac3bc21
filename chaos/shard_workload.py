"""The application of the run with shards. `CHAOS_SHARDS` is a JSON object of their URLs."""

import json
import os
import threading
import time

import psycopg

from backwave import App, Retry, Strict, WorkerGroup, current_job

SLOTS = 6
"""Few enough that they, and not the processor, set the pace."""

_local = threading.local()


def build(urls: dict[str, str]) -> App:
    group = WorkerGroup("all", Strict("default"), concurrency=SLOTS, lease=5, poll_interval=0.25)
    app = App(urls, groups=[group])

    @app.job("effect", retry=Retry(max_attempts=1_000, backoff=0.05))
    def effect(number: int, origin: str) -> None:
        job = current_job()
        time.sleep(0.05)
        connections = vars(_local)
        if job.shard not in connections or connections[job.shard].closed:
            connections[job.shard] = psycopg.connect(urls[job.shard], autocommit=True)
        with (connection := connections[job.shard]).transaction():
            row = number, origin, job.attempt, time.time()
            connection.execute("INSERT INTO effects VALUES (%s, %s, %s, %s)", row)
            job.complete_in(connection)

    return app


if given := os.environ.get("CHAOS_SHARDS"):
    app = build(json.loads(given))
