import asyncio
import threading
import time
from datetime import timedelta
from itertools import pairwise

import pytest

from backwave import (
    App,
    Bounds,
    ConfigurationError,
    HistoryPolicy,
    JobState,
    Retention,
    Retry,
    Snooze,
    Strict,
    WorkerGroup,
    current_job,
)
from backwave.testing import Harness
from support.apps import working
from support.waiting import wait_until

DYING_WORKER = """
import os
from backwave import App

app = App(os.environ["URL"])
app.job("note")(lambda: None)
app.observer("audit", states=["succeeded"])(lambda transition: os._exit(9))
"""


@pytest.fixture
def seen():
    return []


def backlog(app):
    return {observer.name: observer.backlog for observer in app.monitor.observers()}


def test_each_observer_gets_the_transitions_that_it_asked_for(app, h, seen):
    dead = []
    app.observer("all")(seen.append)

    @app.observer("dead", states=[JobState.DEAD_LETTERED])
    async def page(transition):
        await asyncio.sleep(0)
        dead.append(transition)

    failing = app.job("failing", retry=Retry(2, backoff=5))(lambda: 1 / 0)
    parent = failing.enqueue()
    child = failing.using(after=parent).enqueue()
    h.advance(60)
    histories = app.monitor.history(parent), app.monitor.history(child)
    assert sorted(seen, key=lambda t: t.job_id) == [*histories[0], *histories[1]]
    assert dead == histories[0][-1:]
    assert "ZeroDivisionError" in dead[0].detail
    assert backlog(app) == {"all": 0, "dead": 0}


def test_trimming_purging_and_restarts_lose_no_transition(make_store, seen):
    def build():
        store = make_store(bounds=Bounds(max_transitions_per_job=2))
        return App(store, retention=Retention(succeeded=0))

    def restless():
        if current_job().attempt < 4:
            raise Snooze(0)

    observing, unaware = build(), build()
    observing.observer("audit", states=["leased", "succeeded"])(seen.append)
    unaware.job("restless")(restless)
    job = observing.job("restless")(restless).enqueue()
    for _ in range(2):
        unaware.run(burst=True)
    assert (unaware.monitor.job(job), seen) == (None, [])
    observing.run(burst=True)
    assert sorted((t.state, t.attempt) for t in seen) == [
        *(("leased", attempt) for attempt in (1, 2, 3, 4)),
        ("succeeded", 4),
    ]


def test_a_transition_is_delivered_only_if_its_transaction_commits(app, h, tx, seen):
    app.observer("audit", states=["pending"])(seen.append)
    note = app.job("note")(lambda: None)
    h.run()
    note.using(tx=tx).enqueue()
    tx.rollback()
    kept = note.using(tx=tx).enqueue()
    tx.commit()
    h.run()
    assert [t.job_id for t in seen] == [kept.job_id]


@pytest.mark.parametrize("raised", [SystemExit(), asyncio.CancelledError(), ValueError("\0")])
def test_a_poison_transition_is_retried_for_ever_and_blocks_no_other(seen, raised):
    app, tries = App("sqlite://"), []

    @app.observer("picky", states=["succeeded"])
    async def picky(transition):
        if transition.job_id == poison.job_id and len(tries) < 40:
            tries.append(h.now)
            raise raised
        seen.append(transition.job_id)

    with Harness(app, raise_errors=False) as h:
        poison, *others = app.enqueue_many([app.job("note")(lambda: None).prepare()] * 50)
        h.run()
        assert sorted(seen) == [job.job_id for job in others]
        h.advance(timedelta(days=1))
        assert (seen[49:], backlog(app)) == ([poison.job_id], {"picky": 0})
    gaps = [later - earlier for earlier, later in pairwise(tries)]
    assert gaps == sorted(gaps)
    assert gaps[0] <= timedelta(seconds=1) < gaps[-1] == timedelta(minutes=5)


def test_a_failing_and_a_hanging_observer_delay_no_job_and_no_other_observer(make_app, seen):
    app, release, failed = make_app(), threading.Event(), []

    @app.observer("flaky", states=["succeeded"])
    def flaky(transition):
        if transition.job_id not in failed:
            failed.append(transition.job_id)
            raise OSError

    app.observer("hanging", states=["succeeded"])(lambda transition: release.wait(120))
    app.observer("sound", states=["succeeded"])(seen.append)
    note = app.job("note")(lambda: None)
    with working(app):
        for _ in range(5):
            app.wait(note.enqueue(), timeout=60)
        wait_until(lambda: backlog(app) == {"flaky": 0, "hanging": 5, "sound": 0})
        release.set()
        wait_until(lambda: not any(backlog(app).values()))
    assert len(seen) == len(failed) == 5


def test_workers_share_the_deliveries(make_app, all_working, seen):
    apps = [make_app(concurrency=50) for _ in range(3)]
    for app in apps:
        app.observer("audit", states=["succeeded"])(seen.append)
        note = app.job("note")(lambda: None)
    with all_working(apps):
        jobs = app.enqueue_many([note.prepare()] * 600)
        wait_until(lambda: len(seen) >= 600 and backlog(app) == {"audit": 0})
    assert sorted(t.job_id for t in seen) == [job.job_id for job in jobs]


def test_a_slow_observer_gives_back_what_it_cannot_reach_within_the_lease(make_store, clock, seen):
    app = App(make_store(), groups=[WorkerGroup("g", Strict("idle"), lease=0.04)], clock=clock)

    @app.observer("slow", states=["pending"])
    def slow(transition):
        seen.append(backlog(app)["slow"])
        time.sleep(0.011)

    app.enqueue_many([app.job("note")(lambda: None).prepare()] * 4)
    app.run(burst=True)
    assert seen == [4, 3, 2, 1]


def test_a_delivery_outlives_the_process_that_died_making_it(
    make_store, database_url, processes, tmp_path, seen
):
    (tmp_path / "dying.py").write_text(DYING_WORKER)
    app = App(make_store(), groups=[WorkerGroup("g", Strict("default"), poll_interval=0.05)])
    app.observer("audit", states=["succeeded"])(seen.append)
    job = app.job("note")(lambda: None).enqueue()
    assert processes.worker("dying:app", "--lease", 1, URL=database_url).wait(120) == 9
    with working(app):
        wait_until(lambda: seen)
    assert [(t.job_id, t.state) for t in seen] == [(job.job_id, "succeeded")]


def test_a_burst_runs_the_job_that_an_observer_enqueues(app, seen):
    follow_up = app.job("follow-up")(lambda: seen.append("followed"))
    app.observer("chain", states=["dead_lettered"])(lambda transition: follow_up.enqueue())
    app.job("failing", retry=Retry(1))(lambda: 1 / 0).enqueue()
    app.run(burst=True)
    assert seen == ["followed"]


def test_an_observer_with_history_off_refuses_to_start(make_store):
    app = App(make_store(history=HistoryPolicy.OFF))
    app.job("note")(lambda: None)
    app.observer("audit")(print)
    with pytest.raises(ConfigurationError, match="'audit'.*OFF"):
        app.run(burst=True)
    with Harness(app) as h, pytest.raises(ConfigurationError, match="'audit'.*OFF"):
        h.run()
