"""Everything through PgBouncer in transaction mode, which keeps no session for a client."""

import logging
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack

import psycopg
import pytest
from psycopg.conninfo import conninfo_to_dict

from backwave import App
from support.apps import open_store, working
from support.postgres import free_port, url_with
from support.waiting import wait_until
from tests.faults.scene import Scene, started
from tests.isolation.conftest import IsolatedScene

CONFIGURATION = """
[databases]
{dbname} = {server}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = {mode}
default_pool_size = {size}
server_round_robin = {round_robin}
"""


@pytest.fixture
def pooled_dsn(pg_dsn, tmp_path, request):
    pooling = {"mode": "transaction", "size": 3, "round_robin": 1} | getattr(request, "param", {})
    program = shutil.which("pgbouncer", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    assert program, "These tests need pgbouncer: install it."
    given, port = conninfo_to_dict(pg_dsn), free_port()
    names = given.keys() & {"host", "port", "dbname", "user", "password"}
    server = " ".join(f"{name}='{given[name]}'" for name in names)
    path = tmp_path / "pgbouncer.ini"
    path.write_text(
        CONFIGURATION.format(dbname=given["dbname"], server=server, port=port, **pooling)
    )
    user = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to stay root.

    def is_listening():
        assert bouncer.poll() is None
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([program, *user, path]) as bouncer:
        try:
            wait_until(is_listening)
            yield url_with(pg_dsn, host="127.0.0.1", port=port, sslmode="disable")
        finally:
            bouncer.kill()


def test_the_schema_is_migrated_and_a_thousand_jobs_finish(pooled_dsn, processes):
    assert processes.python("-m", "backwave", "migrate", pooled_dsn).wait(60) == 0
    with Scene(pooled_dsn, processes) as scene:
        workers = [started(scene.worker("--concurrency", 5)) for _ in range(2)]
        scene.app.enqueue_many([scene.jobs.quick.prepare("a")] * 900)
        with psycopg.connect(pooled_dsn, prepare_threshold=None) as connection:
            for _ in range(50):
                scene.jobs.quick.enqueue("a")
                scene.jobs.quick.using(tx=connection).enqueue("a")
                connection.commit()
            scene.jobs.quick.using(tx=connection).enqueue("rolled-back")
            connection.rollback()

        scene.drained(1_000)

        assert (len(scene.marks("a")), scene.marks("rolled-back")) == (1_000, [])
        for worker in workers:
            assert "WARNING" not in worker.output and "ERROR" not in worker.output


def test_isolated_jobs_checkpoint_crash_and_complete(pooled_dsn, processes):
    with IsolatedScene(pooled_dsn, processes) as scene:
        with psycopg.connect(pooled_dsn) as connection:
            connection.execute("CREATE TABLE effects (tag text)")
        scene.release("once")
        once = scene.jobs.complete.enqueue("once", "die before the commit")
        scene.app.enqueue_many([scene.jobs.double.prepare(n) for n in range(50)])
        scene.worker()

        scene.drained(51)

        assert scene.job(once).attempt == 2
        with psycopg.connect(pooled_dsn) as connection:
            assert connection.execute("SELECT * FROM effects").fetchall() == [("once",)]


def test_an_enqueue_prepares_no_statement_on_the_callers_connection(pooled_dsn, processes):
    with Scene(pooled_dsn, processes) as scene, psycopg.connect(pooled_dsn) as connection:
        with psycopg.connect(pooled_dsn) as first, psycopg.connect(pooled_dsn) as second:
            for other in (first, second):  # Opens several connections to the server.
                other.execute("SELECT 1")
        for _ in range(20):
            assert scene.jobs.quick.using(tx=connection).enqueue("a")
            connection.commit()


def test_hints_arrive_through_a_listen_dsn_that_goes_past_it(pooled_dsn, pg_dsn, processes):
    with Scene(pooled_dsn, processes) as scene:
        worker = started(scene.worker(poll=3_600, LISTEN_DSN=pg_dsn))

        for _ in range(3):
            assert scene.succeeded(scene.jobs.quick.enqueue("a")).output == worker.pid


@pytest.mark.parametrize(
    "pooled_dsn", [{}, {"round_robin": 0}, {"size": 2}, {"size": 1}], indirect=True, ids=str
)
def test_a_worker_leaves_no_listen_on_the_shared_sessions(pooled_dsn, pg_dsn, caplog):
    caplog.set_level(logging.INFO, "backwave")
    with open_store(pg_dsn) as direct:
        App(direct).monitor.counts()
    with open_store(pooled_dsn, auto_migrate=False) as store:
        app = App(store)
        double = app.job("double")(lambda n: 2 * n)
        with working(app):
            wait_until(lambda: "listen_dsn" in caplog.text)
            assert app.wait(double.enqueue(2), timeout=60).output == 4

    with psycopg.connect(pg_dsn) as server, ExitStack() as clients:
        [(sessions,)] = server.execute(
            "SELECT count(*) - 1 FROM pg_stat_activity "
            "WHERE datname = current_database() AND backend_type = 'client backend'"
        )
        assert sessions
        for _ in range(sessions):  # Each holds its session in a transaction, so all are seen.
            client = clients.enter_context(psycopg.connect(pooled_dsn))
            assert client.execute("SELECT pg_listening_channels()").fetchall() == []


@pytest.mark.parametrize(
    "pooled_dsn", [{"mode": "session"}, {"mode": "session", "size": 1}], indirect=True, ids=str
)
def test_hints_arrive_through_a_pooler_in_session_mode(pooled_dsn, pg_dsn, processes):
    with Scene(pg_dsn, processes) as scene:
        worker = started(scene.worker(poll=3_600, LISTEN_DSN=pooled_dsn))

        for _ in range(3):
            assert scene.succeeded(scene.jobs.quick.enqueue("a")).output == worker.pid
