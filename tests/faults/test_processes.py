"""The processes that handlers start, and the ways in which a worker's own is started."""

import os
import signal
import sys
from datetime import timedelta

import pytest

from backwave import App
from backwave.jobs.registry import jobs_in
from tests.faults import forking
from tests.faults.scene import said

FORKING = "tests.faults.forking:app"
LOGGED = """
import logging.config
from contextlib import asynccontextmanager
from backwave import App, Retry

def configure():
    handlers = {"stderr": {"class": "logging.StreamHandler"}}
    root = {"handlers": ["stderr"]}
    logging.config.dictConfig({"version": 1, "handlers": handlers, "root": root})

@asynccontextmanager
async def lifespan():
    configure()
    yield

configure()
app = App("sqlite:///:memory:", lifespan=lifespan)
app.job("divide", retry=Retry(max_attempts=1))(lambda: 1 / 0).enqueue()
if __name__ == "__main__":
    app.run(burst=True)
"""


@pytest.fixture
def enqueue(file_scene):
    app = App(file_scene.store)
    jobs = {name: app.job(name)(job) for name, job in jobs_in(forking.app).items()}
    return lambda name, *args: jobs[name].enqueue(*args)


def start(scene, *options, prelude="", command="sys.executable", **env):
    """A worker that takes the place of a process which has run `prelude`."""
    arguments = ["-m", "backwave", "worker", FORKING, *map(str, options)]
    code = f"import os, signal, sys\n{prelude}\ncommand = [{command}, *{arguments}]\n"
    code += "os.execvp(command[0], command)"
    return scene.processes.python("-c", code, DATABASE_URL=scene.url, **env)


@pytest.mark.parametrize("hook", ["", "1"], ids=["bare", "hooked"])
def test_a_forked_child_ends_where_its_handler_does(file_scene, enqueue, hook):
    ways = {"exit": 3, "return": 0, "raise": 1, "interrupt": -signal.SIGINT}
    expected = {enqueue(job, how).job_id: ways[how] for job in ("fork", "afork") for how in ways}
    expected |= {enqueue("afork", "task").job_id: 3, enqueue("afork", "await").job_id: 1}
    enqueue("neighbour")

    worker = start(file_scene, "--burst", HOOK=hook)

    assert worker.wait(90) == 0
    assert {job: file_scene.succeeded(job).output for job in expected} == expected
    assert file_scene.marks("neighbour") == [worker.pid]
    assert file_scene.marks("hook") == [worker.pid] * (11 if hook else 0)
    assert len(file_scene.marks("unflushed")) == 3
    assert worker.output.count("ValueError: in the child") == 2


def test_children_have_the_usual_signals_and_not_the_health_port(file_scene, enqueue):
    jobs = [enqueue("multiprocess", method) for method in ("fork", "spawn", "forkserver")]
    shell = enqueue("shell")

    assert start(file_scene, "--burst", "--health-port", 0, "--concurrency", 1).wait(120) == 0
    assert [file_scene.succeeded(job).output for job in jobs] == [[0, -signal.SIGTERM]] * 3
    assert file_scene.succeeded(shell).output == [-signal.SIGTERM] * 2


@pytest.mark.parametrize("options", [(), ("--processes", 1)], ids=["alone", "supervised"])
def test_a_containers_first_process_reaps_orphans_and_no_handlers_child(
    file_scene, enqueue, options
):
    job = enqueue("orphan")
    user = ["--map-root-user"] if os.geteuid() else []
    unshare = ["unshare", *user, "--pid", "--fork", "--kill-child", "--mount-proc", sys.executable]

    assert start(file_scene, "--burst", *options, command=f"*{unshare}").wait(60) == 0
    assert file_scene.succeeded(job).output == 5


@pytest.mark.parametrize("options", [(), ("--processes", 1)], ids=["alone", "supervised"])
def test_a_worker_started_with_no_streams_and_blocked_signals(file_scene, enqueue, options):
    prelude = "os.closerange(0, 3); signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])"
    worker = start(file_scene, *options, prelude=prelude)

    assert file_scene.succeeded(enqueue("descriptors")).output == [os.devnull] * 3
    worker.terminate()
    assert worker.wait(60) == 0


@pytest.mark.parametrize("options", [(), ("--processes", 1)], ids=["alone", "supervised"])
def test_a_hang_up_drains_and_never_hurries(file_scene, options):
    job = file_scene.jobs.ahold.enqueue("a")
    worker = file_scene.worker(*options)
    file_scene.marked("a")

    os.killpg(worker.pid, signal.SIGHUP)
    said(worker, "Stopping once running jobs have ended")
    for number in (signal.SIGTERM, signal.SIGHUP):
        os.killpg(worker.pid, number)
    file_scene.outlives(job, timedelta(seconds=1))
    file_scene.release("a")

    assert worker.wait(60) == 0
    assert file_scene.story(job) == ["pending", "leased", "succeeded"]


def test_a_worker_whose_log_nobody_reads_still_stops(file_scene, enqueue):
    job = enqueue("chatter")
    prelude = "reader, writer = os.pipe(); os.set_inheritable(reader, True); os.dup2(writer, 2)"
    worker = start(file_scene, "--grace", 0.2, prelude=prelude)
    file_scene.marked("chatter")

    worker.terminate()

    assert worker.wait(60) == 0
    assert file_scene.story(job)[-1] == "released"


def test_a_worker_whose_log_has_lost_its_reader_exits_as_usual(file_scene):
    prelude = "os.dup2(os.pipe()[1], 2)"
    assert start(file_scene, "--burst", prelude=prelude, PYTHONUNBUFFERED="").wait(60) == 0


@pytest.mark.parametrize(
    "arguments", [("-m", "backwave", "worker", "logged:app", "--burst"), ("logged.py",)]
)
def test_an_apps_dict_config_does_not_silence_the_worker(processes, arguments):
    (processes.folder / "logged.py").write_text(LOGGED)
    worker = processes.python(*arguments)
    assert worker.wait(60) == 0
    assert "ZeroDivisionError" in worker.output
