"""One worker over several shards."""

import asyncio
import threading
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from backwave import (
    CheckpointError,
    JobState,
    PermanentFailure,
    PostgresStore,
    Retry,
    StoreUnavailable,
    Strict,
    UnsupportedTransaction,
    WorkerGroup,
    current_job,
    postgres,
)
from backwave.core.instants import MINUTE
from backwave.core.sharded import machine
from backwave.core.sharded import shard as shard_machine
from backwave.postgres import migrator
from support.apps import Clock, working
from support.postgres import scratch_database, url_with
from support.proxy import Proxy
from support.waiting import wait_until


def slots(concurrency, **settings):
    return {"groups": [WorkerGroup("g", Strict("default"), concurrency=concurrency, **settings)]}


def holding(app):
    """A job that runs until it is let go, and the count of those that run now on each shard."""
    running, go = Counter(), threading.Event()

    @app.job("hold")
    async def hold() -> None:
        running[current_job().shard] += 1
        while not go.is_set():
            await asyncio.sleep(0.005)
        running[current_job().shard] -= 1

    return hold, running, go


def test_a_burst_follows_jobs_from_shard_to_shard(two):
    app, seen = two.app, []

    @app.job("hop")
    def hop(left: int) -> None:
        here = current_job().shard
        assert two.note.enqueue(left).shard == here == app.monitor.job(current_job().id).shard
        if left:
            hop.using(shard="us" if here == "eu" else "eu").enqueue(left - 1)

    @app.observer("hops", states=[JobState.SUCCEEDED])
    def observe(transition) -> None:
        if transition.name == "hop":
            seen.append((transition.shard, app.job_named("note").enqueue(value=9).shard))

    app.queue("default", limit=3)
    hop.using(shard="eu").enqueue(2)
    app.run(burst=True)
    assert sorted(two.ran) == [("eu", 0), ("eu", 2), ("eu", 9), ("eu", 9), ("us", 1), ("us", 9)]
    assert sorted(seen) == [("eu", "eu"), ("eu", "eu"), ("us", "us")]
    for shard in map(app.shard, app.shards):
        assert ([each.limit for each in shard.monitor.queues()], shard.monitor.workers()) == (
            [3],
            [],
        )


def test_durable_jobs_and_schedules_stay_within_their_shard(two, urls, connect):
    app = two.app

    @app.job("story")
    def story() -> int:
        job = current_job()
        other = "us" if job.shard == "eu" else "eu"
        with pytest.raises(CheckpointError, match=f"not on shard '{other}'"):
            job.gather("away", [two.note.using(shard=other).prepare()])
        total = sum(job.gather("all", [two.note.prepare(job.receive("n", int))] * 2))
        for write in (lambda tx: job.checkpoint_in(tx, "step", int), job.complete_in):
            with pytest.raises(UnsupportedTransaction):
                write(wrong := connect(urls[other]))
            wrong.rollback()
        job.complete_in(right := connect(urls[job.shard]), total)
        right.commit()
        return 0

    app.schedule("tick", 0.05, two.note.prepare(-1), overlap=False)
    eu, us = (story.using(shard=name).enqueue() for name in app.shards)
    with working(app):
        app.signal(eu, "n", 1)
        app.signal(us.job_id, "n", 10, tx=(tx := connect(urls["us"])))
        tx.commit()
        assert [app.wait(each, 60).output for each in (eu, us)] == [2, 20]
        wait_until(lambda: {("eu", -1), ("us", -1)} <= {*two.ran})


def test_slots_are_shared_evenly_and_none_idles(build, urls, monkeypatch):
    # A shard that is slow to open or to claim loses its share, which test_sharing.py covers.
    monkeypatch.setattr(machine, "OPENING", MINUTE)
    monkeypatch.setattr(shard_machine, "PATIENCE", MINUTE)
    app = build(urls, **slots(6)).app
    hold, running, go = holding(app)
    app.shard("eu").enqueue_many([hold.prepare()] * 10)
    last = app.shard("us").enqueue_many([hold.prepare()] * 10)[:3]
    with working(app):
        wait_until(lambda: running.total() == 6)
        assert running == {"eu": 3, "us": 3}
        app.shard("us").admin.cancel_many(queue="default")
        wait_until(lambda: running["eu"] == 6)
        assert {app.wait(each).state for each in last} == {JobState.CANCELLED}
        assert app.shard("eu").monitor.counts()[JobState.LEASED] == 6
        go.set()


def test_shards_that_are_down_or_not_migrated_are_picked_up_later(
    build, new_database, pg_server, exits, caplog
):
    proxy = exits.enter_context(Proxy(down := new_database()))
    empty = exits.enter_context(scratch_database(pg_server))
    three = build({"down": proxy.dsn, "empty": empty, "up": new_database()})
    build(down).note.enqueue(1)
    proxy.refuse()
    three.note.using(shard="up").enqueue(0)
    three.app.run(burst=True)
    assert three.ran == [("up", 0)]
    with working(three.app):
        assert three.app.wait(three.note.using(shard="up").enqueue(2), 60).output == 2
        proxy.restore()
        postgres.migrate(empty)
        three.note.using(shard="empty").enqueue(3)
        wait_until(lambda: len(three.ran) == 4)
    assert sorted(three.ran) == [("down", 1), ("empty", 3), ("up", 0), ("up", 2)]
    assert "Shard 'down': Cannot connect" in caplog.text
    assert "Shard 'empty': " in caplog.text and "backwave migrate" in caplog.text


def test_a_worker_that_can_serve_no_shard_says_so(build, new_database, exits):
    proxies = {name: exits.enter_context(Proxy(new_database())) for name in ("a", "b")}
    for proxy in proxies.values():
        proxy.refuse()
    with pytest.raises(StoreUnavailable, match=r"No shard can be served\. Shard 'a'"):
        build({name: proxy.dsn for name, proxy in proxies.items()}).app.run(burst=True)


def test_a_frozen_shard_costs_the_others_no_slot_and_no_lease(build, new_database, exits):
    proxy = exits.enter_context(Proxy(frozen := new_database()))
    two = build({"frozen": proxy.dsn, "up": new_database()}, **slots(2, poll_interval=0.1))
    hold, running, go = holding(two.app)
    with working(two.app):
        held = hold.using(shard="up").enqueue()
        wait_until(lambda: running["up"] and two.app.shard("frozen").monitor.workers())
        proxy.swallow(b"SELECT")
        build(frozen).note.enqueue(-1)
        renewed_until = two.app.monitor.job(held).lease_expires_at + timedelta(seconds=0.5)
        while two.app.monitor.job(held).lease_expires_at <= renewed_until:
            assert two.app.wait(two.note.using(shard="up").enqueue(1), 8).output == 1
        assert ("frozen", -1) not in two.ran
        proxy.restore()
        wait_until(lambda: ("frozen", -1) in two.ran)
        go.set()
        assert two.app.wait(held, 60).attempt == 1


def test_schemas_share_a_pool_and_a_listener_and_a_locked_one_stops_no_other(
    build, pg_dsn, connect, exits
):
    url = url_with(pg_dsn, application_name="shared")
    stores = {name: PostgresStore(url, schema=name, pool_size=3) for name in ("backwave", "b", "c")}
    for name, store in stores.items():
        postgres.migrate(pg_dsn, schema=name)
        exits.enter_context(store)
    three, older = build(stores, **slots(4, poll_interval=600)), set(threading.enumerate())
    watcher = exits.enter_context(psycopg.connect(pg_dsn, autocommit=True))

    def sessions(where):
        ours = "application_name = 'shared' AND datname = current_database()"
        counted = f"SELECT count(*) FROM pg_stat_activity WHERE {ours} AND {where}"
        return watcher.execute(counted).fetchone()[0]

    with working(three.app):
        wait_until(lambda: all(three.app.shard(name).monitor.workers() for name in stores))
        for n, name in enumerate([*stores] * 2):  # With no poll, only a hint can start these.
            options = {"tags": ["t"]} if n > 2 else {}
            three.app.wait(three.note.using(shard=name, **options).enqueue(), 60)
        wait_until(lambda: sessions("true") <= 4)
        threads = set(threading.enumerate()) - older
        assert sum(thread.name == "backwave-listen" for thread in threads) == 1
        (locker := connect(pg_dsn)).execute("LOCK b.live")
        readers = [threading.Thread(target=three.app.shard("b").monitor.jobs) for _ in range(5)]
        for reader in readers:
            reader.start()
        wait_until(lambda: sessions("wait_event_type = 'Lock'") >= 2)
        assert three.app.wait(three.note.using(shard="c").enqueue(7), 8).output == 7
        assert sessions("wait_event_type = 'Lock'") == 2
        locker.rollback()
        for reader in readers:
            reader.join()


def test_one_thread_notices_the_commits_to_all_files(build, tmp_path):
    def watchers():
        return {thread for thread in threading.enumerate() if thread.name == "backwave-watch"}

    urls, before = {name: f"sqlite:///{tmp_path / name}" for name in "abc"}, watchers()
    app, producer = build(urls, **slots(2, poll_interval=600)).app, build(urls)
    with working(app):
        for name in [*urls] * 2:  # With no poll, only a hint can start the later ones.
            app.wait(producer.note.using(shard=name).enqueue(), 60)
        assert len(watchers() - before) == 1
    assert watchers() <= before


def test_schemas_migrate_in_turn_and_one_that_is_up_to_date_does_not_wait(
    build, new_database, exits, monkeypatch
):
    url = new_database()
    real, migrating, at_once, go = migrator.apply, [], [], threading.Event()

    def apply(address, schema, *rest):
        migrating.append(schema)
        at_once.append([*migrating])
        go.wait(60)
        real(address, schema, *rest)
        migrating.remove(schema)

    monkeypatch.setattr(migrator, "apply", apply)
    stores = {
        name: exits.enter_context(PostgresStore(url, schema=name, auto_migrate=True))
        for name in ("a", "b", "backwave")
    }
    three = build(stores)
    exits.callback(go.set)
    with working(three.app):
        wait_until(lambda: migrating)
        three.app.wait(three.note.using(shard="backwave").enqueue(), 60)
        go.set()
        wait_until(lambda: all(three.app.shard(name).monitor.workers() for name in stores))
    assert {tuple(each) for each in at_once} == {("a",), ("b",)}


def test_a_job_is_not_blamed_for_a_crash_that_another_shards_job_caused(urls, processes, build):
    (processes.folder / "deadly.py").write_text(
        f"""
import os, threading, time
from backwave import App, Retry, current_job
app, both = App({urls!r}), threading.Barrier(2)

@app.job("once", retry=Retry(max_attempts=1))
def once() -> None:
    both.wait()
    os._exit(9)
"""
    )
    clock = Clock(datetime.now(UTC))
    app = build(urls, clock=clock, **slots(2, poll_interval=0.05)).app
    once = app.job("once", retry=Retry(max_attempts=1))(lambda: None)
    jobs = [once.using(shard=name).enqueue() for name in app.shards]
    assert processes.worker("deadly:app").wait(60) == 9
    clock.advance(hours=1)
    with working(app):
        assert [app.wait(each, 60).state for each in jobs] == [JobState.SUCCEEDED] * 2


def test_isolated_handlers_use_their_own_shard(urls, processes, build):
    (processes.folder / "apart.py").write_text(
        f"""
import os, sqlite3, psycopg
from backwave import App, current_job
URLS = {urls!r}
app = App(URLS)

def connect(url):
    return sqlite3.connect(url[10:]) if url.startswith("sqlite") else psycopg.connect(url)

@app.job("apart", isolate=True)
def apart() -> None:
    job, note = current_job(), app.job_named("note")
    other = "us" if job.shard == "eu" else "eu"
    tx = connect(URLS[other])
    shards = [job.shard, note.enqueue(value=1).shard, note.using(tx=tx).enqueue(value=2).shard]
    tx.commit()
    shards.append(job.checkpoint("step", lambda: current_job().shard))
    job.complete_in(tx := connect(URLS[job.shard]), shards)
    tx.commit()
"""
    )
    app = build(urls).app
    eu, us = (app.job_named("apart").using(shard=name).enqueue() for name in app.shards)
    assert processes.worker("apart:app", "--burst").wait(60) == 0
    assert app.monitor.job(eu).output == ["eu", "eu", "us", "eu"]
    assert app.monitor.job(us).output == ["us", "us", "eu", "us"]
    for name in app.shards:
        notes = app.shard(name).monitor.jobs(name="note")
        assert sorted(job.arguments["value"] for job in notes) == [1, 2]


def test_what_is_logged_about_a_job_names_its_shard(build, tmp_path, caplog):
    app = build({name: f"sqlite:///{tmp_path / name}.db" for name in ("eu", "us")}).app

    @app.job("swallow")
    def swallow():
        with suppress(PermanentFailure):
            raise PermanentFailure("no")
        return {1: datetime.now(UTC)}

    @app.observer("audit", states=[JobState.SUCCEEDED])
    def audit(transition) -> None:
        raise RuntimeError

    swallow.using(shard="us").enqueue()
    app.run(burst=True)
    assert "Job 1 ('swallow') of shard 'us' raised PermanentFailure" in caplog.text
    assert "The output of job 1 ('swallow') of shard 'us' is stored" in caplog.text
    assert "first on job 1 of shard 'us' becoming succeeded" in caplog.text


def test_the_log_of_a_kill_names_the_shard(build, tmp_path, processes):
    urls = {name: f"sqlite:///{tmp_path / name}.db" for name in ("eu", "us")}
    (processes.folder / "deaf.py").write_text(
        f"""
import threading
from backwave import App, current_job
app = App({urls!r})

@app.job("deaf", isolate=True, kill_grace=0.01)
def deaf() -> None:
    app.admin.cancel(current_job().id)
    threading.Event().wait()
"""
    )
    build(urls).app.job_named("deaf").using(shard="us").enqueue()
    worker = processes.worker("deaf:app", "--burst", "--children", 1, "--poll-interval", 0.05)
    assert worker.wait(60) == 0
    assert "Job 1 ('deaf') of shard 'us' was told to stop (cancelled)" in worker.output
