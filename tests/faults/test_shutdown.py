"""Signals, to a worker of its own and to one inside a web server."""

import signal
from datetime import timedelta

import pytest

from backwave import JobState
from support.waiting import wait_until
from tests.faults.scene import said, started

RELEASED = ["pending", "leased", "released"]
WEB = """
from contextlib import asynccontextmanager
from fastapi import FastAPI
from backwave import App, Strict, WorkerGroup
from tests.faults import subject

jobs = App(subject.store, groups=[WorkerGroup("web", Strict("default"), grace=1)])
subject.declare(jobs)

@asynccontextmanager
async def lifespan(_):
    async with jobs.worker():
        yield

web = FastAPI(lifespan=lifespan)
"""


def assert_released(scene, job):
    found = scene.job(job)
    assert (found.state, found.failures, found.due_at) == (JobState.PENDING, 0, found.enqueued_at)
    assert scene.story(job) == RELEASED


def test_a_job_longer_than_its_lease_runs_once_while_its_worker_drains(scene):
    job = scene.jobs.hold.enqueue("a")
    worker = scene.worker("--lease", 2.5, "--grace", 120)
    scene.marked("a")

    worker.terminate()
    said(worker, "Stopping once running jobs have ended")
    later = scene.jobs.quick.enqueue("b")
    scene.outlives(job, timedelta(seconds=3))
    scene.release("a")

    assert worker.wait(60) == 0
    assert scene.story(job) == ["pending", "leased", "succeeded"]
    assert scene.story(later) == ["pending"]


def test_jobs_longer_than_the_grace_are_put_back_with_no_failure_counted(scene):
    kinds = ("hold", "ahold", "delegate", "block")
    jobs = [getattr(scene.jobs, kind).enqueue("never") for kind in kinds]
    worker = scene.worker("--grace", 0.2)
    scene.marked("never", times=len(kinds))

    worker.terminate()

    assert worker.wait(60) == 0
    for job in jobs:
        assert_released(scene, job)


def test_a_thread_that_a_handler_left_running_does_not_hold_up_the_exit(file_scene):
    job = file_scene.jobs.delegate.enqueue("a")
    worker = file_scene.worker("--grace", 0)
    file_scene.marked("a")

    worker.terminate()

    assert worker.wait(60) == 0
    assert_released(file_scene, job)


@pytest.mark.parametrize("options", [(), ("--processes", 1)], ids=["alone", "supervised"])
def test_a_second_signal_ends_the_grace(file_scene, options):
    job = file_scene.jobs.ahold.enqueue("never")
    worker = file_scene.worker("--grace", 600, *options)
    file_scene.marked("never")

    worker.send_signal(signal.SIGINT)
    said(worker, "Signal again to stop sooner")
    worker.terminate()

    assert worker.wait(60) == 0
    assert file_scene.marks("never", "told")
    assert_released(file_scene, job)


def test_a_signal_that_waited_for_a_stopped_worker_is_obeyed(file_scene):
    worker = started(file_scene.worker())
    file_scene.freeze(worker)

    worker.terminate()  # Whichever thread wakes first gets it.
    worker.send_signal(signal.SIGCONT)

    assert worker.wait(60) == 0


def test_a_signal_ends_a_lifespan_that_never_starts(file_scene):
    worker = file_scene.worker(HOLD_LIFESPAN="never")
    file_scene.marked("never")

    worker.terminate()

    assert worker.wait(60) == 0
    assert file_scene.marks("never", "told") == [worker.pid]
    assert "Traceback" not in worker.output


def test_sigint_stops_uvicorn_and_the_worker_inside_it(scene, processes):
    (processes.folder / "web.py").write_text(WEB)
    jobs = [scene.jobs.ahold.enqueue("never"), scene.jobs.hold.enqueue("never")]
    arguments = ("-m", "uvicorn", "web:web", "--host", "127.0.0.1", "--port", 0)
    server = processes.python(*arguments, DATABASE_URL=scene.url)
    scene.marked("never", times=2)
    wait_until(lambda: "Uvicorn running" in server.output)

    server.send_signal(signal.SIGINT)

    assert server.wait(60) == 0
    assert "Application shutdown complete" in server.output
    for job in jobs:
        assert_released(scene, job)
