"""Code and schemas that change while jobs wait or run."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest

from backwave import JobState, SchemaError, StoreUnavailable
from backwave.postgres import SCHEMA_VERSION, migrator, verify_schema
from backwave.postgres.migrator import script
from support.migrations import with_next_version
from support.waiting import wait_until
from tests.faults.scene import started

NEXT = SCHEMA_VERSION + 1
ADD_COLUMNS = {
    f"{table}.sql": f"ALTER TABLE backwave.{table} ADD COLUMN colour text;"
    for table in ("live", "jobs", "finished")
}


def upgrade(url, serves_from):
    migrator.apply(url, "backwave", with_next_version(script, ADD_COLUMNS, serves_from))


def version(url):
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT max(version) FROM backwave.schema_version").fetchone()[0]


@contextmanager
def load(scene):
    """Enqueues for as long as the block runs. Gives the results so far."""
    results, stop = [], threading.Event()

    def produce():
        while not stop.wait(0.01):
            results.extend(scene.app.enqueue_many([scene.jobs.quick.prepare("load")] * 5))

    with ThreadPoolExecutor() as pool:
        producing = pool.submit(produce)
        try:
            scene.marked("load", times=20)
            yield results
        finally:
            stop.set()
        producing.result()


def runs_more(scene):
    scene.marked("load", times=len(scene.marks("load")) + 50)


def test_a_payload_that_no_longer_fits_names_the_field_and_runs_once_that_is_mended(scene):
    misfit, other = scene.jobs.add.enqueue(1, b=2), scene.jobs.quick.enqueue("a")

    assert scene.worker("--burst", RELEASE="changed").wait(90) == 0
    assert scene.job(misfit).state is JobState.DEAD_LETTERED
    assert "`b`" in scene.job(misfit).error or "'b'" in scene.job(misfit).error
    assert scene.job(other).state is JobState.SUCCEEDED

    scene.app.admin.retry(misfit)
    assert scene.worker("--burst").wait(90) == 0
    assert scene.job(misfit).output == 3


def test_a_new_wire_name_waits_visibly_for_a_worker_that_knows_it(scene):
    novel = scene.app.enqueue_many([scene.jobs.novel.prepare("novel")] * 30)
    scene.worker("--concurrency", 2, RELEASE="old")

    scene.succeeded(scene.jobs.quick.enqueue("a"))
    wait_until(
        lambda: any("knows the name" in why.message for why in scene.app.monitor.why(novel[0]))
    )
    assert {scene.job(job).attempt for job in novel} == {0}

    new = scene.worker()
    assert {(job.attempt, job.output) for job in map(scene.succeeded, novel)} == {(1, new.pid)}


def test_old_workers_carry_on_through_an_upgrade_that_still_serves_them(pg_scene):
    old = pg_scene.worker("--lease", 6)
    with load(pg_scene) as results:
        upgrade(pg_scene.url, serves_from=SCHEMA_VERSION)
        restarted = started(pg_scene.worker())
        runs_more(pg_scene)

    pg_scene.drained(len(results))
    assert version(pg_scene.url) == NEXT
    assert len(pg_scene.marks("load")) == len(results)
    assert old.poll() is restarted.poll() is None


def test_old_workers_drain_and_exit_after_an_upgrade_that_does_not_serve_them(pg_scene):
    old = pg_scene.worker("--lease", 3)
    with load(pg_scene) as results:
        upgrade(pg_scene.url, serves_from=NEXT)
        restarted = pg_scene.worker()
        assert old.wait(60) == restarted.wait(60) == 1

    [sentence] = restarted.output.splitlines()
    assert f"is at version {NEXT}" in sentence and "upgrade" in sentence
    assert sentence in old.output
    with pytest.raises(SchemaError):
        verify_schema(pg_scene.url)
    counts, ran = pg_scene.app.monitor.counts(), len(pg_scene.marks("load"))
    assert (counts[JobState.SUCCEEDED], counts[JobState.PENDING]) == (ran, len(results) - ran)


def test_an_upgrade_that_waits_for_an_open_enqueue_lets_the_workers_through(pg_scene):
    pg_scene.worker()
    waiting = "SELECT 1 FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND NOT granted"
    with ThreadPoolExecutor() as pool, load(pg_scene) as results:
        with psycopg.connect(pg_scene.url) as connection:
            results.append(pg_scene.jobs.quick.using(tx=connection).enqueue("load"))
            upgrading = pool.submit(upgrade, pg_scene.url, SCHEMA_VERSION)
            wait_until(lambda: connection.execute(waiting).fetchone())
            runs_more(pg_scene)
            assert not upgrading.done()
        upgrading.result()
        runs_more(pg_scene)

    pg_scene.drained(len(results))
    assert version(pg_scene.url) == NEXT
    assert len(pg_scene.marks("load")) == len(results)


def test_an_upgrade_gives_up_on_a_transaction_that_never_ends(pg_scene, monkeypatch):
    monkeypatch.setattr(script, "PATIENCE", 0)
    with psycopg.connect(pg_scene.url) as connection:
        job = pg_scene.jobs.quick.using(tx=connection).enqueue("a")
        with pytest.raises(StoreUnavailable, match="An open transaction .* still works as it did"):
            upgrade(pg_scene.url, SCHEMA_VERSION)

    assert version(pg_scene.url) == SCHEMA_VERSION
    assert pg_scene.job(job).state is JobState.PENDING
