"""What a worker and one of its children say to each other, over sockets that only they hold."""

import pickle
import socket
import struct
import threading
from typing import Any, TypeAlias, get_args

from msgspec import Struct
from msgspec.structs import astuple

from backwave.core.states import Cause, JobState
from backwave.core.stop_signal import StopReason
from backwave.worker.isolation.source import AppSource

_LENGTH = struct.Struct("<Q")
_SHORT = 4_096
"""Bytes that fit in the buffer of any platform's socket."""

# From the worker to the child's main thread, on a link of their own


class Load(Struct):
    source: AppSource
    worker: str
    dump_descriptors: list[int]


class Run(Struct):
    number: int
    """Counts this child's attempts."""
    lease: tuple[Any, ...]
    """The fields of a `Lease`."""
    shard: str | None


class Leave(Struct):
    pass


# From the worker


class Interrupt(Struct):
    """It may overtake its `Run`. No other follows that, since the child is then replaced."""

    reason: StopReason


class Reply(Struct):
    number: int
    pickled: bytes
    """The result and the exception, one of which is None."""


# From the child


class Ready(Struct):
    main_thread: int
    loop_thread: int
    peak_memory: int
    reporters: set[str]


class Refused(Struct):
    """It cannot run jobs, and ends."""

    reason: str


class Call(Struct):
    """To a method of `Services`. One that cannot be unpickled fails only its caller."""

    number: int
    pickled: bytes


class Changed(Struct):
    """A field of the lease, which the worker's copy must have too."""

    run: int
    field: str
    value: Any


class Done(Struct):
    state: JobState
    cause: Cause | None
    output: str | None
    detail: str | None
    delay: int | None
    progress: str | None
    peak_memory: int


Message: TypeAlias = (
    Load | Run | Interrupt | Reply | Leave | Ready | Refused | Call | Changed | Done
)
_KINDS = get_args(Message)
"""A message travels as its place here and its fields, since pickle is slow to look up a class."""


class Link:
    """Any thread may send, and one receives. Both raise `OSError` once the other end has gone."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # Whatever the app's default timeout is.
        end.set_inheritable(False)
        self.socket = end
        self._sending = threading.RLock()
        self._unread = bytearray()

    def send(self, message: Message, at_once: bool = False) -> bool:
        """With `at_once`, give up on a long message, or if another is being sent."""
        data = pickle.dumps(
            (_KINDS.index(type(message)), astuple(message)), pickle.HIGHEST_PROTOCOL
        )
        if (at_once and len(data) > _SHORT) or not self._sending.acquire(blocking=not at_once):
            return False
        try:
            self.socket.sendall(_LENGTH.pack(len(data)) + data)
        finally:
            self._sending.release()
        return True

    def receive(self) -> list[Message]:
        """Wait for some bytes, and give the messages that they complete."""
        if not (part := self.socket.recv(1 << 16)):
            raise ConnectionResetError
        unread, messages = self._unread, []
        unread += part
        while len(unread) >= _LENGTH.size:
            if len(unread) < (end := _LENGTH.size + _LENGTH.unpack_from(unread)[0]):
                break
            kind, fields = pickle.loads(unread[_LENGTH.size : end])
            messages.append(_KINDS[kind](*fields))
            del unread[:end]
        return messages
