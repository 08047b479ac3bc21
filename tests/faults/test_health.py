"""`--health-port`, and what a worker logs."""

import socket

import pytest

from support.waiting import wait_until
from tests.faults.scene import APP, health_port, probe, said, started

both_ways = pytest.mark.parametrize("options", [(), ("--processes", 1)], ids=["alone", "parent"])


def becomes(port, live, ready):
    wait_until(lambda: (probe(port, "/live"), probe(port, "/ready")) == (live, ready))


@both_ways
def test_an_outage_and_a_shutdown_fail_ready_but_not_live(pg_scene, proxy, options):
    pg_scene.jobs.ahold.enqueue("never")
    worker = pg_scene.worker("--health-port", 0, "--lease", 300, *options, url=proxy.dsn)
    port = health_port(worker)
    becomes(port, live=200, ready=200)
    assert (probe(port, "/live?x=1", "HEAD"), probe(port, "/")) == (200, 404)

    proxy.refuse()
    proxy.drop()
    becomes(port, live=200, ready=503)
    proxy.restore()
    becomes(port, live=200, ready=200)
    worker.terminate()
    becomes(port, live=200, ready=503)


@both_ways
def test_a_stuck_handler_fails_live(file_scene, options):
    stuck = file_scene.jobs.overrun.enqueue("never")
    file_scene.jobs.ahold.enqueue("beside")
    worker = file_scene.worker("--health-port", 0, "--grace", 1.5, *options)
    port = health_port(worker)

    wait_until(lambda: probe(port, "/live") == 503)

    said(worker, f"Job {stuck.job_id} ('overrun') is stuck")
    file_scene.release("beside")
    wait_until(lambda: "timeout" in file_scene.story(stuck))
    assert options or worker.wait(60) == 1


def test_a_port_that_is_taken_is_one_sentence(file_scene):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        worker = file_scene.worker("--health-port", taken.getsockname()[1])
        assert worker.wait(60) == 1

    [sentence] = worker.output.splitlines()
    assert "choose another --health-port" in sentence


def test_the_first_line_says_what_the_worker_serves_unless_the_level_hides_it(file_scene):
    quiet = file_scene.worker("--burst", "--processes", 1, "--log-level", "WARNING")
    worker = started(file_scene.worker("--queues", "mail,default", "--concurrency", 3))

    first = worker.output.splitlines()[0]
    assert f"of {APP} on SQLite: group 'default' has 3 slots for mail, default." in first
    assert (quiet.wait(60), quiet.output) == (0, "")
