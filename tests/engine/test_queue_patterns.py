"""Groups that serve queues by pattern."""

import re
from collections import Counter
from itertools import product

import psycopg
import pytest

from backwave import App, Strict, Weighted, current_job
from backwave.app import declarations_of
from backwave.core.dispatch import dispatch_for
from backwave.core.queue_patterns import QueuePatterns
from backwave.store.base import engine_of
from backwave.testing import Harness
from backwave.worker.process import run_worker
from backwave.worker.runtime import Worker
from support.apps import working


def noting_job(app):
    ran = []

    @app.job("note")
    async def note():
        ran.append(current_job().queue)

    def fill(counts):
        calls = [note.using(queue=queue).prepare() for queue, n in counts.items() for _ in range(n)]
        return app.enqueue_many(calls)

    return fill, ran


@pytest.mark.parametrize("concurrency", [1, 4])
def test_a_strict_pattern_is_one_rank_whose_queues_take_turns(make_app, concurrency):
    app = make_app(policy=Strict("urgent", "t-*", "bulk"), concurrency=concurrency)
    fill, ran = noting_job(app)
    fill({"bulk": 3, "t-a": 20, "t-b": 5, "t-c": 1, "urgent": 2, "other": 1})
    app.run(burst=True)
    assert (ran[:2], ran[-3:], len(ran)) == (["urgent"] * 2, ["bulk"] * 3, 31)
    assert Counter(ran[2:14]) == {"t-a": 6, "t-b": 5, "t-c": 1}


def test_each_match_has_the_patterns_weight_unless_it_is_named(make_app):
    app = make_app(policy=Weighted({"t-*": 1, "t-big": 3}), concurrency=1)
    fill, ran = noting_job(app)
    fill({"t-a": 6, "t-b": 6, "t-big": 18})
    app.run(burst=True)
    assert Counter(ran[:20]) == {"t-a": 4, "t-b": 4, "t-big": 12}


def test_a_new_queue_is_served_on_its_hint(make_app):
    app = make_app(policy=Strict("t-*"), poll_interval=3_600)
    fill, _ = noting_job(app)
    with working(app):
        for queue in ("t-a", "t-b", "t-a"):
            [job] = fill({queue: 1})
            assert app.wait(job, timeout=60).state == "succeeded"


def test_a_paused_match_holds_up_no_lower_rank(make_app):
    app = make_app(policy=Strict("t-*", "bulk"))
    fill, ran = noting_job(app)
    fill({"t-a": 1, "t-b": 1, "bulk": 1})
    for queue in ("t-a", "t-b"):
        app.admin.pause(queue)
    app.run(burst=True)
    assert ran == ["bulk"]


def test_the_harness_serves_a_queue_that_a_handler_makes(make_app):
    app = make_app(policy=Strict("t-*"))
    fill, ran = noting_job(app)
    with Harness(app) as harness:
        app.job("start", queue="t-a")(lambda: fill({"t-b": 2}) and None).enqueue()
        harness.advance(1)
    assert ran == ["t-b"] * 2


NAMES = ["ab", "a*b", "axb", r"a\*b", r"a\xb", "a.b", "a\nb", "ab\n", "xab"]


@pytest.mark.parametrize(
    ("entry", "served"),
    [
        ("a*b", NAMES[:7]),
        (r"a\*b", ["a*b", r"a\*b"]),
        (r"a\\*b", [r"a\*b", r"a\xb"]),
        (r"a\**", ["a*b"]),
        (r"a\xb", [r"a\xb"]),
        ("a.*", ["a.b"]),
    ],
)
def test_only_a_bare_star_is_special_and_an_entry_serves_the_queue_it_spells(entry, served):
    patterns = QueuePatterns([entry])
    assert [name for name in NAMES if patterns.entry_for(name)] == served
    assert entry in patterns.resolve([entry])[entry]


def test_postgresql_reads_the_announced_patterns_alike(pg_dsn):
    patterns = QueuePatterns(["a*b", r"a\\*b", "a.*", "é (*) #-*"])
    with psycopg.connect(pg_dsn) as connection:
        for regex, name in product(patterns.regexes, [*NAMES, "é (1) #-2"]):
            [found] = connection.execute("SELECT %s ~ %s", (name, regex)).fetchone()
            assert found == bool(re.match(regex, name, re.DOTALL)), (regex, name)


def test_a_jobs_own_queue_is_no_pattern_and_lists_no_queues(make_store, monkeypatch):
    app = App(make_store())
    monkeypatch.setattr(engine_of(app.store).raw_backend, "waiting_queues", None)
    job = app.job("starred", queue="a*b")(lambda: None)
    results = [job.enqueue(), job.using(queue="axb").enqueue()]
    app.run(burst=True)
    assert [app.monitor.job(each).state for each in results] == ["succeeded", "pending"]


def test_the_queues_option_takes_patterns(make_store):
    app = App(make_store())
    fill, ran = noting_job(app)
    fill({"t-a": 2, "t-b": 2, "default": 1})
    run_worker(Worker(declarations_of(app).plan(queues=["t-*"], concurrency=1), burst=True))
    assert ran == ["t-a", "t-b"] * 2


def test_a_stream_of_new_queues_starves_no_old_one():
    dispatch, turns = dispatch_for(Strict("*")), []
    waiting = ["z"]
    for n in range(40):
        waiting.append(f"new-{n}")
        dispatch.found(waiting)
        queue, _ = dispatch.plan(1)[0]
        dispatch.served(queue, 1, 1)
        turns.append(queue)
        if queue != "z":
            waiting.remove(queue)
    assert turns.count("z") > 4 and len(set(turns)) > 20
