"""What a handler can do is the same in a child."""

import os
from datetime import timedelta

from backwave import JobState
from backwave.testing import Harness
from support.waiting import wait_until
from tests.faults.scene import children, is_gone, said
from tests.isolation.tables import connect


def test_children_are_warm_and_bounded_and_hold_up_no_other_job(file_scene):
    scene = file_scene
    held = [scene.jobs.hold.enqueue("held") for _ in range(2)]
    behind = scene.app.enqueue_many([scene.jobs.pid.prepare()] * 30)
    plain = scene.app.enqueue_many([scene.jobs.plain_pid.prepare()] * 30)
    worker = scene.worker("--burst")

    pids = scene.marked("held", times=2)
    assert {scene.succeeded(job).output for job in plain} == {worker.pid}
    assert {scene.job(job).attempt for job in behind} == {0}
    scene.release("held")

    assert worker.wait(60) == 0
    assert {scene.job(job).output for job in held + behind} == {*pids}
    assert len({*pids, worker.pid}) == 3
    assert all(map(is_gone, pids))


def test_the_current_job_works_and_the_child_has_no_connection_of_the_stores(scene):
    with connect(scene.url) as connection:
        connection.execute("CREATE TABLE effects (tag text)")
    worker = scene.worker("--children", 1)
    jobs = scene.jobs

    parent = jobs.report.enqueue("parent")
    wait_until(lambda: scene.job(parent).progress == (1_000, 2_000))
    scene.release("parent")
    assert scene.succeeded(parent).progress == (2_000, 2_000)

    job = jobs.durable.using(after=parent, tags=["t"]).enqueue("abc")
    wait_until(lambda: "suspended" in scene.story(job))
    scene.app.signal(job, "answer", 42)
    assert scene.succeeded(job).output == [3, 42, [2, 4], [20], ["t"]]
    assert len(scene.marks("abc", "step")) == 1

    made, connections = scene.succeeded(jobs.enqueue.enqueue()).output
    assert connections == []
    [pid] = {scene.succeeded(job_id).output for job_id in made}
    assert pid in children(worker)
    assert scene.succeeded(jobs.enqueue_from_a_fork.enqueue()).output == 0
    assert scene.succeeded(scene.app.monitor.jobs()[0].id).output == 42

    job = jobs.complete.enqueue("once", "die before the commit")
    assert (scene.succeeded(job).output, scene.job(job).attempt) == ("once", 2)
    scene.outlives(job, timedelta(seconds=0.5))  # Heartbeats find that the job has gone.
    scene.release("once")
    scene.marked("once", "end")
    assert scene.marks("once", "told") == []
    with connect(scene.url) as connection:
        assert connection.execute("SELECT * FROM effects").fetchall() == [("once",)]


def test_hooks_the_lifespan_the_log_and_a_handlers_own_verdicts(file_scene):
    scene = file_scene
    worker = scene.worker("--children", 1)
    decide = scene.jobs.decide

    job = scene.jobs.surroundings.enqueue()
    is_open, folder, python_path = scene.succeeded(job).output
    assert (is_open, folder) == (True, str(scene.processes.folder))
    assert python_path.count(os.pathsep) == 1
    said(worker, f"INFO [job {job.job_id} 'surroundings', attempt 1] Packed 3 boxes.")
    [child] = scene.marks(f"hook-{job.job_id}", "plain")
    assert scene.marks(f"hook-{job.job_id}", "async") == [child] != [worker.pid]

    scene.succeeded(scene.jobs.log_beside_garbage.enqueue())
    said(worker, "Collected by backwave-link.")

    assert scene.succeeded(decide.enqueue("snooze")).attempt == 2
    job = decide.enqueue("give up")
    assert scene.failure(job).startswith("PermanentFailure: no use")
    assert scene.marks(f"hook-{job.job_id}", "saw") == [child]
    said(worker, 'raise PermanentFailure("no use")')
    assert scene.failure(decide.enqueue("exit")).startswith("SystemExit: 3")
    assert scene.failure(decide.enqueue("say too much")).startswith("JobOutputTooLarge")
    assert scene.succeeded(scene.jobs.pid.enqueue()).output == child
    assert worker.output.count('raise PermanentFailure("no use")') == 1
    assert "Too fine" not in worker.output


def test_isolate_covers_plain_handlers_and_max_jobs_and_max_memory_reach_children(file_scene):
    scene = file_scene
    limits = "--max-jobs", 4, "--max-memory", "200M"
    supervisor = scene.worker("--isolate", "--children", 1, *limits)
    scene.release("a")

    worker = scene.succeeded(scene.jobs.plain_ahold.enqueue("a")).output
    first = scene.succeeded(scene.jobs.plain_pid.enqueue()).output
    assert scene.succeeded(scene.jobs.leak.enqueue(200)).output == first != worker
    second = scene.succeeded(scene.jobs.plain_pid.enqueue()).output
    third = scene.succeeded(scene.jobs.plain_pid.enqueue()).output

    assert len({supervisor.pid, worker, first, second, third}) == 5
    said(supervisor, f"Child process {first} is being replaced")
    wait_until(lambda: all(map(is_gone, (worker, first, second))))


def test_the_harness_runs_isolated_jobs_in_its_own_process(file_scene):
    with Harness(file_scene.app) as harness:
        jobs = file_scene.jobs.pid.enqueue(), file_scene.jobs.grow.enqueue(1)
        harness.run()
        for job in map(file_scene.job, jobs):
            assert (job.state, job.output) == (JobState.SUCCEEDED, os.getpid())
