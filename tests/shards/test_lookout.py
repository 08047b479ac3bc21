"""What stands in for the polls of many idle shards."""

import re

import psycopg

from backwave import JobState, PostgresStore, SchemaError, StoreUnavailable, current_job, postgres
from backwave.core.instants import SECOND
from backwave.core.records import Claimer, ClaimRequest, QueueQuota, Suspects
from backwave.postgres import lookout, sharing
from backwave.worker.sharded import runtime
from support.apps import Clock, working
from support.waiting import wait_until
from tests.shards.test_worker import slots

ONE_JOB = ClaimRequest(1, 300_000, 1, [QueueQuota("default", 1)], Suspects.SHARED)


def test_needs_poll_knows_each_kind_of_work(build, new_database):
    one = build(url := new_database(), clock=(clock := Clock()))
    app, note, backend = one.app, one.note, one.app.store._engine.backend
    now = app._app_context.now
    waits = app.job("waits")(lambda: current_job().receive("go", int, timeout=3_600))
    app.admin.set_budget("tokens", 1, per=3_600)

    def needs_poll(within=1):
        return backend.database.call("needs_poll", b"%d" % (now() + within * SECOND)) == b"t"

    def is_found_in_an_hour():
        return [needs_poll(3_599), needs_poll(3_600)] == [False, True]

    def finish():
        clock.advance(hours=1)
        app.run(burst=True)
        assert not needs_poll(10**6)

    note.using(debounce_key="k", delay=3_600).enqueue()
    assert is_found_in_an_hour()
    finish()

    parent = note.using(delay=7_200).enqueue()
    note.using(after=parent, expires_in=3_600).enqueue()
    app.run(burst=True)
    assert is_found_in_an_hour()
    app.admin.cancel(parent)
    finish()

    waiting = waits.enqueue()
    app.run(burst=True)
    assert is_found_in_an_hour()
    with psycopg.connect(url) as tx:
        app.signal(waiting, "go", 1, tx=tx)
    assert needs_poll()
    finish()

    (costly := note.using(cost={"tokens": 1})).enqueue()
    app.run(burst=True)
    costly.enqueue()
    assert not backend.claim(now(), Claimer("w", {"note": 3}), ONE_JOB).leases
    assert needs_poll()
    finish()

    app.schedules.add("hourly", "0 * * * *", note.prepare())
    assert is_found_in_an_hour()
    app.schedules.remove("hourly")

    app.enqueue_many([note.using(delay=7_200).prepare()] * 499)
    assert not needs_poll()
    note.using(delay=7_200).enqueue(), note.enqueue()
    assert needs_poll(), "The due job lies past those that it reads."


def test_a_dropped_schema_leaves_the_lookout_and_spare_connections_are_closed(
    build, new_database, exits, monkeypatch
):
    monkeypatch.setattr(runtime, "_FEW", 1)
    monkeypatch.setattr(sharing, "_SPARE_FOR", 0.01)
    monkeypatch.setattr(sharing, "_SPARE_AT_MOST", 0.01)
    postgres.migrate(url := new_database(), schema="gone")
    stores = {x: exits.enter_context(PostgresStore(url, schema=x)) for x in ("backwave", "gone")}
    app = build(stores, **slots(2, poll_interval=0.05)).app
    database = stores["backwave"]._engine.backend.database
    with working(app), psycopg.connect(url, autocommit=True) as sql:
        wait_until(lambda: len(database._lookout._watches) == 2)
        sql.execute("ALTER SCHEMA gone RENAME TO elsewhere")
        wait_until(lambda: [each.schema for each in database._lookout._watches] == ["backwave"])
        pool = database._pool
        lent = [pool.borrow(60) for _ in range(3)]
        for connection in lent:
            pool.give_back(connection)
        wait_until(lambda: sum(not connection.closed for connection in lent) <= 1)
        sql.execute("ALTER SCHEMA elsewhere RENAME TO gone")
        wait_until(lambda: len(database._lookout._watches) == 2)


def test_a_fault_in_one_look_has_only_its_own_schemas_polled():
    asked, faults = [], {"s12": SchemaError("Gone.")}

    def select(sql):
        asked.append(schemas := re.findall(r"s\d+(?=\W+needs_poll)", sql))
        for name in faults.keys() & schemas:
            raise faults[name]
        return "{" + ",".join("t" if name == "s3" else "f" for name in schemas) + "}"

    def polled():
        watches = [lookout.Watch(f"s{n}", int, int, 1, select) for n in range(25)]
        return [int(each.schema[1:]) for each in lookout._needing_poll(watches, 1)]

    assert polled() == [3, *range(10, 20)]
    faults["s12"] = StoreUnavailable("Down.")
    assert polled() == [3, *range(10, 25)]
    assert [len(each) for each in asked] == [10, 10, 5, 10, 10]


def test_among_many_shards_a_lookout_finds_all_that_sends_no_hint(
    build, new_database, exits, monkeypatch
):
    monkeypatch.setattr(runtime, "_FEW", 1)
    monkeypatch.setattr(runtime, "_SLOWER", 10**6)
    urls = {"a": new_database(), "b": new_database()}
    stores = {name: exits.enter_context(PostgresStore(urls[name], hints=False)) for name in urls}
    two, other = build(stores, **slots(2, poll_interval=0.02)), build(urls["a"])
    app, note, seen = two.app, two.note.using(shard="a"), []
    app.observer("o", states=[JobState.CANCELLED])(lambda transition: seen.append(transition))
    waits = app.job("waits")(lambda: current_job().receive("go", int))
    backend = stores["a"]._engine.backend
    now = app._app_context.now

    def wait_for_quiet():
        wait_until(lambda: backend.database.call("needs_poll", b"%d" % now()) == b"f")

    orphan = note.enqueue(1)
    assert backend.claim(now(), Claimer("dead", {"note": 3}), ONE_JOB).leases
    with working(app):
        assert app.wait(orphan, 60).attempt == 2
        wait_for_quiet()
        assert app.wait(note.using(delay=0.1).enqueue(2), 60).output == 2
        waiting = waits.using(shard="a").enqueue()
        wait_for_quiet()
        app.signal(waiting, "go", 3)
        assert app.wait(waiting, 60).output == 3
        later = note.using(delay=3_600).enqueue()
        wait_for_quiet()
        other.app.admin.cancel(later.job_id)
        wait_until(lambda: seen)
        wait_for_quiet()
        other.app.schedules.add("s", 0.1, other.note.prepare(4))
        wait_until(lambda: ("a", 4) in two.ran)
