"""Workers that are killed or frozen, and handlers that misbehave."""

import signal
import time
from datetime import timedelta

from backwave import JobState
from support.waiting import wait_until
from tests.faults.scene import said, started
from tests.faults.subject import RAISED

LOST_ONCE = ["pending", "leased", "lease_expired", "leased", "succeeded"]


def test_a_killed_workers_job_runs_again_once_its_lease_has_expired(scene):
    job = scene.jobs.hold.enqueue("a")
    first = scene.worker("--lease", 1.5)
    scene.marked("a")
    first.kill()
    first.wait()
    expiry = scene.job(job).lease_expires_at

    scene.release("a")
    second = scene.worker()

    done = scene.succeeded(job)
    assert (done.output, done.attempt, done.failures) == (second.pid, 2, 1)
    assert scene.story(job) == LOST_ONCE
    lost = scene.app.monitor.history(job)[2]
    assert lost.at >= expiry
    assert "LeaseExpired" in lost.detail


def test_a_job_that_kills_its_process_is_dead_lettered_and_its_neighbours_succeed(scene):
    neighbours = [scene.jobs.beside_crash.enqueue() for _ in range(2)]
    culprit = scene.jobs.crash.enqueue("crash")
    neighbours += [scene.jobs.beside_crash.enqueue() for _ in range(2)]

    scene.worker("--processes", 1, "--lease", 2)

    assert scene.app.wait(culprit, timeout=90).state is JobState.DEAD_LETTERED
    assert len(set(scene.marks("crash"))) == len(scene.marks("crash")) == 3
    assert [scene.succeeded(each).failures for each in neighbours] == [2] * 4


def test_a_worker_that_wakes_after_its_lease_interrupts_its_handlers_and_records_nothing(scene):
    jobs = {tag: getattr(scene.jobs, tag).enqueue(tag) for tag in ("hold", "ahold")}
    sleeper = scene.worker("--lease", 1.5)
    for tag in jobs:
        scene.marked(tag)
    scene.freeze(sleeper)
    other = scene.worker()
    for tag, job in jobs.items():
        scene.release(tag, other.pid)
        scene.succeeded(job)

    sleeper.send_signal(signal.SIGCONT)
    assert [scene.marked(tag, "told") for tag in jobs] == [[sleeper.pid]] * 2
    scene.release("hold")
    sleeper.terminate()

    assert sleeper.wait(60) == 0
    assert scene.marks("hold", "end") == [other.pid, sleeper.pid]
    for job in jobs.values():
        assert (scene.job(job).output, scene.story(job)) == (other.pid, LOST_ONCE)


def test_a_handler_that_blocks_the_loop_is_named_and_no_lease_is_lost(scene):
    lease = 2.5
    neighbours = [scene.jobs.ahold.enqueue("a"), scene.jobs.hold.enqueue("a")]
    blocker = scene.jobs.block.enqueue("a")
    worker = scene.worker("--lease", lease)
    scene.marked("a", times=3)

    scene.outlives(blocker, timedelta(seconds=2 * lease))
    said(worker, f"Job {blocker.job_id} ('block') blocks the event loop")
    scene.release("a")

    assert [scene.succeeded(job).attempt for job in (blocker, *neighbours)] == [1, 1, 1]
    assert worker.output.count("blocks the event loop") == 1


def test_successes_that_race_the_reaper_stay_successes(scene):
    started(scene.worker("--queues", "none", poll=0.005))
    racer = started(scene.worker("--lease", 1, "--concurrency", 1_000))
    calls = [scene.jobs.ahold.prepare("race") for _ in range(1_000)]
    jobs = scene.app.enqueue_many(calls[:500])
    scene.marked("race", times=500)
    jobs += scene.app.enqueue_many(calls[500:])
    scene.marked("race", times=1_000)

    scene.freeze(racer)
    scene.release("race")
    ends = [scene.job(job).lease_expires_at for job in (jobs[0], jobs[-1])]
    time.sleep(
        max(0, min((end.timestamp() for end in ends if end), default=0) - time.time() - 0.05)
    )
    racer.send_signal(signal.SIGCONT)

    scene.drained(1_000)
    for job in jobs:
        story = scene.story(job)
        assert story.index("succeeded") == len(story) - 1
        assert story.count("leased") == story.count("lease_expired") + story.count("released") + 1


def test_whatever_a_handler_raises_is_a_failed_attempt_and_the_worker_goes_on(scene):
    kinds = (scene.jobs.throw, scene.jobs.athrow)
    jobs = [(name, kind.enqueue(name)) for kind in kinds for name in RAISED]
    worker = scene.worker()

    for name, job in jobs:
        failed = scene.app.wait(job, timeout=90)
        assert (failed.state, failed.failures) == (JobState.DEAD_LETTERED, 1)
        assert name in failed.error
    assert scene.succeeded(scene.jobs.quick.enqueue("a")).output == worker.pid


def test_a_plain_handler_past_its_timeout_is_told_and_never_overlaps_its_retry(scene):
    job = scene.jobs.overrun.enqueue("a")
    scene.worker()
    scene.marked("a", "told")

    scene.succeeded(scene.jobs.quick.enqueue("b"))
    assert (scene.job(job).state, len(scene.marks("a"))) == (JobState.LEASED, 1)
    scene.release("a")

    scene.succeeded(job)
    assert scene.story(job)[:4] == ["pending", "leased", "timeout", "leased"]


def test_handlers_that_hang_are_timed_out_and_their_process_is_replaced(scene):
    hung = [scene.jobs.hang.enqueue("never") for _ in range(2)]
    quick = scene.jobs.quick.enqueue("a")

    parent = scene.worker("--processes", 1, "--concurrency", 2, "--grace", 0.5)

    assert scene.succeeded(quick).output not in scene.marks("never")
    for job in hung:
        assert "timed out after 1 s" in scene.app.wait(job, timeout=90).error
        said(parent, f"Job {job.job_id} ('hang') is stuck")
    wait_until(lambda: "exited with status 1" in parent.output)
