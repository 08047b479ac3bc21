"""An app whose handlers start processes, and report how those behave."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from backwave import App, Retry
from tests.faults.subject import mark, store

app = App(store)
ONCE = Retry(max_attempts=1)
STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def hook(job):
    try:
        yield
    finally:
        mark("hook")


if os.environ.get("HOOK"):
    app.around_job(hook)


def status_of(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def leave(how):
    if how == "raise":
        raise ValueError("in the child")
    if how == "interrupt":
        signal.raise_signal(signal.SIGINT)
    if how != "return":
        unflushed = open("marks", "a")  # noqa: SIM115
        unflushed.write(f"unflushed start {os.getpid()}\n")
        sys.exit(3)


@app.job("fork", retry=ONCE)
def fork(how: str) -> int | None:
    return status_of(pid) if (pid := os.fork()) else leave(how)


@app.job("afork", retry=ONCE)
async def afork(how: str) -> int | None:
    async def in_a_task():
        return fork(how)

    if how == "task":
        return await asyncio.create_task(in_a_task())
    if how == "await" and (pid := os.fork()):
        return status_of(pid)
    if how == "await":
        await asyncio.sleep(0)
    return fork(how)


@app.job("neighbour")
async def neighbour() -> None:
    mark("neighbour")


def check_signals():
    usual = [signal.default_int_handler, signal.SIG_DFL, signal.SIG_DFL]
    assert list(map(signal.getsignal, STOPPING)) == usual
    assert not signal.pthread_sigmask(signal.SIG_BLOCK, [])
    assert signal.set_wakeup_fd(-1) == -1
    assert not [x for x in psutil.Process().net_connections() if x.status == psutil.CONN_LISTEN]


@app.job("multiprocess", retry=ONCE)
def multiprocess(method: str) -> list[int | None]:
    context = multiprocessing.get_context(method)
    checking = context.Process(target=check_signals)
    sleeping = context.Process(target=time.sleep, args=[600])
    checking.start()
    sleeping.start()
    sleeping.terminate()
    for each in (checking, sleeping):
        each.join(60)
    return [checking.exitcode, sleeping.exitcode]


@app.job("shell", retry=ONCE)
async def shell() -> list[int]:
    command = "kill -TERM $$"
    child = await asyncio.create_subprocess_shell(command)
    return [await child.wait(), subprocess.run(command, shell=True).returncode]


@app.job("descriptors", retry=ONCE)
def descriptors() -> list[str]:
    return [os.readlink(f"/proc/self/fd/{n}") for n in range(3)]


@app.job("orphan", retry=ONCE)
def orphan() -> int:
    """Returns the exit status of its own child, which ended before the orphan was reaped."""
    own = subprocess.Popen("exit 5", shell=True)
    os.waitid(os.P_PID, own.pid, os.WEXITED | os.WNOWAIT)
    orphaned = int(subprocess.check_output("sleep 0.1 & echo $!", shell=True))
    while Path(f"/proc/{orphaned}").exists():
        time.sleep(0.01)
    return own.wait()


@app.job("chatter", retry=ONCE)
def chatter() -> None:
    mark("chatter")
    while True:
        print("x" * 1_000, file=sys.stderr)
