"""Trees of processes on Linux and macOS, where each is a session and all that is below it."""

import sys

assert sys.platform != "win32"

import faulthandler
import functools
import os
import resource
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from backwave.platforms import (
    HANG_UP_SIGNALS,
    STOP_SIGNALS,
    at_fork,
    is_readable,
    read_if_there,
    start_python,
)

_HAS_PROC = sys.platform == "linux" and os.path.exists("/proc/self/statm")
_LISTINGS_PER_SECOND = 4
_DEATH_SECONDS = 1.0
"""How long a killed process is waited for. One that a device holds up runs no code any more."""
_DUMP_SECONDS = 0.2
_WATCH = f"import sys; sys.path.append(sys.argv[1]); import {__name__} as trees; trees.watch()"


class ProcessTree:
    """A fresh interpreter in a session of its own, with every process that it starts.

    It dies with this process, provided that it does nothing until it is told to over `links`.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        links: Sequence[socket.socket],
        watchdog: "Watchdog",
    ) -> None:
        self._watchdog = watchdog
        self._noted: set[tuple[int, str]] = set()
        self._dumps, theirs = socket.socketpair()
        with theirs:
            self.dump_descriptors = [theirs.fileno()]
            """For the new process to pass to `enable_stack_dumps`."""
            theirs.setblocking(False)
            self.process = start_python(
                arguments, environment, links, self.dump_descriptors, start_new_session=True
            )
        watchdog.add(self.process.pid)

    def note_sessions(self, at_once: bool = False) -> None:
        """A process in a session of its own can be found only while its parent lives."""
        table = _processes() if at_once else _recent_processes(_moment())
        members = _members(self._leaders(table), table)
        self._noted = {(each.pid, each.started) for each in members}

    def memory(self) -> int:
        """Resident bytes. A page that its processes share counts for each of them."""
        return sum(_resident(pid, listed) for pid, listed in self._recent_members().items())

    def holds_more_than(self, limit: int) -> bool:
        """Here a shared page counts once, if the platform can tell."""
        if self.memory() <= limit:
            return False
        members = self._recent_members()
        if len(members) == 1 or not _HAS_PROC:
            return True
        rollups = (
            read_if_there(f"/proc/{pid}/smaps_rollup").partition("\nPss:")[2] for pid in members
        )
        shares = [int(rollup.split()[0]) * 1_024 for rollup in rollups if rollup]
        return not shares or sum(shares) > limit

    def stacks(self) -> str:
        """In `faulthandler`'s words: where each thread is, or else was at a fatal signal."""
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGURG)
        dump, patience = b"", _DUMP_SECONDS
        with suppress(OSError):
            while is_readable([self._dumps.fileno()], patience) and (
                part := self._dumps.recv(1 << 16)
            ):
                dump, patience = dump + part, _DUMP_SECONDS / 4
        return dump.decode(errors="replace")

    def kill(self) -> None:
        """Return once none of its processes runs."""
        _kill_tree(self.process.pid, self._leaders(_processes()))
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_DEATH_SECONDS)
        self._watchdog.remove(self.process.pid)
        self._dumps.close()

    def _recent_members(self) -> dict[int, int]:
        """The resident bytes of each, as listed."""
        table = _recent_processes(_moment())
        members = _members(self._leaders(table), table)
        return {self.process.pid: 0} | {each.pid: each.resident for each in members}

    def _leaders(self, table: list["_Listed"]) -> set[int]:
        """Once a session has ended, a stranger may get its id. A noted process shows it has not."""
        noted = (each.session for each in table if (each.pid, each.started) in self._noted)
        return {self.process.pid, *noted}


def enable_stack_dumps(descriptors: Sequence[int]) -> None:
    """In the first process of a `ProcessTree`. A dump needs no GIL."""
    [descriptor] = descriptors
    os.set_inheritable(descriptor, False)
    faulthandler.enable(descriptor)
    faulthandler.register(signal.SIGURG, descriptor)
    at_fork(after_in_child=faulthandler.disable)


def can_measure_memory() -> bool:
    return any(_resident(x.pid, x.resident) > 0 for x in _processes() if x.pid == os.getpid())


def kill_own_tree() -> None:
    _kill_tree(os.getpid())


def _kill_tree(root: int, sessions: Iterable[int] = ()) -> None:
    """Kill a session's leader, which may be the caller, its session and their descendants."""
    deadline, is_own = time.monotonic() + _DEATH_SECONDS, root == os.getpid()
    leaders = {root, *sessions}
    while True:
        found = _members(leaders, _processes())
        leaders |= {each.session for each in found}  # One may start another before it is killed.
        members = {each.pid for each in found} - {os.getpid()}
        for pid in members if is_own else (*members, -root):
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        if not members or time.monotonic() >= deadline:
            break
        time.sleep(0.005)
    with suppress(OSError):
        os.killpg(root, signal.SIGKILL)


class Watchdog:
    """A small process that kills the trees which it was told of, once this process has died."""

    def __init__(self) -> None:
        self._roots: set[int] = set()
        self._lock = threading.Lock()
        self._start()

    def add(self, root: int) -> None:
        with self._lock:
            self._roots.add(root)
            self._send(root)

    def remove(self, root: int) -> None:
        with self._lock:
            self._roots.discard(root)
            self._send(-root)

    def replace_if_dead(self) -> None:
        with self._lock, suppress(OSError):  # The next call tries again.
            if self._roots and self._process.poll() is not None:
                self._link.close()
                self._start()
                for root in self._roots:
                    self._send(root)

    def close(self) -> None:
        self._link.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_DEATH_SECONDS)

    def after_fork(self) -> None:
        self._link.close()

    def _start(self) -> None:
        self._link, theirs = socket.socketpair()
        with theirs:
            packages = os.path.abspath(f"{__file__}/../../..")
            arguments = ["-I", "-S", "-c", _WATCH, packages, str(theirs.fileno()), str(os.getpid())]
            self._process = start_python(arguments, os.environ, [theirs], start_new_session=True)

    def _send(self, number: int) -> None:
        with suppress(OSError):  # It has died, and its successor is told everything.
            self._link.sendall(b"%d " % number)


def watch() -> None:
    """The program of a `Watchdog`."""
    for number in (*STOP_SIGNALS, *HANG_UP_SIGNALS):  # systemd signals all of a service at once.
        signal.signal(number, signal.SIG_IGN)
    link, parent = socket.socket(fileno=int(sys.argv[2])), int(sys.argv[3])
    roots: set[int] = set()
    unread = b""
    while True:
        if is_readable([link.fileno()], 0.25):
            if not (part := link.recv(1 << 16)):
                break
            *numbers, unread = (unread + part).split(b" ")
            for root in map(int, numbers):
                (roots.add if root > 0 else roots.discard)(abs(root))
        elif os.getppid() != parent:  # A fork of it keeps the link open.
            break
    killers = [threading.Thread(target=_kill_tree, args=[root]) for root in roots]
    for killer in killers:
        killer.start()
    for killer in killers:
        killer.join()


class _Listed(NamedTuple):
    pid: int
    parent: int
    session: int
    started: str
    resident: int


def _processes() -> list[_Listed]:
    """All that run. With no /proc, as on macOS, `ps` lists them."""
    found = []
    if _HAS_PROC:
        for name in filter(str.isdigit, os.listdir("/proc")):
            fields = read_if_there(f"/proc/{name}/stat").rpartition(")")[2].split()
            if fields and fields[0] not in "ZX":
                found.append(_Listed(int(name), int(fields[1]), int(fields[3]), fields[19], 0))
        return found
    with suppress(OSError):
        command = ["ps", "-A", *(f"-o{x}=" for x in ("pid", "ppid", "rss", "state", "lstart"))]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        for pid, parent, kibibytes, state, started in (line.split(None, 4) for line in lines):
            with suppress(OSError):  # It has ended since.
                if not state.startswith("Z"):
                    session, resident = os.getsid(int(pid)), int(kibibytes) * 1_024
                    found.append(_Listed(int(pid), int(parent), session, started, resident))
    return found


def _moment() -> int:
    return int(time.monotonic() * _LISTINGS_PER_SECOND)


@functools.lru_cache(maxsize=1)
def _recent_processes(moment: int) -> list[_Listed]:
    return _processes()


def _members(leaders: set[int], table: list[_Listed]) -> list[_Listed]:
    """The processes in these sessions, or below them."""
    members: dict[int, _Listed] = {}
    new = [each for each in table if each.pid in leaders or each.session in leaders]
    while new:
        members |= {each.pid: each for each in new}
        new = [
            each
            for each in table
            if each.pid not in members and (each.parent in members or each.session in members)
        ]
    return list(members.values())


def _resident(pid: int, listed: int) -> int:
    if not _HAS_PROC:
        return listed
    pages = read_if_there(f"/proc/{pid}/statm").split()
    return int(pages[1]) * resource.getpagesize() if pages else 0
