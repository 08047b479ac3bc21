"""The socket between a supervisor and one child: `Status` goes up, and `Urgency` comes down.

Orders are not signals, because a terminal or systemd signals every process of the group, and a
child would take a forwarded copy for the second signal. The socket also closes when its
supervisor dies, however that happens.
"""

import json
import os
import re
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

import msgspec

from backwave.core.errors import ConfigurationError, SchemaError, StoreUnavailable
from backwave.core.failures import describe, headline, storable
from backwave.core.instants import SECOND, span
from backwave.platforms import inherited_sockets, is_readable, socket_pair, start_python
from backwave.store.forks import reset_after_fork
from backwave.worker.process import Inbox, Urgency
from backwave.worker.runtime import Worker

_VARIABLE = "BACKWAVE_SUPERVISOR"
_REPORT_SECONDS = 0.25
_ALL_THAT_WAITS = 1 << 20
_MISTAKES = (ConfigurationError, SchemaError)
_LOGIN_REFUSED = re.compile(
    r"authentication failed|no password supplied|pg_hba\.conf|does not exist|permission denied for"
    r"|not permitted to log in"
)
"""libpq gives no error code for a connection that failed, only the server's words."""


class Status(msgspec.Struct, frozen=True):
    started: bool = False
    live: bool = True
    ready: bool = False
    leaving: bool = False
    """It claims no more, and wants to be replaced."""
    lease: float = 0
    """Its longest lease, in seconds."""
    mistake: str | None = None
    """A fault in the set-up that has stopped it, and that would stop any other."""
    outage: bool = False
    """It could not start because its store is out of reach, which may pass."""
    error: str | None = None
    """The first line of the exception that has stopped it."""


class Child:
    """The supervisor's end. The child is a fresh interpreter, with the supervisor's `sys.path`."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.status = Status()
        self.age = 0.0
        self.silence = 0.0
        # Its end stays open here too. On Windows, its exit would else discard what is unread.
        self._socket, self._theirs = socket_pair()
        self._socket.setblocking(False)
        environment = os.environ | {
            _VARIABLE: json.dumps([self._theirs.fileno(), os.environ.get("PYTHONPATH")]),
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }
        try:
            command = ["-P", "-m", "backwave", *arguments]
            self.process = start_python(command, environment, [self._theirs])
        except BaseException:
            self.close()
            raise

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
        self._theirs.close()


class SupervisorLink:
    """The child's end."""

    def __init__(self, descriptor: int) -> None:
        self.inbox: Inbox = SimpleQueue()
        self.worker: Worker | None = None
        [self._socket] = inherited_sockets([descriptor])
        self._socket.set_inheritable(False)
        self._socket.setblocking(False)
        self._lock = threading.Lock()
        self._error: BaseException | None = None
        reset_after_fork(self)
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

    def after_fork(self) -> None:
        self._socket.close()

    def report(self) -> None:
        """Never waits, so a supervisor that is frozen holds up no job."""
        with self._lock, suppress(OSError):
            self._socket.send(msgspec.json.encode(self._status()) + b"\n")

    def fail(self, error: BaseException) -> None:
        """An exit status does not say whether the store was the cause, or whether that lasts."""
        self._error = error
        self.report()

    def _status(self) -> Status:
        worker, error = self.worker, self._error
        if error is None and worker is not None:
            error = worker.error
        line = None if error is None else headline(storable(describe(error)))
        if worker is None:
            return Status(error=line)
        return Status(
            started=worker.has_started,
            live=worker.live,
            ready=worker.ready,
            leaving=worker.stopping,
            lease=max(span(group.lease, "lease") for group in worker.plan.groups) / SECOND,
            mistake=storable(str(error)) if isinstance(error, _MISTAKES) else None,
            outage=isinstance(error, StoreUnavailable) and not _LOGIN_REFUSED.search(str(error)),
            error=line,
        )

    def _attend(self) -> None:
        with suppress(OSError):
            while True:
                if self.worker:  # Until then it imports the app, and its status does not change.
                    self.report()
                if is_readable([self._socket.fileno()], _REPORT_SECONDS):
                    if not (orders := self._socket.recv(len(Urgency))):
                        break
                    self._obey(Urgency(max(orders)))
        self._obey(Urgency.DRAIN)

    def _obey(self, urgency: Urgency) -> None:
        if self.worker is None:
            os._exit(0)  # It is still importing the app, which may take any time, and holds no job.
        self.inbox.put(urgency)
