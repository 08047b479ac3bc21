"""Which shard a call goes to."""

import asyncio

import asyncpg
import psycopg
import psycopg2
import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from backwave import (
    App,
    ConfigurationError,
    InvalidArguments,
    JobState,
    NoOpenTransaction,
    PostgresStore,
    SQLiteStore,
    UnsupportedTransaction,
    Workflow,
)


def test_a_job_goes_with_its_transaction_or_to_the_shard_that_is_named(two, urls, connect):
    assert two.app.shards == ("eu", "us")
    eu, us = connect(urls["eu"]), connect(urls["us"])
    assert two.note.using(tx=us).enqueue(0).shard == "us"
    us.rollback()
    assert two.note.using(tx=eu).enqueue(1).shard == "eu"
    assert two.note.using(tx=us, shard="us").enqueue(2).shard == "us"
    eu.commit(), us.commit()
    assert two.note.using(shard="us").using(delay=1).enqueue(3).shard == "us"
    assert asyncio.run(two.note.using(shard="eu").aenqueue(4)).shard == "eu"
    assert two.app.shard("eu").enqueue_many([two.note.prepare(5)])[0].shard == "eu"
    assert two.stored() == {"eu": [1, 4, 5], "us": [2, 3]}


def test_a_call_whose_shard_cannot_be_known_names_the_shards(two):
    app = two.app
    for call in (
        two.note.enqueue,
        lambda: asyncio.run(two.note.aenqueue()),
        lambda: two.note.using(shard="asia").enqueue(),
        lambda: app.shard("asia"),
        lambda: app.signal(1, "go"),
        lambda: app.wait(1),
        lambda: app.store,
        app.monitor.counts,
        lambda: app.admin.pause("default"),
        app.schedules.list,
    ):
        with pytest.raises(ConfigurationError, match="shards 'eu' and 'us'"):
            call()
    assert two.stored() == {"eu": [], "us": []}


def test_calls_that_contradict_each_other_write_nothing(two, urls, connect):
    eu, us = two.note.using(shard="eu"), two.note.using(shard="us")
    tx = connect(urls["eu"])
    with pytest.raises(UnsupportedTransaction, match="is on shard 'eu', and not on 'us'"):
        us.using(tx=tx).enqueue()
    tx.commit()
    with pytest.raises(InvalidArguments, match="'eu' and 'us'"):
        two.app.enqueue_many([eu.prepare(), us.prepare()])
    with pytest.raises(InvalidArguments, match="made on shard 'eu'"):
        two.app.shard("eu").enqueue_many([us.prepare()])
    assert two.stored() == {"eu": [], "us": []}


def test_a_parent_on_another_shard_is_refused_though_its_id_exists_here(two, urls, connect):
    eu, us = (two.note.using(shard=name).enqueue(0) for name in two.app.shards)
    assert eu.job_id == us.job_id
    workflow = Workflow("w")
    workflow.add(two.note.using(shard="us").prepare(1), after=eu)
    for call in (
        lambda: two.note.using(shard="us", after=eu).enqueue(1),
        lambda: two.note.using(after=iter([eu])).using(tx=connect(urls["us"])).enqueue(1),
        lambda: two.note.using(after=[eu, us]),
        lambda: two.app.enqueue_workflow(workflow),
    ):
        with pytest.raises(InvalidArguments, match="only for jobs of its own shard"):
            call()
    child = two.note.using(after=iter([us])).enqueue(2)
    assert two.app.monitor.job(child).parents == (us.job_id,)
    assert two.stored() == {"eu": [0], "us": [0, 2]}


def test_a_result_leads_the_monitor_and_the_admin_to_its_shard(two):
    app, workflow = two.app, Workflow("w")
    eu, us = (two.note.using(shard=name, unique_key="k").enqueue(0) for name in app.shards)
    assert eu and us, "Keys are a shard's own."
    assert app.signal(us, "go").shard == "us"
    assert [len(app.monitor.signals(each)) for each in (eu, us)] == [0, 1]
    assert app.admin.cancel(job_id=us)
    assert (app.wait(us).shard, app.monitor.history(us)[0].shard) == ("us", "us")
    assert asyncio.run(app.monitor.ajob(eu)).state is JobState.PENDING
    with pytest.raises(InvalidArguments, match="belongs to shard 'eu'"):
        app.shard("us").admin.retry(eu)
    workflow.add(two.note.prepare())
    stored = app.shard("eu").enqueue_workflow(workflow)
    assert (stored.shard, app.admin.cancel_workflow(stored).changed) == ("eu", 1)


def test_schedules_are_declared_for_every_shard_or_for_one(two):
    app = two.app
    app.schedule("all", 60, two.note.prepare(1))
    app.schedule("one", 60, two.note.using(shard="us").prepare(2))
    app.schedules.add("added", 60, two.note.using(shard="eu").prepare(3))
    names = [[each.name for each in app.shard(name).schedules.list()] for name in app.shards]
    assert names == [["added", "all"], ["all", "one"]]
    assert app.shard("us").schedules.trigger("one").shard == "us"
    with pytest.raises(ConfigurationError, match="Two schedules"):
        app.schedule("one", 60, two.note.prepare())


def test_a_transaction_on_no_shard_writes_nothing_and_stays_usable(
    build, new_database, pg_dsn, connect, tmp_path
):
    files = {name: f"sqlite:///{tmp_path / name}" for name in ("file", "stray")}
    copy = new_database()
    mixed = build({"eu": new_database(), "file": files["file"]})
    for url in (copy, pg_dsn, files["stray"]):
        tx = connect(url)
        with pytest.raises(
            UnsupportedTransaction, match="none of the app's shards 'eu' and 'file'"
        ):
            mixed.note.using(tx=tx).enqueue()
        assert tx.execute("SELECT 1").fetchall() == [(1,)]
        tx.commit()
    assert build(copy).app.monitor.jobs() == []
    assert mixed.note.using(tx=connect(files["file"])).enqueue().shard == "file"
    with psycopg.connect(copy, autocommit=True) as link, pytest.raises(NoOpenTransaction):
        mixed.note.using(tx=link).enqueue()


def test_among_the_schemas_of_one_database_the_shard_must_be_named(build, pg_dsn, connect, exits):
    stores = {name: PostgresStore(pg_dsn, schema=name, auto_migrate=True) for name in "ab"}
    both = build({name: exits.enter_context(store) for name, store in stores.items()})
    tx = connect(pg_dsn)
    with pytest.raises(ConfigurationError, match="open on shards 'a' and 'b'"):
        both.note.using(tx=tx).enqueue(1)
    both.note.using(tx=tx, shard="b").enqueue(2)
    assert both.stored() == {"a": [], "b": []}
    tx.commit()
    assert both.stored() == {"a": [], "b": [2]}


def test_every_driver_is_followed_to_its_shard(build, new_database):
    url = new_database()
    two = build({"eu": new_database(), "us": lambda: PostgresStore(lambda: url)})
    tail = url.partition("://")[2]

    async def enqueue_async():
        link = await asyncpg.connect(url)
        async with link.transaction():
            await two.note.using(tx=link).aenqueue(3)
        await link.close()
        async with await psycopg.AsyncConnection.connect(url) as link:
            await two.note.using(tx=link).aenqueue(4)
        engine = create_async_engine(f"postgresql+asyncpg://{tail}")
        async with AsyncSession(engine) as session, session.begin():
            await two.note.using(tx=session).aenqueue(5)
        await engine.dispose()

    asyncio.run(enqueue_async())
    with psycopg2.connect(url) as link:
        two.note.using(tx=link).enqueue(1)
    link.close()
    engine = sqlalchemy.create_engine("postgresql+psycopg://", creator=lambda: psycopg.connect(url))
    with Session(engine) as session, session.begin():
        two.note.using(tx=session).enqueue(2)
    engine.dispose()
    assert two.stored() == {"eu": [], "us": [3, 4, 5, 1, 2]}


def test_an_app_with_one_store_has_no_shards(build):
    one = build("sqlite://")
    result = one.note.enqueue()
    assert (one.app.shards, result.shard, one.app.monitor.job(result).shard) == ((), None, None)
    assert "shard" not in repr(result)
    for call in (one.note.using(shard="eu").enqueue, lambda: one.app.shard("eu")):
        with pytest.raises(ConfigurationError, match="the app has one store"):
            call()


@pytest.mark.parametrize(
    ("stores", "message"),
    [
        ({}, "at least one shard"),
        ({7: "sqlite://"}, "must be a string"),
        ({"a,b": "sqlite://"}, "comma"),
        ({"eu": None}, "Shard 'eu'"),
        (dict.fromkeys("ab", "sqlite:///same.db"), "the same store"),
        (dict.fromkeys("ab", SQLiteStore(":memory:")), "the same store"),
    ],
)
def test_shards_that_cannot_work_are_refused_at_once(stores, message):
    with pytest.raises(ConfigurationError, match=message):
        App(stores)
