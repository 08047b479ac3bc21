"""The producers and the workers. One that ends without being killed is a finding."""

import signal
from contextlib import suppress

import psutil

from support.processes import Process, Processes
from support.waiting import wait_until


class Fleet:
    def __init__(self, processes: Processes, dsn: str, seed: int) -> None:
        self.workers: list[Process] = []
        self.producers: list[Process] = []
        self.folder = processes.folder
        self._processes = processes
        self._dsn = dsn
        self._seed = seed

    def add_worker(self) -> None:
        app = "chaos.workload:app"
        self.workers.append(self._processes.worker(app, CHAOS_DSN=self._dsn))

    def add_producer(self) -> None:
        arguments = ("-m", "chaos.producer", len(self._processes.started), self._seed)
        self.producers.append(self._processes.python(*arguments, CHAOS_DSN=self._dsn))

    def children(self) -> list[psutil.Process]:
        running = (psutil.Process(each.pid) for each in self.workers if each.poll() is None)
        return [child for worker in running for child in worker.children()]

    def replace(self, process: Process) -> None:
        orphans = psutil.Process(process.pid).children() if process.poll() is None else []
        process.kill()
        process.wait()

        def its_children_have_died_too() -> bool:
            return not any(map(_runs, orphans))

        wait_until(its_children_have_died_too, timeout=10)
        if process in self.workers:
            self.workers.remove(process)
            self.add_worker()
        else:
            self.producers.remove(process)
            self.add_producer()

    def is_up(self) -> bool:
        """A worker that starts with no database exits, by design, so faults wait for this."""
        return all(" runs " in each.output or each.poll() is not None for each in self.workers)

    def casualties(self) -> list[str]:
        return [
            f"process {each.pid} ended by itself with status {code}: {each.output[-1_000:]}"
            for each in self._processes.started
            if (code := each.poll()) not in (None, 0, -signal.SIGKILL)
        ]


def _runs(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False
