"""The app that these tests' workers run. Handlers say what they do in the file `marks`."""

import asyncio
import ctypes
import faulthandler
import gc
import logging
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from types import SimpleNamespace

import psutil

from backwave import App, PermanentFailure, Retry, Snooze, current_job
from backwave.worker.isolation import wire
from support.apps import open_store
from tests.faults.subject import ahold, hold, mark
from tests.isolation.tables import connect

MIB = 2**20
ONCE = Retry(max_attempts=1)
if sys.platform == "win32":
    SLEEP = [sys.executable, "-ISc", "import time; time.sleep(600)"]
    APART = [
        {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP},
        {"creationflags": subprocess.DETACHED_PROCESS},
    ]
else:
    SLEEP, APART = ["sleep", "600"], [{"process_group": 0}, {"start_new_session": True}]
kept = []
opened = []
jobs = None


def pid() -> int:
    return os.getpid()


def start_sleepers(tag):
    """One in the handler's group, one in a group of its own, and one in a session of its own."""
    for options in ({}, *APART):
        kept.append(subprocess.Popen(SLEEP, **options))
        with open("marks", "a") as marks:
            marks.write(f"{tag} sleeper {kept[-1].pid}\n")


def hold_the_gil(tag: str) -> None:
    start_sleepers(tag)
    mark(tag)
    re.match(r"(a+)+$", "a" * 64 + "b")


def sleep(tag: str) -> None:
    start_sleepers(tag)
    mark(tag)
    time.sleep(600)


async def asleep(tag: str) -> None:
    await asyncio.sleep(600)


def obey(tag: str) -> None:
    start_sleepers(tag)
    mark(tag)
    while not current_job().cancelled:
        time.sleep(0.01)
    mark(tag, "told")


def die(how: str) -> None:
    print(f"last words before {how}")
    kept.append(subprocess.Popen(SLEEP))
    with open("marks", "a") as marks:
        marks.write(f"{how} sleeper {kept[-1].pid}\n")
    if how == "segfault" and sys.platform == "win32":  # There, ctypes would catch it.
        faulthandler._read_null()
    if how == "segfault":
        ctypes.string_at(0)
    if how == "exit":
        os._exit(7)
    os.kill(os.getpid(), signal.SIGKILL)


def grow(mebibytes: int, how: str = "and return") -> int:
    if how == "in a subprocess":
        subprocess.run(
            [sys.executable, "-Sc", f"x = b'x' * {mebibytes * MIB}; input()"], stdin=os.pipe()[0]
        )
    held = b"x" * (mebibytes * MIB)
    if how == "and keep":
        kept.append(held)
    while how == "and stay":
        time.sleep(1)
    return os.getpid()


def report(tag: str) -> int:
    for done in range(1, 1_001):
        current_job().progress(done, 2_000)
    hold(tag)
    current_job().progress(2_000, 2_000)
    return 20


def step(tag):
    mark(tag, "step")
    return len(tag)


def durable(tag: str) -> list:
    job = current_job()
    stored = job.checkpoint("step", step, tag)
    answer = job.receive("answer", int)
    doubled = job.gather("children", [jobs.double.prepare(n) for n in (1, 2)])
    job.sleep("rest", 0.01)
    return [stored, answer, list(doubled), list(job.parent_outputs.values()), job.tags]


async def double(n: int) -> int:
    return await current_job().acheckpoint("double", lambda: 2 * n)


def enqueue() -> list:
    made = [jobs.pid.enqueue(), asyncio.run(jobs.pid.aenqueue())]
    with connect(os.environ["DATABASE_URL"]) as connection:
        made.append(jobs.pid.using(tx=connection).enqueue())
    assert app.monitor.job(made[-1]).name == "pid"
    assert app.monitor.actions() == []
    process = psutil.Process()
    files = [each.path for each in process.open_files() if ".db" in each.path]
    return [[each.job_id for each in made], files + process.net_connections("tcp")]


def enqueue_from_a_fork() -> int:
    process = multiprocessing.get_context("fork").Process(target=jobs.double.enqueue, args=[21])
    process.start()
    process.join()
    return process.exitcode


def complete(tag: str, then: str) -> None:
    with connect(os.environ["DATABASE_URL"]) as connection:
        current_job().checkpoint_in(connection, "step", step, tag)
        connection.execute(f"INSERT INTO effects VALUES ('{tag}')")
        current_job().complete_in(connection, tag)
        if then == "die before the commit" and current_job().attempt == 1:
            os._exit(1)
    hold(tag)


def decide(how: str) -> object:
    if how == "snooze" and current_job().attempt == 1:
        raise Snooze(0)
    if how == "give up":
        raise PermanentFailure("no use")
    if how == "exit":
        sys.exit(3)
    return "x" * 100_000 if how == "say too much" else how


def surroundings() -> list:
    logging.getLogger("shop").info("Packed %d boxes.", 3)
    logging.getLogger("shop").debug("Too fine.")
    return [opened == [os.getpid()], os.getcwd(), os.environ["PYTHONPATH"]]


class Unclosed:
    def __init__(self):
        self.cycle = self

    def __del__(self):
        logging.getLogger("shop").info("Collected by %s.", threading.current_thread().name)


def log_beside_garbage() -> None:
    """The garbage is collected on the thread that reads the worker's reply."""
    logger, receive = logging.getLogger("shop"), wire.Link.receive

    def collect_and_receive(link):
        gc.collect()
        return receive(link)

    gc.disable()
    Unclosed()
    wire.Link.receive = collect_and_receive
    logger.info("One line.")
    wire.Link.receive = receive
    gc.enable()


def declare(app):
    made = SimpleNamespace()

    def add(function, name=None, **options):
        name = name or function.__name__
        setattr(made, name, app.job(name, **{"isolate": True, "retry": ONCE, **options})(function))

    for each in (pid, hold, ahold, hold_the_gil, sleep, obey, die, report, durable, double):
        add(each)
    for each in (enqueue, enqueue_from_a_fork, decide, surroundings, log_beside_garbage):
        add(each)
    for each in (hold_the_gil, sleep, asleep):
        add(each, f"timed_{each.__name__}", timeout=1, kill_grace=0.3)
    add(complete, retry=Retry(2, lambda failures: 0))
    add(grow, isolate=False, memory_limit=64 * MIB)
    add(grow, "leak")
    add(pid, "plain_pid", isolate=False)
    add(hold, "plain_hold", isolate=False)
    add(ahold, "plain_ahold", isolate=False)
    return made


@asynccontextmanager
async def lifespan():
    if Path("broken").exists():
        raise OSError("the cache is down")
    opened.append(os.getpid())
    yield
    mark("lifespan", "end")


@contextmanager
def plain_hook(job):
    mark(f"hook-{job.id}", "plain")
    try:
        yield
    except PermanentFailure:
        mark(f"hook-{job.id}", "saw")
        raise


@asynccontextmanager
async def async_hook(job):
    mark(f"hook-{job.id}", "async")
    yield


app = App(lambda: open_store(os.environ["DATABASE_URL"]), lifespan=lifespan, children=2)
app.around_job(plain_hook)
app.around_job(async_hook)
jobs = declare(app)
