"""Workers on Windows, each in a console of its own."""

import re

import psutil
import pytest

from backwave import JobState
from support.waiting import wait_until
from tests.faults.scene import health_port, is_gone, probe, said, started

alone_and_supervised = pytest.mark.parametrize("options", [(), ("--processes", 2)], ids=len)


@alone_and_supervised
def test_ctrl_c_lets_running_jobs_end(scene, options):
    held = [scene.jobs.hold.enqueue("plain"), scene.jobs.ahold.enqueue("async")]
    worker = started(scene.worker("--grace", 3_600, *options), 2 if options else 1)
    scene.marked("plain"), scene.marked("async")
    worker.press_ctrl_c()
    said(worker, "Stopping once", 2 if options else 1)
    late = scene.jobs.quick.enqueue("late")
    scene.release("plain")
    scene.release("async")
    assert worker.wait(60) == 0
    assert [scene.succeeded(each).attempt for each in held] == [1, 1]
    assert scene.job(late).state is JobState.PENDING
    assert "Traceback" not in worker.output


@alone_and_supervised
def test_a_second_press_hands_jobs_back(file_scene, options):
    scene = file_scene
    held = scene.jobs.hold.enqueue("plain")
    worker = started(scene.worker("--grace", 3_600, *options), 2 if options else 1)
    scene.marked("plain")
    worker.press_ctrl_c()
    said(worker, "Stopping once")
    worker.press_ctrl_c()
    assert worker.wait(60) == 0
    assert (scene.job(held).state, scene.job(held).failures) == (JobState.PENDING, 0)


def test_ctrl_break_drains_too(file_scene):
    """Wine does not deliver the key, so a handler raises the signal that it stands for."""
    (file_scene.processes.folder / "breaking.py").write_text("""if True:
        import signal
        from tests.faults.subject import app

        app.job("break")(lambda: signal.raise_signal(signal.SIGBREAK))
    """)
    result = file_scene.app.job("break")(lambda: None).enqueue()
    assert file_scene.processes.worker("breaking:app", DATABASE_URL=file_scene.url).wait(60) == 0
    assert file_scene.job(result).state is JobState.SUCCEEDED


def test_ctrl_c_returns_from_app_run_and_works_as_usual_afterwards(file_scene):
    code = """if True:
        import time
        from tests.faults.subject import app
        app.run()
        try:
            print("returned")
            time.sleep(3_600)
        except KeyboardInterrupt:
            print("interrupted")
    """
    process = file_scene.processes.python("-c", code, DATABASE_URL=file_scene.url)
    file_scene.succeeded(file_scene.jobs.quick.enqueue("first"))
    process.press_ctrl_c()
    said(process, "returned")
    process.press_ctrl_c()
    assert process.wait(60) == 0
    assert process.output.split() == ["returned", "interrupted"]


def test_a_killed_process_is_replaced_and_its_job_runs_again(scene):
    held = scene.jobs.hold.enqueue("plain")
    worker = started(scene.worker("--processes", 2, "--lease", 3), 2)
    [first] = scene.marked("plain")
    assert first in {each.pid for each in scene.app.monitor.workers()}
    psutil.Process(first).kill()
    said(worker, f"Worker process {first} ")
    wait_until(lambda: first not in {each.pid for each in scene.app.monitor.workers()})
    scene.release("plain")
    assert scene.succeeded(held).output != first
    started(worker, 3)


def test_children_drain_when_their_supervisor_is_killed(file_scene):
    scene = file_scene
    held = scene.jobs.hold.enqueue("plain")
    worker = started(scene.worker("--processes", 1))
    [child] = scene.marked("plain")
    supervisor = wait_until(lambda: re.search(r"\[(\d+)\] INFO Supervising", worker.output))
    psutil.Process(int(supervisor[1])).kill()
    said(worker, "Stopping once")
    scene.release("plain")
    assert scene.succeeded(held).output == child
    wait_until(lambda: is_gone(child))


def test_a_burst_goes_on_through_recycled_processes(file_scene):
    jobs = [file_scene.jobs.quick.enqueue("each") for _ in range(3)]
    assert file_scene.worker("--burst", "--max-jobs", 1, "--concurrency", 1).wait(120) == 0
    assert len({file_scene.job(each).output for each in jobs} - {None}) == 3


def test_max_memory_replaces_only_a_process_that_outgrew_it(file_scene):
    scene = file_scene
    worker = scene.worker("--max-memory", 400)
    first = scene.succeeded(scene.jobs.quick.enqueue("small")).output
    scene.succeeded(scene.jobs.swell.enqueue("large", 450))
    said(worker, "--max-memory is 400")
    assert scene.marks("large") == [first]
    assert scene.succeeded(scene.jobs.quick.enqueue("small")).output != first


def test_a_health_port_is_not_shared(file_scene):
    port = health_port(started(file_scene.worker("--health-port", 0)))
    assert probe(port, "/ready") == 200
    second = file_scene.worker("--health-port", port)
    assert second.wait(60) == 1
    assert "choose another --health-port" in second.output


def test_an_app_may_choose_the_loop_that_async_psycopg_needs(pg_scene):
    (pg_scene.processes.folder / "selecting.py").write_text("""if True:
        import asyncio, os, psycopg
        from tests.faults.subject import app

        asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())

        @app.job("query")
        async def query() -> None:
            async with await psycopg.AsyncConnection.connect(os.environ["DATABASE_URL"]) as link:
                await link.execute("SELECT 1")
    """)

    @pg_scene.app.job("query")
    def query() -> None: ...

    result = query.enqueue()
    worker = pg_scene.processes.worker("selecting:app", "--burst", DATABASE_URL=pg_scene.url)
    assert worker.wait(60) == 0
    assert pg_scene.job(result).state is JobState.SUCCEEDED
