"""Handlers that hang, crash or grow, beside neighbours that must not notice."""

import os
import signal
from types import SimpleNamespace

import psutil
import pytest

from backwave import JobState
from backwave.core.stop_signal import StopReason
from backwave.worker.isolation import wire
from backwave.worker.isolation.runner import Runner
from support.waiting import wait_until
from tests.faults.scene import children, is_gone, said

ONE_RUN = ["pending", "leased", "succeeded"]


def tree(scene, tag):
    """The handler's process, and the three that it has started."""
    return scene.marked(tag) + scene.marked(tag, "sleeper", 3)


def neighbours(scene):
    held = [scene.jobs.hold.enqueue("beside"), scene.jobs.plain_ahold.enqueue("beside")]
    scene.marked("beside", times=2)
    return held


def assert_undisturbed(scene, held):
    scene.release("beside")
    for job in held:
        scene.succeeded(job)
        assert scene.story(job) == ONE_RUN
    assert scene.marks("beside", "told") == []


def test_a_timeout_kills_all_that_the_handler_started_and_shows_where_it_hung(file_scene):
    scene = file_scene
    worker = scene.worker("--grace", 0)
    held = neighbours(scene)

    for name, line in (("hold_the_gil", "re.match("), ("sleep", "time.sleep(600)")):
        job = getattr(scene.jobs, f"timed_{name}").enqueue(name)
        failure = scene.failure(job)
        assert all(map(is_gone, tree(scene, name)))
        assert failure.startswith("TimeoutError: the handler timed out after 1 s.")
        assert f"in {name}\n    {line}" in failure
        assert "backwave/worker" not in failure
        assert scene.story(job)[-1] == "timeout"
    assert "await asyncio.sleep(600)" in scene.failure(scene.jobs.timed_asleep.enqueue("c"))

    said(worker, "failed, and is dead-lettered", 3)
    assert_undisturbed(scene, held)


def test_a_crash_fails_that_job_alone_and_names_the_signal(file_scene):
    scene = file_scene
    worker = scene.worker(PYTHONUNBUFFERED="")
    held = neighbours(scene)

    endings = {
        "segfault": "was ended by SIGSEGV.",
        "exit": "exited with status 7.",
        "kill": "was ended by SIGKILL, which is also what the kernel sends when memory runs out.",
    }
    for how, ending in endings.items():
        failure = scene.failure(scene.jobs.die.enqueue(how))
        assert failure.startswith(f"HandlerCrashed: the handler's process {ending}")
        assert ("ctypes.string_at(0)" in failure) == (how == "segfault")
        assert is_gone(*scene.marks(how, "sleeper"))
        assert f"last words before {how}" in worker.output

    assert_undisturbed(scene, held)


def test_a_memory_limit_fails_the_job_that_grows_and_none_that_comes_after_a_leak(file_scene):
    scene = file_scene
    scene.worker("--children", 1)
    grow = scene.jobs.grow

    for how in ("and stay", "and return", "in a subprocess"):
        failure = scene.failure(grow.enqueue(100, how))
        assert failure.startswith("MemoryLimitExceeded: the handler grew by more than its memory")
        assert how == "and return" or "in grow" in failure

    pids = [scene.succeeded(grow.enqueue(40, "and keep")).output for _ in range(3)]
    assert pids[0] == pids[1] != pids[2]


def test_a_cancel_tells_the_handler_and_kills_one_that_goes_on(scene):
    scene.worker()
    obeying, deaf = scene.jobs.obey.enqueue("obeying"), scene.jobs.hold_the_gil.enqueue("deaf")
    pids = tree(scene, "obeying") + tree(scene, "deaf")

    for job in (obeying, deaf):
        scene.app.admin.cancel(job)
    for job in (obeying, deaf):
        ended = scene.app.wait(job, timeout=60)
        assert (ended.state, ended.failures) == (JobState.CANCELLED, 0)

    assert all(map(is_gone, pids))
    assert scene.marks("obeying", "told") == pids[:1]


def test_word_to_stop_that_overtakes_its_job_is_kept():
    listeners = []
    runner = Runner(SimpleNamespace(open=listeners.append))

    listeners[0](StopReason.CANCELLED)
    lease = runner._take(wire.Run(1, (7, 1, 0, "job", "q", "{}", 0, False, None), None))

    assert lease.stop.reason is StopReason.CANCELLED


def test_a_lost_lease_kills_the_handler(file_scene):
    scene = file_scene
    worker = scene.worker("--lease", 1, "--children", 1)
    job = scene.jobs.sleep.enqueue("a")
    pids = tree(scene, "a")

    scene.freeze(worker)
    scene.outlives(job, scene.job(job).lease_expires_at - scene.job(job).started_at)
    worker.send_signal(signal.SIGCONT)

    wait_until(lambda: all(map(is_gone, pids)))
    said(worker, "was told to stop (lease_lost)")


@pytest.mark.parametrize("watchdog_dies_first", [False, True])
def test_when_the_worker_is_killed_so_are_its_children_and_theirs(file_scene, watchdog_dies_first):
    scene = file_scene
    worker = scene.worker("--children", 1)
    scene.jobs.hold_the_gil.enqueue("a")
    pids = tree(scene, "a")
    if watchdog_dies_first:
        [watchdog] = set(children(worker)) - set(pids)
        os.kill(watchdog, signal.SIGKILL)
        wait_until(lambda: set(children(worker)) - {watchdog, *pids})
        scene.succeeded(scene.jobs.plain_pid.enqueue())
    pids += children(worker)

    worker.kill()

    wait_until(lambda: all(map(is_gone, pids)), timeout=20)  # The lease is 30 s.


def test_a_service_that_is_stopped_drains_and_then_kills_what_is_left(file_scene):
    scene = file_scene
    worker = scene.worker("--grace", 120)
    ending, deaf = scene.jobs.hold.enqueue("ending"), scene.jobs.hold_the_gil.enqueue("deaf")
    pids = scene.marked("ending") + tree(scene, "deaf")

    for pid in (worker.pid, *children(worker)):  # As systemd does.
        os.kill(pid, signal.SIGTERM)
    said(worker, "Stopping once running jobs have ended")
    scene.release("ending")
    scene.succeeded(ending)
    assert not is_gone(pids[1])
    worker.terminate()

    assert worker.wait(60) == 0
    assert all(map(is_gone, pids))
    assert scene.story(ending) == ONE_RUN
    assert scene.story(deaf) == ["pending", "leased", "released"]
    assert scene.marks("lifespan", "end") == [pids[0], worker.pid]


def test_a_child_that_dies_idle_costs_no_job_and_is_replaced_once_that_is_possible(file_scene):
    scene = file_scene
    worker = scene.worker("--children", 1)
    first = scene.succeeded(scene.jobs.pid.enqueue()).output

    scene.release("broken")
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(first))
    job = scene.jobs.pid.enqueue()
    said(worker, "OSError: the cache is down")
    scene.succeeded(scene.jobs.plain_pid.enqueue())
    (scene.processes.folder / "broken").unlink()

    assert scene.succeeded(job).output != first
    assert scene.story(job) == ONE_RUN
