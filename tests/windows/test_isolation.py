"""Isolated jobs on Windows, where a job object holds each child and all that it starts."""

import re

import psutil
import pytest

from backwave import JobState
from support.waiting import wait_until
from tests.faults.scene import is_gone, said
from tests.isolation.conftest import file_scene, scene  # noqa: F401
from tests.isolation.test_kills import ONE_RUN, assert_undisturbed, neighbours, tree

# ruff: noqa: F811


def test_a_crash_fails_that_job_alone_and_names_the_fault(file_scene):
    scene = file_scene
    worker = scene.worker(PYTHONUNBUFFERED="")
    held = neighbours(scene)
    endings = {
        "segfault": "was ended by an access violation (0xC0000005).",
        "exit": "exited with status 7.",
    }
    for how, ending in endings.items():
        failure = scene.failure(scene.jobs.die.enqueue(how))
        assert failure.startswith(f"HandlerCrashed: the handler's process {ending}")
        assert ("faulthandler._read_null()" in failure) == (how == "segfault")
        assert is_gone(*scene.marks(how, "sleeper"))
        assert f"last words before {how}" in worker.output
    assert_undisturbed(scene, held)


def test_when_the_worker_is_killed_so_are_its_children_and_theirs(file_scene):
    worker = file_scene.worker()
    file_scene.jobs.hold_the_gil.enqueue("a")
    pids = tree(file_scene, "a")
    psutil.Process(
        int(wait_until(lambda: re.search(r"\[(\d+)\] INFO Worker", worker.output))[1])
    ).kill()
    wait_until(lambda: all(map(is_gone, pids)), timeout=20)  # The lease is 30 s.


@pytest.mark.parametrize("options", [(), ("--processes", 1)], ids=len)
def test_ctrl_c_reaches_the_worker_alone_and_a_second_kills_what_is_left(file_scene, options):
    scene = file_scene
    worker = scene.worker("--grace", 3_600, *options)
    ending, deaf = scene.jobs.hold.enqueue("ending"), scene.jobs.hold_the_gil.enqueue("deaf")
    scene.marked("ending")
    pids = tree(scene, "deaf")

    worker.press_ctrl_c()
    said(worker, "Stopping once running jobs have ended")
    scene.release("ending")
    scene.succeeded(ending)
    assert not any(map(is_gone, pids))
    worker.press_ctrl_c()

    assert worker.wait(60) == 0
    assert all(map(is_gone, pids))
    assert scene.story(ending) == ONE_RUN
    assert (scene.job(deaf).state, scene.job(deaf).failures) == (JobState.PENDING, 0)
