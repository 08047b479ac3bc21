"""Several processes on one SQLite file."""

import os
import socket
import sqlite3
from contextlib import closing

import pytest

from backwave import App, JobState, SQLiteStore
from backwave.core.instants import DAY, HOUR, SECOND
from backwave.core.records import Subscription, Suspects
from backwave.store.rows import Presence
from support.waiting import wait_until
from tests.store.rig import START

FORKING = """
import os, sys, traceback

def fork(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)

def join(pids):
    assert [os.waitpid(pid, 0)[1] for pid in pids] == [0] * len(pids)
"""

MIGRATE_AT_ONCE = """
from backwave.sqlite import migrate

for round in range(3):
    gate, opener = os.pipe()
    pids = [fork(lambda: (os.read(gate, 1), migrate(f"{round}.db"))) for _ in range(10)]
    os.write(opener, bytes(10))
    join(pids)
"""

FORK_WHILE_WRITING = """
import threading
from backwave import App, SQLiteStore

app = App(SQLiteStore("jobs.db", synchronous="OFF", busy_timeout=60))
job = app.job("job")(lambda: None)
job.enqueue(), app.monitor.counts()
closed, opener = os.pipe()

def produce():
    for _ in range(50):
        job.enqueue()

def outlive_the_parents_connections():
    job.enqueue()
    os.read(closed, 1)
    produce()

thread = threading.Thread(target=produce)
thread.start()
pids = [fork(outlive_the_parents_connections) for _ in range(4)]
thread.join()
app.store.close()  # Were it to think itself the last user, it would delete the children's WAL.
os.write(opener, bytes(4))
join(pids)
job.enqueue()
"""

CROWD = """
import time
from backwave import App, SQLiteStore, Strict, WorkerGroup

def build(busy_timeout):
    store = SQLiteStore("jobs.db", synchronous="OFF", busy_timeout=busy_timeout)
    app = App(store, groups=[WorkerGroup("all", Strict("default"), concurrency=4, lease=120)])

    @app.job("double")
    def double(n: int) -> int:
        open("started", "w").close()
        while not os.path.exists("locked"):
            time.sleep(0.01)
        return 2 * n

    return app, double

def produce(first):
    _, double = build(120)
    for n in range(first, first + 50):
        double.enqueue(n)

import logging
logging.basicConfig()
workers = [fork(lambda: build(0.05)[0].run()) for _ in range(4)]
join([fork(lambda: produce(first)) for first in range(0, 200, 50)])
join(workers)
"""


@pytest.fixture
def rig(rigs):
    return rigs("sqlite", busy_timeout=0)


def succeeds(processes, script):
    process = processes.python("-c", FORKING + script)
    assert process.wait(120) == 0, process.output


def query(path, sql):
    with closing(sqlite3.connect(path, timeout=60)) as connection:
        return connection.execute(sql).fetchall()


def test_ten_processes_migrate_an_empty_file_at_once(processes, tmp_path):
    succeeds(processes, MIGRATE_AT_ONCE)
    for path in (tmp_path / f"{round}.db" for round in range(3)):
        versions = query(path, "SELECT * FROM backwave_schema_version, backwave_job_ids")
        assert versions == [(1, 1, 0), (2, 1, 0)]
        assert query(path, "PRAGMA journal_mode") == [("wal",)]


def test_a_store_is_used_on_both_sides_of_a_fork_with_no_hook(processes, tmp_path):
    succeeds(processes, FORK_WHILE_WRITING)
    path = tmp_path / "jobs.db"
    assert query(path, "SELECT count(*) FROM backwave_live") == [(1 + 50 + 4 * 51 + 1,)]
    assert query(path, "PRAGMA integrity_check") == [("ok",)]


def test_a_writer_that_holds_the_lock_past_the_timeout_loses_no_outcome(processes, tmp_path):
    with SQLiteStore(tmp_path / "jobs.db") as store:
        monitor = App(store).monitor
        monitor.counts()
        crowd = processes.python("-c", FORKING + CROWD)
        wait_until((tmp_path / "started").exists)
        with closing(sqlite3.connect(tmp_path / "jobs.db", timeout=60)) as holder:
            holder.execute("BEGIN IMMEDIATE")
            logged = len(crowd.output)
            (tmp_path / "locked").touch()
            wait_until(lambda: "stayed locked" in crowd.output[logged:])
        wait_until(lambda: monitor.counts()[JobState.SUCCEEDED] == 200)
        jobs = monitor.jobs(limit=200)
    assert sorted(job.output for job in jobs) == list(range(0, 400, 2))
    assert {(job.attempt, job.failures) for job in jobs} == {(1, 0)}


def test_an_idle_worker_takes_no_write_lock(rig):
    backend, subscriptions = rig.backend, [Subscription("o", (JobState.CANCELLED,))]
    presence = Presence("w", socket.gethostname(), os.getpid(), START, (), (), ())
    backend.subscribe(subscriptions)
    backend.announce(presence, START)
    rig.rule(job_limit=5, key_limit=1, rate=9, rate_per=DAY)
    rig.add(delay=DAY), rig.add(name="unknown"), rig.add_many(2, limit_key="k")
    rig.claim(worker="another")
    rig.now += SECOND

    rig.connect().execute("BEGIN IMMEDIATE")  # With no patience, any write would now raise.
    backend.open(auto_migrate=True)
    backend.subscribe(subscriptions)
    backend.announce(presence, START + HOUR)
    assert [rig.claim(suspects=suspects) for suspects in Suspects] == [[]] * len(Suspects)
    assert rig.heartbeat([]).renewed == []
    assert (backend.reap(rig.now, 10, None), rig.purge(), rig.tidy()) == (0, 0, False)
    assert not backend.settle(rig.now, 10).progressed
    assert backend.exchange_deliveries(rig.now, "o", [], {}, 10, SECOND) == ([], None)
    assert backend.due_schedules(rig.now, 10) == ([], None)


def test_a_worker_is_listed_while_its_process_exists(rig, processes):
    process = processes.python("-c", "import signal; signal.pause()")
    presence = Presence("w", socket.gethostname(), process.pid, START, (), (), ())
    rig.backend.announce(presence, START)
    rig.now += DAY
    rig.tidy()
    assert rig.reader.workers(rig.now) == [presence]
    process.kill(), process.wait()
    assert rig.reader.workers(rig.now) == []
    rig.tidy()
    assert rig.count("workers") == 0


def test_a_worker_in_another_container_is_dropped_in_time_unless_it_announces_again(rig):
    presence = Presence("w", "another-container", 1, START, (), (), ())
    rig.backend.announce(presence, START)
    listed = []
    for _ in range(2):
        rig.now += HOUR
        rig.tidy()
        listed.append(rig.reader.workers(rig.now))
    rig.backend.announce(presence, rig.now)
    assert [*listed, rig.reader.workers(rig.now)] == [[presence], [], [presence]]
