"""Queue limits, key limits and rates, across workers."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

from backwave import App
from support.waiting import wait_until

WORKER = """
import os, pathlib, time
from backwave import App, current_job

app = App(os.environ["URL"])

@app.job("work")
def work(hangs):
    if hangs and current_job().attempt == 1:
        pathlib.Path("holder").write_text(str(os.getpid()))
        time.sleep(600)
"""


class Gauge:
    """The most handlers that ever ran at once, by key."""

    def __init__(self):
        self.running, self.most = [], Counter()

    def declare(self, apps):
        async def work(key=None):
            self.running.append(key)
            self.most |= Counter({key: self.running.count(key), "all": len(self.running)})
            await asyncio.sleep(0.005)
            self.running.remove(key)

        for app in apps:
            job = app.job("work")(work)
        return job


def test_a_limit_of_one_holds_on_eight_workers_as_ever_earlier_jobs_arrive(make_app, all_working):
    apps, gauge = [make_app() for _ in range(8)], Gauge()
    work, now = gauge.declare(apps), datetime.now(UTC)
    apps[0].admin.set_limit("default", 1)
    with all_working(apps):
        for n in range(30):
            work.using(due_at=now - timedelta(hours=n)).enqueue()
        wait_until(lambda: apps[0].monitor.counts()["succeeded"] == 30)
    assert gauge.most["all"] == 1


def test_a_limited_queue_drains_after_its_holder_is_killed(app, database_url, processes, tmp_path):
    (tmp_path / "limited.py").write_text(WORKER)
    work = app.job("work")(lambda hangs: None)
    app.admin.set_limit("default", 1)
    first, *others = app.enqueue_many([work.prepare(n == 0) for n in range(5)])
    options = ("--lease", 1, "--poll-interval", 0.05)
    holder = processes.worker("limited:app", *options, URL=database_url)
    wait_until((tmp_path / "holder").exists)
    holder.kill()
    processes.worker("limited:app", "--poll-interval", 0.05, URL=database_url)
    wait_until(lambda: app.monitor.counts()["succeeded"] == 5)
    lost = next(t for t in app.monitor.history(first) if t.cause == "lease_expired")
    assert app.monitor.job(first).attempt > 1
    assert all(app.monitor.job(other).started_at >= lost.at for other in others)


def test_a_key_limit_holds_on_four_workers(make_app, all_working):
    apps, gauge = [make_app() for _ in range(4)], Gauge()
    work = gauge.declare(apps)
    apps[0].admin.set_key_limit("default", 2)
    with all_working(apps):
        apps[0].enqueue_many(work.using(limit_key=key).prepare(key) for key in sorted("abc" * 30))
        wait_until(lambda: apps[0].monitor.counts()["succeeded"] == 90)
    assert max(gauge.most[key] for key in "abc") == 2
    assert gauge.most["all"] > 2


def test_a_key_limit_spares_other_keys_and_keyless_jobs_and_can_be_lifted(app, h):
    @app.job("slow")
    async def slow():
        await asyncio.sleep(1_000)

    app.admin.set_key_limit("default", 2)
    slow.using(limit_key="b", delay=86_400).enqueue()
    app.enqueue_many(slow.using(limit_key=key).prepare() for key in [*"aaaaab", None, None, None])

    def running():
        h.run()
        return Counter(job.limit_key for job in app.monitor.jobs(state="leased"))

    assert running() == {"a": 2, "b": 1, None: 3}
    app.admin.set_key_limit("default", None)
    assert running() == {"a": 5, "b": 1, None: 3}


def test_a_rate_allows_no_more_in_any_stretch_and_wastes_none(app, h):
    start, ran = h.now, []
    note = app.job("note")(lambda: ran.append((h.now - start).total_seconds()))
    app.admin.set_rate("default", 3, per=60)
    note.enqueue()
    h.advance(50)
    app.enqueue_many([note.prepare()] * 8)
    h.advance(120)
    assert ran == [0, 50, 50, 60, 110, 110, 120, 170, 170]
    app.admin.set_rate("default", None)
    app.enqueue_many([note.prepare()] * 8)
    h.run()
    assert ran[9:] == [170] * 8


def test_a_rate_is_shared_by_four_workers(make_app, make_store, all_working, clock):
    apps, ran = [make_app(clock=clock, concurrency=3) for _ in range(4)], Counter()

    async def note():
        pass

    for app in apps:
        job = app.job("note")(note)
    App(make_store()).admin.set_rate("default", 10, per=60)
    app.enqueue_many([job.prepare()] * 35)
    for done in (10, 20, 30, 35):
        with all_working(apps):
            wait_until(lambda: app.monitor.counts()["succeeded"] >= done)  # noqa: B023
        clock.advance(seconds=60)
    ran.update(each.started_at for each in app.monitor.jobs())
    assert [ran[at] for at in sorted(ran)] == [10, 10, 10, 5]
