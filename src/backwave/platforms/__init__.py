"""What differs between Linux, macOS and Windows. Other modules call these, and do not ask which.

The branches test `sys.platform` itself, so that mypy checks each one for its own platform.
"""

import math
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

if sys.platform == "win32":
    import _winapi
    import ctypes
    import msvcrt

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)

    def call_kernel(function: str, *arguments: object) -> int:
        """One that fails with 0. Its result may be a handle, as those fit in 32 bits."""
        if not (result := _kernel[function](*arguments)):
            raise ctypes.WinError(ctypes.get_last_error())
        return int(result)

    def working_set(process: int) -> tuple[int, int]:
        """The peak of a process's resident bytes, and their number now."""
        counters = (ctypes.c_uint64 * 9)()
        sizes = ctypes.cast(ctypes.byref(counters, 8), ctypes.POINTER(ctypes.c_size_t))
        size = 8 + 8 * ctypes.sizeof(ctypes.c_size_t)  # PROCESS_MEMORY_COUNTERS
        call_kernel("K32GetProcessMemoryInfo", ctypes.c_void_p(process), counters, size)
        return sizes[0], sizes[1]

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

_PIPE_VARIABLE = "BACKWAVE_LINK"
_WINDOWS_FAULTS = {
    0xC0000005: "an access violation",
    0xC0000017: "a lack of memory",
    0xC00000FD: "a stack overflow",
    0xC000013A: "Ctrl-C",
    0xC0000374: "a corrupt heap",
    0xC0000409: "an abort",
}


def at_fork(**callbacks: Callable[[], object]) -> None:
    """`os.register_at_fork`, where there are forks."""
    if sys.platform != "win32":
        os.register_at_fork(**callbacks)


def start_python(
    arguments: Sequence[str],
    environment: Mapping[str, str],
    links: Sequence[socket.socket],
    others: Sequence[int] = (),
    **options: Any,
) -> subprocess.Popen[bytes]:
    """Start this interpreter afresh, with our output.

    It gets `links` from `inherited_sockets`. `others` are descriptors, or handles on Windows.
    """
    command = [sys.executable, *arguments]
    if sys.platform == "win32":
        # A virtual environment's python.exe only starts the real one, which has another pid.
        if (real := getattr(sys, "_base_executable", sys.executable)) != sys.executable:
            command[0], environment = real, {**environment, "__PYVENV_LAUNCHER__": sys.executable}
        # A socket is not inherited, but shared with a process that exists. A pipe tells it how.
        reading, writing = os.pipe()
        with open(reading, "rb"), open(writing, "wb") as pipe:
            shared = [msvcrt.get_osfhandle(reading), *others]
            for handle in shared:
                os.set_handle_inheritable(handle, True)
            handles = subprocess.STARTUPINFO(lpAttributeList={"handle_list": shared})
            options = {"stdin": 0, "stdout": 1, "stderr": 2, "startupinfo": handles, **options}
            process = subprocess.Popen(
                command, env={**environment, _PIPE_VARIABLE: str(shared[0])}, **options
            )
            pipe.write(b" ".join(link.share(process.pid).hex().encode() for link in links))
        return process
    else:
        shared = [*(link.fileno() for link in links), *others]
        return subprocess.Popen(command, env=environment, pass_fds=shared, **options)


def inherited_sockets(numbers: Iterable[int]) -> list[socket.socket]:
    """The links that `start_python` was given, where they had these numbers."""
    if sys.platform == "win32":
        handle = int(os.environ.pop(_PIPE_VARIABLE))
        with open(msvcrt.open_osfhandle(handle, os.O_RDONLY)) as pipe:
            return [socket.fromshare(bytes.fromhex(each)) for each in pipe.read().split()]
    else:
        return [socket.socket(fileno=number) for number in numbers]


def keep_exit_statuses() -> None:
    """A program that was started with SIGCHLD ignored would never learn how its children ended."""
    if sys.platform != "win32" and signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)


def crash_name(status: int) -> str | None:
    """What ended a process with this `returncode`, unless it chose that itself."""
    if status < 0:
        return next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    if status >> 30 == 3:  # Only Windows has a status this large.
        return f"{_WINDOWS_FAULTS.get(status, 'a fault')} (0x{status:X})"
    return None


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
        return working_set(_winapi.GetCurrentProcess())[0]
    else:
        unit = 1 if sys.platform == "darwin" else 1_024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def usable_cores() -> int:
    """Those that this process may run on, or fewer if its container has a quota."""
    if sys.platform != "linux":
        return os.cpu_count() or 1
    cores = len(os.sched_getaffinity(0))
    own = read_if_there("/proc/self/cgroup").rpartition("0::")[2].strip().split("/")
    quotas = [
        read_if_there(f"/sys/fs/cgroup{'/'.join(own[: n + 1])}/cpu.max") for n in range(len(own))
    ]
    quotas.append(
        " ".join(read_if_there(f"/sys/fs/cgroup/cpu/cpu.cfs_{x}_us") for x in ("quota", "period"))
    )
    for quota in map(str.split, quotas):
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def read_if_there(path: str) -> str:
    """Nothing, if there is no such file."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().decode(errors="replace")
    except OSError:
        return ""
