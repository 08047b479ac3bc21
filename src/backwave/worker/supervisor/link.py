"""The socket between a supervisor and one child: `Status` goes up, and `Urgency` comes down.

Orders are not signals, because a terminal or systemd signals every process of the group, and a
child would take a forwarded copy for the second signal. The socket also closes when its
supervisor dies, however that happens.
"""

import atexit
import json
import os
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

import msgspec

from backwave.core.errors import BackwaveError, ConfigurationError, SchemaError, StoreUnavailable
from backwave.core.instants import SECOND, span
from backwave.worker.process import Inbox, Urgency
from backwave.worker.runtime import Worker

_VARIABLE = "BACKWAVE_SUPERVISOR"
_REPORT_SECONDS = 0.25
_ALL_THAT_WAITS = 1 << 20
_MISTAKES = (ConfigurationError, SchemaError)


class Status(msgspec.Struct, frozen=True):
    started: bool = False
    live: bool = True
    ready: bool = False
    leaving: bool = False
    """It claims no more, and wants to be replaced."""
    lease: float = 0
    """Its longest, in seconds."""
    mistake: str | None = None
    """A fault in the set-up that has stopped it, and that would stop any other."""
    outage: bool = False
    """It could not start because its store is out of reach, which may pass."""


class Child:
    """The supervisor's end. The child is a fresh interpreter, with the supervisor's `sys.path`."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.status = Status()
        self.age = 0.0
        self.silence = 0.0
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(False)
        with theirs:
            environment = os.environ | {
                _VARIABLE: json.dumps([theirs.fileno(), os.environ.get("PYTHONPATH")]),
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            }
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "backwave", *arguments],
                env=environment,
                pass_fds=[theirs.fileno()],
            )

    def listen(self, elapsed: float) -> None:
        self.age += elapsed
        self.silence += elapsed
        with suppress(OSError):  # Nothing has come.
            if lines := self._socket.recv(_ALL_THAT_WAITS).splitlines():
                self.status, self.silence = msgspec.json.decode(lines[-1], type=Status), 0

    def order(self, urgency: int) -> None:
        with suppress(OSError):  # It has gone.
            self._socket.send(bytes([urgency]))

    def close(self) -> None:
        self._socket.close()


class SupervisorLink:
    """The child's end."""

    def __init__(self, descriptor: int) -> None:
        self.inbox: Inbox = SimpleQueue()
        self.worker: Worker | None = None
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)
        self._socket.setblocking(False)
        self._lock = threading.Lock()
        self._store_fault: BackwaveError | None = None
        self._dismissed = False
        atexit.register(self._explain_failed_start)
        threading.Thread(target=self._attend, name="backwave-supervisor-link", daemon=True).start()

    @classmethod
    def inherited(cls) -> Self | None:
        """Also puts the environment back as it was, for the programs that handlers start."""
        if (handed := os.environ.pop(_VARIABLE, None)) is None:
            return None
        descriptor, python_path = json.loads(handed)
        if python_path is None:
            del os.environ["PYTHONPATH"]
        else:
            os.environ["PYTHONPATH"] = python_path
        return cls(descriptor)

    def report(self) -> None:
        """Never waits, so a supervisor that is frozen holds up no job."""
        if worker := self.worker:
            lease = max(span(group.lease, "lease") for group in worker.plan.groups) / SECOND
            with self._lock, suppress(OSError):
                fault = worker.error or self._store_fault
                status = Status(
                    started=worker.has_claimed,
                    live=worker.live,
                    ready=worker.ready,
                    leaving=worker.stopping,
                    lease=lease,
                    mistake=str(fault) if isinstance(fault, _MISTAKES) else None,
                    outage=isinstance(fault, StoreUnavailable),
                )
                self._socket.send(msgspec.json.encode(status) + b"\n")

    def _explain_failed_start(self) -> None:
        """An exit status does not say whether the store was in the way, or whether that lasts."""
        if self.worker and not self.worker.has_begun and not self._dismissed:
            try:
                self.worker.plan.app_context.engine.open()
            except BackwaveError as error:
                self._store_fault = error
                self.report()

    def _attend(self) -> None:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        with suppress(OSError):
            while True:
                self.report()
                if poll.poll(_REPORT_SECONDS * 1_000):
                    if not (orders := self._socket.recv(len(Urgency))):
                        break
                    self._obey(Urgency(max(orders)))
        self._obey(Urgency.DRAIN)

    def _obey(self, urgency: Urgency) -> None:
        if self.worker is None:
            os._exit(0)  # It is still importing the app, which may take any time, and holds no job.
        self._dismissed = True
        self.inbox.put(urgency)
