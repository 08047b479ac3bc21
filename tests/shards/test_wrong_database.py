"""A transaction on the wrong database is noticed, and one on the right one always passes."""

import asyncio
import subprocess

import psycopg
import pytest

from backwave import PostgresStore, SchemaError, UnsupportedTransaction, postgres
from backwave.postgres.address import Address
from backwave.store.handles import on_psycopg
from backwave.store.places import Login
from chaos.servers import Standby
from support.postgres import NO_DURABILITY, Cluster, binaries, scratch_database
from support.proxy import Proxy


class Counting(psycopg.Connection):
    """Counts its round trips."""

    waits = 0

    def wait(self, *args, **kwargs):
        self.waits += 1
        return super().wait(*args, **kwargs)


def round_trips(job, url):
    with Counting.connect(url) as tx:
        tx.execute("SELECT 1")
        tx.waits = 0
        job.using(tx=tx).enqueue()
        return tx.waits


def commit(job, url):
    with psycopg.connect(url) as tx:
        return job.using(tx=tx).enqueue().shard


def test_with_one_store_the_job_goes_with_the_transaction_and_a_warning_says_so_once(
    build, new_database, caplog
):
    ours, theirs, other = new_database(), new_database(), new_database()
    one = build(ours)
    with Proxy(ours) as alias:
        commit(one.note, alias.dsn)
    assert caplog.messages == []
    commit(one.note, theirs), commit(one.note, theirs)
    [warning] = caplog.messages
    assert all(url.rpartition("/")[2] in warning for url in (ours, theirs))
    assert len(build(theirs).app.monitor.jobs()) == 2

    async def enqueue():
        async with await psycopg.AsyncConnection.connect(other) as tx:
            await one.note.using(tx=tx).aenqueue()

    asyncio.run(enqueue())
    assert len(caplog.messages) == 2


def test_the_check_takes_no_round_trip(build, new_database, exits):
    urls = {"eu": new_database(), "us": new_database()}
    two = build(urls)
    assert round_trips(build(urls["us"]).note, urls["us"]) == 1
    assert round_trips(two.note, urls["us"]) == 1
    alias = exits.enter_context(Proxy(urls["eu"])).dsn
    assert [round_trips(two.note, alias) for _ in range(2)] == [2, 1]


def test_shards_behind_a_pooler_that_routes_by_the_user_are_told_apart(
    build, new_database, monkeypatch
):
    """Here the databases' names stand for the users, and all else in the addresses is alike."""
    monkeypatch.setattr(Address, "server", "pooler")
    monkeypatch.setattr(on_psycopg, "_address", lambda tx: Login("pooler", tx.info.dbname))
    urls = {"eu": new_database(), "us": new_database()}
    two = build(urls)
    assert [round_trips(two.note, url) for url in [*urls.values()] * 2] == [2, 2, 1, 1]
    assert two.stored() == {"eu": [0, 0], "us": [0, 0]}


def test_a_shard_is_found_through_another_address_before_it_is_migrated(build, pg_dsn, exits):
    alias = exits.enter_context(Proxy(pg_dsn)).dsn
    stores = {name: PostgresStore(pg_dsn, schema=name, auto_migrate=name == "a") for name in "ab"}
    both = build({name: exits.enter_context(store) for name, store in stores.items()})
    assert commit(both.note, alias) == "a"
    with pytest.raises(SchemaError, match="'b' is not installed"):
        commit(both.note.using(shard="b"), alias)


def test_an_address_that_comes_to_lead_elsewhere_is_followed(build, new_database, pg_server):
    eu, us, stray = urls = [new_database() for _ in range(3)]
    eu_name, us_name, stray_name = (url.rpartition("/")[2] for url in urls)
    now = {"eu": eu, "us": us}
    two = build({name: lambda n=name: PostgresStore(lambda: now[n]) for name in now})

    def swap(one, other):
        two.app.close()
        with psycopg.connect(pg_server, autocommit=True) as sql:
            for old, new in ((one, f"{one}_"), (other, one), (f"{one}_", other)):
                sql.execute(f"ALTER DATABASE {old} RENAME TO {new}")

    assert commit(two.note, eu) == "eu"
    swap(eu_name, us_name)
    now.update(eu=us, us=eu)
    for shard in map(two.app.shard, now):
        shard.store._engine.raw_backend.open(False)
    assert commit(two.note, eu) == "us"
    swap(eu_name, stray_name)
    now.update(us=stray)
    two.app.shard("us").store._engine.raw_backend.open(False)
    with pytest.raises(UnsupportedTransaction, match="none of the app's shards"):
        commit(two.note, eu)
    assert two.stored() == {"eu": [0], "us": [0]}


def test_restarts_restored_dumps_and_replicas_are_right_and_clones_are_told_apart(
    build, exits, caplog
):
    primary = exits.enter_context(Cluster(NO_DURABILITY))
    postgres.migrate(primary.dsn)
    clone = exits.enter_context(Standby(primary))
    clone.promote()
    now = [primary.dsn]
    one = build(lambda: PostgresStore(lambda: now[0]))
    two = build({"first": lambda: PostgresStore(lambda: now[0]), "clone": clone.dsn})

    def check(url):
        assert (commit(one.note, url), commit(two.note, url)) == (None, "first")
        assert commit(two.note, clone.dsn) == "clone"
        assert caplog.messages == []

    check(primary.dsn)
    primary.stop("immediate"), primary.start()
    check(primary.dsn)

    with psycopg.connect(primary.dsn, autocommit=True) as sql:
        sql.execute("SELECT pg_drop_replication_slot('standby')")
    replica = exits.enter_context(Standby(primary))
    primary.stop(), replica.promote()
    check(replica.dsn)  # The application has followed the failover, and the store has yet to.
    now[0] = replica.dsn
    check(replica.dsn)

    now[0] = restored = exits.enter_context(scratch_database(clone.dsn))
    dump = subprocess.check_output([binaries() / "pg_dump", replica.dsn])
    subprocess.run(
        [binaries() / "psql", "-Xq", restored], input=dump, capture_output=True, check=True
    )
    replica.stop()
    check(restored)
    assert [len(jobs) for jobs in two.stored().values()] == [10, 5]
