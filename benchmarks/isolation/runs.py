"""Each library's own worker command drains a backlog, with the same number of children."""

import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from backwave import App, JobState
from backwave.postgres import migrate
from benchmarks.case import Case, RunFailed
from benchmarks.isolation.work import VARIABLE, Records
from benchmarks.processes import PATIENCE
from benchmarks.runs import Figures
from support.postgres import free_port, scratch_database
from support.processes import Process, Processes
from support.waiting import wait_until

_HERE = __package__
_QUIET_CELERY = ("--without-gossip", "--without-mingle", "--without-heartbeat")


def drain(server: str, case: Case) -> Figures:
    """From the first handler's start to the last one's end."""
    with ExitStack() as exits:
        enter = exits.enter_context
        folder = Path(enter(tempfile.TemporaryDirectory()))
        if case.library == "celery":
            url = enter(_redis(folder))
        elif case.store == "sqlite":
            url = f"sqlite:///{folder}/jobs.db"
        else:
            migrate(url := enter(scratch_database(server)))
        records = Records(folder / "records", case.jobs)
        env = {VARIABLE: records.path, "BENCH_URL": url, "BENCH_ISOLATED": case.isolated}
        worker = _start(enter(Processes(folder)), case, env)
        _wait(worker, records)
        if case.library == "backwave":
            worker.wait(PATIENCE)
            with closing(App(url)) as app:
                if (stored := app.monitor.counts()[JobState.SUCCEEDED]) != case.jobs:
                    raise RunFailed(f"{case.jobs} jobs ran, but {stored} successes were stored")
        return {"rate": records.rate()}


def _start(processes: Processes, case: Case, env: dict[str, object]) -> Process:
    if case.library == "multiprocessing":
        arguments = case.jobs, case.loops, case.children
        return processes.python("-m", f"{_HERE}.on_pool", *arguments, **env)
    module = f"{_HERE}.on_{case.library}"
    if (producer := processes.python("-m", module, case.jobs, case.loops, **env)).wait():
        raise RunFailed(f"the producer failed: {producer.output[-500:]}")
    if case.library == "celery":
        options = "--pool", "prefork", "--concurrency", case.children, *_QUIET_CELERY
        return processes.python("-m", "celery", "-A", module, "worker", *options, **env)
    return processes.worker(f"{module}:app", "--burst", "--children", case.children, **env)


def _wait(worker: Process, records: Records) -> None:
    last, deadline = None, 0.0
    while True:
        has_ended = worker.poll() is not None
        if not (waiting := records.waiting()):
            return
        if waiting != last:
            last, deadline = waiting, time.monotonic() + PATIENCE
        if has_ended or time.monotonic() > deadline:
            raise RunFailed(f"stalled with {waiting} jobs not run: {worker.output[-500:]}")
        time.sleep(0.2)


@contextmanager
def _redis(folder: Path) -> Iterator[str]:
    """In memory alone, which is its fastest setting."""
    if (program := shutil.which("redis-server")) is None:
        raise RunFailed("redis-server is not on the PATH: install it, as with apt")
    port = free_port()
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as redis:
        try:
            wait_until(lambda: _listens(port))
            yield f"redis://127.0.0.1:{port}"
        finally:
            redis.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
