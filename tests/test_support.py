"""The outage tests prove nothing unless the server and the proxy fail as they are told to."""

import select
import subprocess
import sys
import time
from pathlib import Path

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from support.postgres import Cluster, binaries, scratch_database, server, url_with
from support.proxy import Proxy
from support.waiting import wait_until


@pytest.fixture
def proxy(pg_dsn):
    with Proxy(pg_dsn) as proxy:
        yield proxy


def ask(dsn, query):
    with psycopg.connect(dsn, autocommit=True) as connection:
        return connection.execute(query).fetchone()[0]


def answers(connection, query, within):
    connection.pgconn.send_query(query)
    return bool(select.select([connection], [], [], within)[0])


def test_a_cluster_is_durable_survives_a_crash_and_leaves_nothing():
    with Cluster({"work_mem": "7MB"}) as cluster:
        assert ask(cluster.dsn, "SHOW work_mem") == "7MB"
        assert ask(cluster.dsn, "SHOW fsync") == "on"
        assert ask(cluster.dsn, "SHOW server_encoding") == "UTF8"
        with psycopg.connect(cluster.dsn) as connection:
            connection.execute("CREATE TABLE kept AS SELECT 7 AS n")
        cluster.stop("immediate")
        with pytest.raises(psycopg.OperationalError):
            ask(cluster.dsn, "SELECT 1")
        cluster.start()
        assert ask(cluster.dsn, "SELECT n FROM kept") == 7
    assert not cluster.folder.exists()
    with pytest.raises(psycopg.OperationalError):
        ask(cluster.dsn, "SELECT 1")


def test_a_cluster_goes_when_its_owner_is_killed():
    script = (
        "from support.postgres import Cluster\n"
        "with Cluster() as cluster: print(cluster.dsn, cluster.folder, flush=True); input()"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parent.parent,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as owner:
        dsn, folder = owner.stdout.readline().strip().split(" ", 1)
        assert ask(dsn, "SELECT 1") == 1
        owner.kill()
    wait_until(lambda: not Path(folder).exists())
    with pytest.raises(psycopg.OperationalError):
        ask(dsn, "SELECT 1")


def test_a_wrong_folder_of_binaries_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("BACKWAVE_TEST_PG_BIN", str(tmp_path))
    with pytest.raises(RuntimeError, match="BACKWAVE_TEST_PG_BIN"):
        binaries()


def test_a_given_server_is_used_in_either_form(monkeypatch, pg_dsn):
    monkeypatch.setenv(
        "BACKWAVE_TEST_DSN", psycopg.conninfo.make_conninfo(**conninfo_to_dict(pg_dsn))
    )
    with server() as dsn:
        assert dsn == pg_dsn


def test_a_url_keeps_awkward_parameters():
    given = {"user": "a b", "password": "p@:/?%", "host": "/run/pg", "options": "-c x=1"}
    assert conninfo_to_dict(url_with("dbname=d", **given)) == {"dbname": "d", **given}


def test_a_scratch_database_is_dropped_while_in_use(pg_server):
    with scratch_database(pg_server) as dsn:
        connection = psycopg.connect(dsn)
    connection.close()
    with pytest.raises(psycopg.OperationalError, match="does not exist"):
        psycopg.connect(dsn)


def test_the_proxy_delays_and_carries_large_values(proxy):
    with psycopg.connect(proxy.dsn, autocommit=True) as connection:
        proxy.round_trip = 0.1
        text = "wave" * 500_000
        started = time.monotonic()
        assert connection.execute("SELECT %s", [text]).fetchone() == (text,)
        assert time.monotonic() - started >= 0.1


def test_the_proxy_drops_and_refuses_until_restored(proxy):
    with psycopg.connect(proxy.dsn, autocommit=True) as connection:
        proxy.refuse()
        with pytest.raises(psycopg.OperationalError):
            ask(proxy.dsn, "SELECT 1")
        connection.execute("SELECT 1")
        assert proxy.drop() == 1
        with pytest.raises(psycopg.OperationalError):
            connection.execute("SELECT 1")
    proxy.restore()
    assert ask(proxy.dsn, "SELECT 1") == 1


def test_the_proxy_freezes_only_the_chosen_connections(proxy):
    with (
        psycopg.connect(proxy.dsn, autocommit=True) as listener,
        psycopg.connect(proxy.dsn, autocommit=True) as other,
    ):
        listener.execute("LISTEN news")
        assert proxy.freeze(sent=b"LISTEN") == 1
        assert not answers(listener, b"SELECT 1", within=0.2)
        assert other.execute("SELECT 1").fetchone() == (1,)
        assert ask(proxy.dsn, "SELECT 1") == 1
        proxy.restore()
        assert select.select([listener], [], [], 60)[0]
        listener.close()


def test_the_proxy_swallows_a_request(proxy, pg_dsn):
    proxy.swallow(b"CREATE")
    with psycopg.connect(proxy.dsn, autocommit=True) as connection:
        assert not answers(connection, b"CREATE TABLE lost ()", within=0.2)
        assert proxy.drop() == 1
        connection.close()
    assert ask(pg_dsn, "SELECT to_regclass('lost')") is None


def test_the_proxy_cuts_once_between_a_commit_and_its_reply(proxy, pg_dsn):
    happened = proxy.cut_after(b"landed")
    with pytest.raises(psycopg.OperationalError):
        ask(proxy.dsn, "CREATE TABLE landed AS SELECT 7 AS n")
    assert happened.is_set()
    assert ask(pg_dsn, "SELECT n FROM landed") == ask(proxy.dsn, "SELECT n FROM landed") == 7


def test_waiting_returns_the_value_or_gives_up():
    values = iter([None, 0, "ready"])
    assert wait_until(lambda: next(values)) == "ready"
    with pytest.raises(TimeoutError):
        wait_until(lambda: False, timeout=0.01)
