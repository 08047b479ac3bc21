"""What differs between Linux, macOS and Windows. Other modules call these, and do not ask which.

The branches test `sys.platform` itself, so that mypy checks each one for its own platform.
"""

import faulthandler
import functools
import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

if sys.platform == "win32":
    import _winapi
    import ctypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
else:
    import resource

# Sockets

SHUTDOWN_ENDS_WAITS = sys.platform != "win32"
"""Whether shutting a socket down is sure to wake a thread that waits on it."""

LOOPS_WATCH_SOCKETS = sys.platform != "win32"
"""Whether every event loop has `add_reader`."""

REUSE_ADDRESS = sys.platform != "win32"
"""On Windows a port is free again at once, and the option would let two servers share it."""


def socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    if sys.platform == "win32":  # There it is made of TCP, which holds small messages back.
        for end in pair:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return pair


def is_readable(descriptors: Sequence[int], timeout: float) -> bool:
    """Wait up to `timeout` seconds for one of these sockets to have data, or to be closed."""
    if sys.platform == "win32" or not hasattr(select, "poll"):  # Some builds for macOS lack it.
        return bool(select.select(descriptors, (), (), timeout)[0])
    poll = select.poll()  # Here `select` refuses a descriptor above 1023.
    for descriptor in descriptors:
        poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(timeout * 1_000))


# Signals

if sys.platform == "win32":
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
    HANG_UP_SIGNALS: tuple[signal.Signals, ...] = ()
else:
    STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
    HANG_UP_SIGNALS = (signal.SIGHUP,)


def blocked_signals() -> set[int]:
    """Those that do not reach this thread."""
    if sys.platform == "win32":
        return set()
    else:
        return {*signal.pthread_sigmask(signal.SIG_BLOCK, ())}


def block_only(signals: Iterable[int]) -> None:
    if sys.platform != "win32":
        signal.pthread_sigmask(signal.SIG_SETMASK, signals)


@contextmanager
def keeping_signal_wakeup() -> Iterator[None]:
    """Around making an event loop that another thread will close.

    On Windows a new loop has signals written to its socket, and only the main thread can end that.
    """
    if sys.platform != "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    wakeup = signal.set_wakeup_fd(-1)
    try:
        yield
    finally:
        signal.set_wakeup_fd(wakeup)


# Files

WATCHES_TREES = sys.platform in ("win32", "darwin")
"""Whether one watch covers a folder and all that is below it. Elsewhere each folder needs one."""


def path_in_uri(path: str) -> str:
    """The file that the path of a `file:` URI names. A slash stands before a drive there."""
    return path[1:] if sys.platform == "win32" and path[0:3:2] == "/:" else path


def who_has_open(path: str) -> str:
    """Advice on finding those processes."""
    if sys.platform == "win32":
        return "Resource Monitor, under Associated Handles,"
    else:
        return f"`fuser {path}`"


# Processes


def at_fork(**callbacks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there are forks."""
    if sys.platform != "win32":
        os.register_at_fork(**callbacks)


def start_python(
    arguments: Sequence[str], environment: Mapping[str, str], link: socket.socket, **options: Any
) -> subprocess.Popen[bytes]:
    """Start this interpreter afresh. It has `link` under the same number, and our output."""
    command = [sys.executable, *arguments]
    if sys.platform == "win32":
        # A virtual environment's python.exe only starts the real one, which has another pid.
        if (real := getattr(sys, "_base_executable", sys.executable)) != sys.executable:
            command[0], environment = real, {**environment, "__PYVENV_LAUNCHER__": sys.executable}
        link.set_inheritable(True)
        handles = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [link.fileno()]})
        options = {"stdin": 0, "stdout": 1, "stderr": 2, "startupinfo": handles, **options}
    else:
        options["pass_fds"] = [link.fileno(), *options.get("pass_fds", ())]
    return subprocess.Popen(command, env=environment, **options)


def keep_exit_statuses() -> None:
    """A program that was started with SIGCHLD ignored would never learn how its children ended."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def process_exists(pid: int) -> bool:
    try:
        if sys.platform == "win32":  # There, `os.kill` with 0 would send a Ctrl-C.
            handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
            try:
                return _winapi.WaitForSingleObject(handle, 0) == _winapi.WAIT_TIMEOUT
            finally:
                _winapi.CloseHandle(handle)
        os.kill(pid, 0)
    except PermissionError:
        pass  # It is another user's.
    except OSError:
        return False
    return True


def peak_memory() -> int:
    """The most bytes that this process has had resident."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 10)()  # PROCESS_MEMORY_COUNTERS: two DWORDs, then sizes.
        process = ctypes.c_void_p(_winapi.GetCurrentProcess())
        _kernel.K32GetProcessMemoryInfo(process, counters, ctypes.sizeof(counters))
        return int(counters[8 // ctypes.sizeof(ctypes.c_size_t)])
    else:
        unit = 1 if sys.platform == "darwin" else 1_024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def usable_cores() -> int:
    """Those that this process may run on, or fewer if its container has a quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    own = _read("/proc/self/cgroup").rpartition("0::")[2].strip().split("/")
    quotas = [_read(f"/sys/fs/cgroup{'/'.join(own[: n + 1])}/cpu.max") for n in range(len(own))]
    quotas.append(
        " ".join(_read(f"/sys/fs/cgroup/cpu/cpu.cfs_{x}_us") for x in ("quota", "period"))
    )
    for quota in map(str.split, quotas):
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def _read(path: str) -> str:
    """Nothing, if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""


# Trees of processes

_HAS_PROC = sys.platform == "linux" and os.path.exists("/proc/self/statm")
_LISTINGS_PER_SECOND = 4
_DEATH_SECONDS = 1.0
"""How long a killed process is waited for. One that a device holds up runs no code any more."""
_DUMP_SECONDS = 0.2
_WATCH = "import sys; sys.path.append(sys.argv[1]); import backwave.platforms as p; p.watch()"


class ProcessTree:
    """A fresh interpreter in a session of its own, with every process that it starts.

    It dies with this process, provided that it does nothing until it is told to over `link`.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        link: socket.socket,
        watchdog: "Watchdog",
    ) -> None:
        self._watchdog = watchdog
        self._sessions: set[int] = set()
        self._dumps, theirs = socket.socketpair()
        with theirs:
            self.dump_descriptor = theirs.fileno()
            """For the new process to pass to `enable_stack_dumps`."""
            theirs.setblocking(False)
            self.process = start_python(
                arguments, environment, link, start_new_session=True, pass_fds=[theirs.fileno()]
            )
        watchdog.add(self.process.pid)

    def note_sessions(self, at_once: bool = False) -> None:
        """A process in a session of its own can be found only while its parent lives."""
        table = _processes() if at_once else _recent_processes(_moment())
        members = _members({self.process.pid, *self._sessions}, table)
        self._sessions = {each.session for each in table if each.pid in members}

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
        rollups = (_read(f"/proc/{pid}/smaps_rollup").partition("\nPss:")[2] for pid in members)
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
        kill_tree(self.process.pid, self._sessions)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_DEATH_SECONDS)
        self._watchdog.remove(self.process.pid)
        self._dumps.close()

    def _recent_members(self) -> dict[int, int]:
        root = self.process.pid
        return {root: 0} | _members({root, *self._sessions}, _recent_processes(_moment()))


def enable_stack_dumps(descriptor: int) -> None:
    """In the first process of a `ProcessTree`. A dump needs no GIL."""
    os.set_inheritable(descriptor, False)
    faulthandler.enable(descriptor)
    faulthandler.register(signal.SIGURG, descriptor)
    at_fork(after_in_child=faulthandler.disable)


def can_measure_memory() -> bool:
    return _resident(os.getpid(), _members({os.getpid()}, _processes()).get(os.getpid(), 0)) > 0


def kill_tree(root: int, sessions: Iterable[int] = ()) -> None:
    """Kill a session's leader, which may be the caller, its session and their descendants."""
    deadline, is_own = time.monotonic() + _DEATH_SECONDS, root == os.getpid()
    while True:
        members = _members({root, *sessions}, _processes()).keys() - {os.getpid()}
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
            packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
            arguments = ["-I", "-S", "-c", _WATCH, packages, str(theirs.fileno()), str(os.getpid())]
            self._process = start_python(arguments, os.environ, theirs, start_new_session=True)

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
    killers = [threading.Thread(target=kill_tree, args=[root]) for root in roots]
    for killer in killers:
        killer.start()
    for killer in killers:
        killer.join()


class _Listed(NamedTuple):
    pid: int
    parent: int
    session: int
    resident: int


def _processes() -> list[_Listed]:
    """All that run. With no /proc, as on macOS, `ps` lists them."""
    found = []
    if _HAS_PROC:
        for name in filter(str.isdigit, os.listdir("/proc")):
            fields = _read(f"/proc/{name}/stat").rpartition(")")[2].split()
            if fields and fields[0] not in "ZX":
                found.append(_Listed(int(name), int(fields[1]), int(fields[3]), 0))
        return found
    with suppress(OSError):
        command = ["ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "rss=", "-o", "state="]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
        for pid, parent, kibibytes, state in map(str.split, lines):
            with suppress(OSError):  # It has ended since.
                if not state.startswith("Z"):
                    session = os.getsid(int(pid))
                    found.append(_Listed(int(pid), int(parent), session, int(kibibytes) * 1_024))
    return found


def _moment() -> int:
    return int(time.monotonic() * _LISTINGS_PER_SECOND)


@functools.lru_cache(maxsize=1)
def _recent_processes(moment: int) -> list[_Listed]:
    return _processes()


def _members(leaders: set[int], table: list[_Listed]) -> dict[int, int]:
    """The resident bytes, as listed, of each process in these sessions or below them."""
    members: dict[int, int] = {}
    new = [each for each in table if each.pid in leaders or each.session in leaders]
    while new:
        members |= {each.pid: each.resident for each in new}
        new = [
            each
            for each in table
            if each.pid not in members and (each.parent in members or each.session in members)
        ]
    return members


def _resident(pid: int, listed: int) -> int:
    if not _HAS_PROC:
        return listed
    pages = _read(f"/proc/{pid}/statm").split()
    return int(pages[1]) * resource.getpagesize() if pages else 0
