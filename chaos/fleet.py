"""The producers and the workers. One that ends without being killed is a finding."""

import signal

from support.processes import Process, Processes


class Fleet:
    def __init__(self, processes: Processes, dsn: str, seed: int) -> None:
        self.workers: list[Process] = []
        self.producers: list[Process] = []
        self._processes = processes
        self._dsn = dsn
        self._seed = seed

    def add_worker(self) -> None:
        app = "chaos.workload:app"
        self.workers.append(self._processes.worker(app, CHAOS_DSN=self._dsn))

    def add_producer(self) -> None:
        arguments = ("-m", "chaos.producer", len(self._processes.started), self._seed)
        self.producers.append(self._processes.python(*arguments, CHAOS_DSN=self._dsn))

    def replace(self, process: Process) -> None:
        process.kill()
        process.wait()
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
