"""A child's end of its link to the worker."""

import itertools
import pickle
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, NoReturn

from backwave.core.attempts import HeldLease
from backwave.core.stop_signal import StopReason
from backwave.platforms import is_readable
from backwave.platforms.trees import kill_own_tree
from backwave.store.forks import reset_after_fork
from backwave.worker.isolation import wire

_PROGRESS_SECONDS = 0.1
_READ_BY_WORKER = ("completing", "enlisted")
"""The worker must know these before the handler's transaction can commit."""


class WorkerLink:
    """A thread of its own reads `link`. The main thread reads `orders`, between its jobs."""

    def __init__(self, link: wire.Link, orders: wire.Link) -> None:
        self._link = link
        self._orders = orders
        self._unread: list[wire.Message] = []
        self._numbers = itertools.count()
        self._callers: dict[int, SimpleQueue[bytes]] = {}
        self._thread = threading.Thread(target=self._read, name="backwave-link", daemon=True)
        self._is_forked = False
        reset_after_fork(self)

    def open(self, on_interrupt: Callable[[StopReason], None]) -> None:
        self._on_interrupt = on_interrupt
        self._thread.start()

    def next_order(self) -> wire.Message:
        try:
            while not self._unread:
                self._unread = self._orders.receive()
        except ConnectionError:
            kill_own_tree()
        return self._unread.pop(0)

    def send(self, message: wire.Message) -> None:
        if not self._is_forked:
            with suppress(ConnectionError):  # The reader ends this process.
                self._link.send(message)

    def call(self, service: str, *args: object) -> Any:
        """A method of the worker's `Services`."""
        call = wire.Call(next(self._numbers), pickle.dumps((service, args)))
        if self._is_forked or threading.current_thread() is self._thread:
            return self.send(call)  # As when a finalizer logs. No reply could be read.
        self._callers[call.number] = reply = SimpleQueue[bytes]()
        self.send(call)
        result, error = pickle.loads(reply.get())
        if error is not None:
            raise error
        return result

    def after_fork(self) -> None:
        self._is_forked = True
        self._link.socket.close()
        self._orders.socket.close()

    def _read(self) -> NoReturn:
        try:
            while True:
                # In `recv`, this thread would also be woken whenever the worker reads.
                if not is_readable([self._link.socket.fileno()], 3_600):
                    continue
                for message in self._link.receive():
                    match message:
                        case wire.Interrupt(reason):
                            self._on_interrupt(reason)
                        case wire.Reply(number, pickled) if number in self._callers:
                            self._callers.pop(number).put(pickled)
        finally:
            kill_own_tree()  # The worker has died, and its watchdog may have too.


class Mirror:
    """Keeps the worker's copy of a lease in step with the child's."""

    def __init__(self, link: WorkerLink, run: int) -> None:
        self._link = link
        self._run = run
        self._quiet_until = 0.0
        self._timer: threading.Timer | None = None

    def changed(self, lease: HeldLease, field: str) -> None:
        if field == "progress":
            if self._timer is None:
                self._progress_soon(lease)
        elif field == "hung_at" or field in _READ_BY_WORKER:
            self._link.send(wire.Changed(self._run, field, getattr(lease, field)))
            if field in _READ_BY_WORKER:
                self._link.call("catch_up")

    def _progress_soon(self, lease: HeldLease) -> None:
        if (pause := self._quiet_until - time.monotonic()) <= 0:
            self._send_progress(lease)
        else:
            self._timer = timer = threading.Timer(pause, self._send_progress, [lease])
            timer.daemon = True
            timer.start()

    def _send_progress(self, lease: HeldLease) -> None:
        self._quiet_until, self._timer = time.monotonic() + _PROGRESS_SECONDS, None
        self._link.send(wire.Changed(self._run, "progress", lease.progress))


class MirroredLease(HeldLease):
    mirror: Mirror | None = None

    def __setattr__(self, field: str, value: object) -> None:
        HeldLease.__setattr__(self, field, value)
        if self.mirror:
            self.mirror.changed(self, field)
