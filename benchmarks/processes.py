"""Producers and workers each get a new process, so that they share no memory, loop or GIL."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Awaitable, Callable
from multiprocessing.connection import Connection
from typing import Any, Self

import psutil
import uvloop

from benchmarks.case import RunFailed

PATIENCE = 120
"""Seconds without any progress, after which a run has failed."""


class Line:
    """A child's end of the pipe to the benchmark."""

    def __init__(self, pipe: Connection) -> None:
        self.send = pipe.send
        self.receive = pipe.recv

    def ready(self) -> None:
        """Say that set-up is over, and wait for the start."""
        self.send(None)
        self.receive()


class Child:
    """Runs `role(line, *arguments)` on uvloop, until the end of the `with` block."""

    def __init__(self, role: Callable[..., Awaitable[None]], *arguments: object) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, self._far_end = context.Pipe()
        self._process = context.Process(target=_play, args=(role, self._far_end, arguments))
        self._role = role.__name__

    def __enter__(self) -> Self:
        self._process.start()
        self._far_end.close()
        self._usage = psutil.Process(self._process.pid)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._process.kill()
        self._process.join()
        self._pipe.close()

    def send(self, message: object = None) -> None:
        self._pipe.send(message)

    def receive(self) -> Any:
        """The child's next message."""
        if not self._pipe.poll(PATIENCE):
            raise RunFailed(f"the `{self._role}` process was silent for {PATIENCE} s")
        try:
            return self._pipe.recv()
        except (EOFError, ConnectionError):
            raise RunFailed(f"the `{self._role}` process failed") from None

    def memory(self) -> float:
        """Its resident memory, in MiB."""
        if not self._process.is_alive():
            raise RunFailed(f"the `{self._role}` process failed")
        return self._usage.memory_info().rss / 2**20

    def cpu(self) -> float:
        """The processor time that it has used, in seconds."""
        times = self._usage.cpu_times()
        return times.user + times.system


def _play(role: Callable[..., Awaitable[None]], pipe: Connection, arguments: tuple) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The benchmark handles Ctrl-C for all.
    threading.Thread(target=_die_with_parent, daemon=True).start()

    async def play() -> None:
        await role(Line(pipe), *arguments)
        os._exit(0)  # Shutting down is not measured.

    uvloop.run(play())


def _die_with_parent() -> None:
    multiprocessing.parent_process().join()
    os._exit(1)
