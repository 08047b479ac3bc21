"""Which jobs a worker takes, in what order, and how many."""

import asyncio
import threading
from collections import Counter
from contextlib import ExitStack

import psycopg
import pytest

from backwave import App, Bounds, JobState, Strict, Weighted, WorkerGroup
from support.apps import working
from support.waiting import wait_until
from tests.engine.stories import echo_job, standing, succeeded


class Gate:
    """A handler that holds its slot until the gate opens, and counts how many did so at once."""

    def __init__(self):
        self.opened, self.inside, self.most = threading.Event(), set(), 0

    def handler(self, n: int):
        self.inside.add(n)
        self.most = max(self.most, len(self.inside))
        self.opened.wait(60)
        self.inside.remove(n)


def fill(app, echo, **depths):
    for queue, depth in depths.items():
        app.enqueue_many([echo.using(queue=queue).prepare(queue)] * depth)


def test_jobs_run_by_due_time_and_then_in_enqueue_order(make_app, clock):
    app = make_app(concurrency=3)
    echo = echo_job(app)
    delays = [5, 0, 9, 5, 0, 2, 5, 0, 2, 9]
    for n, delay in enumerate(delays):
        echo.using(delay=delay).enqueue([delay, n])
    clock.advance(seconds=9)
    app.run(burst=True)
    assert echo.ran == sorted([delay, n] for n, delay in enumerate(delays))


def test_workers_with_several_pumps_share_out_every_job_once(make_app):
    apps = [make_app(concurrency=8, pumps=2) for _ in range(3)]
    jobs = [echo_job(app) for app in apps]
    with ExitStack() as stack:
        for app in apps:
            stack.enter_context(working(app))
        apps[0].enqueue_many(jobs[0].prepare(n) for n in range(1_000))
        wait_until(lambda: succeeded(apps[0]) == 1_000)
    assert sorted(n for job in jobs for n in job.ran) == list(range(1_000))


def test_a_claim_waits_neither_for_a_locked_job_nor_for_a_queue_without_rules(pg_app, pg_dsn):
    echo = echo_job(pg_app)
    pg_app.admin.pause("default")
    pg_app.admin.resume("default")
    first, _ = echo.enqueue("locked"), echo.enqueue("free")
    with psycopg.connect(pg_dsn) as other:
        other.execute("SELECT FROM backwave.live WHERE id = %s FOR UPDATE", [first.job_id])
        other.execute("SELECT FROM backwave.queues FOR UPDATE")
        with working(pg_app):
            wait_until(lambda: echo.ran)
    assert echo.ran[0] == "free"
    with psycopg.connect(pg_dsn) as other:
        query = "SELECT proname, prosrc FROM pg_proc WHERE pronamespace = 'backwave'::regnamespace"
        bodies = dict(other.execute(query).fetchall())
    assert "pg_advisory_lock" not in bodies.pop("hint_queue")  # Hints only try for theirs.
    source = " ".join(bodies.values()).lower()
    assert "skip locked" in source
    assert "advisory" not in source
    assert "lock table" not in source


def test_a_late_commit_is_not_overtaken_for_ever_by_a_queue_that_never_empties(pg_app, pg_dsn):
    app = App(pg_app.store, groups=[WorkerGroup("one", Strict("default"), concurrency=1)])
    late = echo_job(app)

    @app.job("refill")
    def refill():
        refill.enqueue()

    with psycopg.connect(pg_dsn) as tx:
        late.using(tx=tx).enqueue()
        app.enqueue_many([refill.prepare()] * 5)
        with working(app):
            wait_until(lambda: succeeded(app) > 2)
            tx.commit()
            assert wait_until(lambda: late.ran) == [None]


def test_a_pause_binds_every_worker_and_only_its_own_queue(app, make_app):
    worker = make_app(policy=Strict("held", "free"))
    echo = echo_job(worker)
    app.admin.pause("held")
    fill(worker, echo, held=2, free=1)
    worker.run(burst=True)
    assert echo.ran == ["free"]
    app.admin.resume("held")
    worker.run(burst=True)
    assert echo.ran == ["free", "held", "held"]


def test_a_limit_binds_all_workers_together_until_it_is_lifted(app, make_app):
    gate, workers = Gate(), [make_app(policy=Strict("default", "after"), pumps=2) for _ in range(3)]
    jobs = [worker.job("gated")(gate.handler) for worker in workers]
    markers = [echo_job(w, f"marker-{n}", queue="after") for n, w in enumerate(workers)]
    app.admin.set_limit("default", 2)
    with ExitStack() as stack:
        for worker in workers:
            stack.enter_context(working(worker))
        stack.callback(gate.opened.set)
        app.enqueue_many(jobs[0].prepare(n) for n in range(10))
        # A worker reaches its marker only by way of the limited queue.
        for marker in markers:
            app.wait(marker.enqueue(), 60)
        wait_until(lambda: len(gate.inside) >= 2)
        assert app.monitor.counts("default")[JobState.LEASED] == gate.most == 2
        app.admin.set_limit("default", None)
        wait_until(lambda: len(gate.inside) == 10)


@pytest.mark.parametrize("pumps", [1, 4])
def test_a_group_holds_no_more_jobs_than_it_has_slots_and_delays_no_other(make_store, clock, pumps):
    groups = [
        WorkerGroup("narrow", Strict("default"), concurrency=3, pumps=pumps, poll_interval=0.01),
        WorkerGroup("other", Strict("other")),
    ]
    app, gate = App(make_store(), groups=groups, clock=clock), Gate()
    gated, marker = app.job("gated")(gate.handler), echo_job(app, queue="other")
    app.enqueue_many(gated.prepare(n) for n in range(30))
    with working(app):
        wait_until(lambda: len(gate.inside) >= 3)
        for _ in range(3):
            app.wait(marker.enqueue(), 60)
        leased = app.monitor.counts("default")[JobState.LEASED]
        gate.opened.set()
        wait_until(lambda: succeeded(app) == 33)
    assert leased == gate.most == 3


def test_strict_serves_a_queue_only_while_those_before_it_are_empty(make_app):
    app = make_app(policy=Strict("high", "empty", "low"), concurrency=1)
    echo = echo_job(app)

    @app.job("escalate", queue="low")
    def escalate():
        echo.using(queue="high").enqueue("urgent")

    fill(app, echo, low=2)
    escalate.enqueue()
    fill(app, echo, low=2, high=3, unserved=1)
    app.run(burst=True)
    assert echo.ran == ["high"] * 3 + ["low"] * 2 + ["urgent"] + ["low"] * 2


@pytest.mark.parametrize("concurrency", [1, 8])
def test_weighted_shares_by_weight_without_chance_and_never_idles(make_app, concurrency):
    # With an hour between polls, a worker that idled beside due work would not finish.
    policy = Weighted({"a": 3, "b": 1, "empty": 4})
    app = make_app(policy=policy, concurrency=concurrency, poll_interval=3_600)
    echo = echo_job(app)
    fill(app, echo, b=60, a=60)
    with working(app):
        wait_until(lambda: len(echo.ran) == 120)
    for served in range(8, 65, 8):
        assert abs(Counter(echo.ran[:served])["b"] - served / 4) <= min(concurrency, 3)


def test_without_groups_every_declared_queue_and_the_default_are_served(make_store):
    app = App(make_store())
    echo = echo_job(app, queue="declared")
    fill(app, echo, declared=1, default=1)
    unserved = echo.using(queue="other").enqueue()
    app.run(burst=True)
    assert sorted(echo.ran) == ["declared", "default"]
    assert standing(app, unserved) == ("pending", 0, 0)


def test_a_claim_is_clamped_to_max_claim_batch_and_the_slots_still_fill(make_store):
    app, together = App(make_store(bounds=Bounds(max_claim_batch=2))), asyncio.Barrier(7)

    @app.job("meet")
    async def meet():
        await together.wait()

    jobs = app.enqueue_many([meet.prepare()] * 7)
    app.run(burst=True)
    claims = Counter(app.monitor.job(job).started_at for job in jobs)
    assert sorted(claims.values()) == [1, 2, 2, 2]
