"""PostgreSQL connections that end, freeze or lose a reply."""

import re

import psycopg
import pytest

from backwave import App, JobState, StoreUnavailable
from support.apps import open_store
from support.postgres import NO_DURABILITY, Cluster
from support.waiting import wait_until
from tests.faults.scene import Scene, said, started
from tests.faults.subject import declare

NO_POLLS = 3_600
LISTENERS = """
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND state = 'idle' AND query ~ '^LISTEN|backwave_hints'
        AND application_name = 'backwave listener'
"""


@pytest.fixture
def server(pg_dsn):
    with psycopg.connect(pg_dsn, autocommit=True) as connection:
        yield connection


def listeners(server):
    return {pid for (pid,) in server.execute(LISTENERS)}


def runs_jobs(scene):
    """Twice over: only the first could be found by a claim that was already on its way."""
    for _ in range(2):
        scene.succeeded(scene.jobs.quick.enqueue("a"))


def test_a_listener_that_is_terminated_comes_back_each_time(pg_scene, server):
    worker = pg_scene.worker(poll=NO_POLLS)
    for times in (1, 2, 3):
        [pid] = wait_until(lambda: listeners(server))
        server.execute("SELECT pg_terminate_backend(%s)", [pid])
        said(worker, "No hints arrive", times)
        missed = pg_scene.jobs.quick.enqueue("a")
        said(worker, "Hints arrive again", times)
        pg_scene.succeeded(missed)
        runs_jobs(pg_scene)


def test_jobs_are_found_by_polling_while_the_listener_cannot_connect(pg_scene, proxy):
    proxy.refuse()
    worker = pg_scene.worker(LISTEN_DSN=proxy.dsn)

    runs_jobs(pg_scene)
    wait_until(lambda: proxy.accepted >= 2)
    proxy.restore()

    said(worker, "Hints arrive again")
    assert worker.output.count("No hints arrive") == 1


def test_hints_that_are_false_or_repeated_change_nothing(pg_scene, server):
    later = pg_scene.jobs.quick.using(delay=3_600).enqueue("later")
    started(pg_scene.worker(poll=NO_POLLS))
    wait_until(lambda: listeners(server))

    for queue in ("default", "", "unknown", "default") * 5:
        server.execute("SELECT pg_notify('backwave_hints', %s)", [queue])
        pg_scene.succeeded(pg_scene.jobs.quick.enqueue("a"))

    assert len(pg_scene.marks("a")) == 20
    assert pg_scene.story(later) == ["pending"]


def test_a_connection_that_has_become_read_only_is_not_used_again(pg_scene):
    pg_scene.store._engine.backend.database.query("SET default_transaction_read_only = on")

    with pytest.raises(StoreUnavailable, match="read-only"):
        pg_scene.jobs.quick.enqueue("a")
    assert pg_scene.jobs.quick.enqueue("a")


def test_frozen_connections_are_replaced_and_the_listener_too(pg_scene, proxy, server):
    held = pg_scene.jobs.hold.enqueue("held")
    worker = pg_scene.worker("--lease", 12, url=proxy.dsn, poll=NO_POLLS)
    pg_scene.marked("held")
    [frozen] = wait_until(lambda: listeners(server))

    assert proxy.freeze() >= 2
    pg_scene.release("held")

    said(worker, "Hints arrive again")
    assert len(listeners(server) - {frozen}) == 1
    runs_jobs(pg_scene)
    assert pg_scene.succeeded(held).attempt == 1
    # The first fault is logged, and the freeze may have caught a connection as it opened.
    assert re.search("did not answer within|connection timeout expired", worker.output)


def test_sigterm_does_not_wait_for_frozen_connections(pg_scene, proxy):
    pg_scene.jobs.ahold.enqueue("never")
    worker = pg_scene.worker("--grace", 0, url=proxy.dsn)
    pg_scene.marked("never")
    proxy.swallow(b"")

    worker.terminate()

    assert worker.wait(60) == 0
    assert "outcomes that it could not write (1)" in worker.output
    assert "did not answer within 10 s" not in worker.output


def test_a_worker_rides_out_a_crash_of_postgresql_and_writes_its_outcomes(processes):
    with Cluster(NO_DURABILITY) as cluster, Scene(cluster.dsn, processes) as scene:
        jobs = [kind.enqueue("a") for kind in (scene.jobs.hold, scene.jobs.ahold) * 5]
        worker = scene.worker("--lease", 300)
        scene.marked("a", times=10)

        cluster.stop("immediate")
        scene.release("a")
        scene.marked("a", "end", times=10)
        said(worker, "The worker keeps trying")
        cluster.start()

        assert [scene.succeeded(job).attempt for job in jobs] == [1] * 10
        runs_jobs(scene)
        said(worker, "The store answers again")
        said(worker, "Hints arrive again")
        assert worker.output.count("WARNING") == 2  # One for the store, and one for the hints.
        assert "Traceback" not in worker.output


def test_an_enqueue_whose_reply_is_lost_is_not_sent_again(pg_scene, proxy):
    with open_store(proxy.dsn) as store:
        quick = declare(App(store)).quick
        quick.enqueue("first")
        cut = proxy.cut_after(b".enqueue")
        with pytest.raises(StoreUnavailable):
            quick.using(idempotency_key="k").enqueue("second")

        assert cut.is_set()
        assert quick.using(idempotency_key="k").enqueue("second").status == "duplicate"
        proxy.cut_after(b".enqueue")
        with pytest.raises(StoreUnavailable):
            quick.enqueue("third")

    assert pg_scene.app.monitor.counts()[JobState.PENDING] == 3


def test_a_batch_whose_claim_lost_its_reply_runs_without_waiting_for_the_lease(pg_scene, proxy):
    jobs = pg_scene.app.enqueue_many([pg_scene.jobs.quick.prepare("a")] * 10)
    proxy.cut_after(b".claim_jobs(")

    pg_scene.worker("--lease", 3_600, url=proxy.dsn)

    assert [pg_scene.succeeded(job).failures for job in jobs] == [0] * 10
    assert pg_scene.story(jobs[0]) == ["pending", "leased", "released", "leased", "succeeded"]
    assert len(pg_scene.marks("a")) == 10


def test_an_outcome_whose_reply_is_lost_is_recorded_once(pg_scene, proxy):
    worker = started(pg_scene.worker(url=proxy.dsn))
    cut = proxy.cut_after(b'"attempts":')

    job = pg_scene.jobs.quick.enqueue("a")
    assert cut.wait(60)
    worker.terminate()

    assert worker.wait(60) == 0
    assert pg_scene.story(job) == ["pending", "leased", "succeeded"]
    pg_scene.drained(1)
