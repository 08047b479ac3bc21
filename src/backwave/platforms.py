"""What differs between Linux, macOS and Windows. Other modules call these, and do not ask which.

The branches test `sys.platform` itself, so that mypy checks each one for its own platform.
"""

import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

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


@contextmanager
def unblocked(signals: Iterable[int]) -> Iterator[None]:
    """Let these signals reach this thread, whatever mask the program was started with."""
    if sys.platform == "win32":
        yield
    else:
        mask = signal.pthread_sigmask(signal.SIG_UNBLOCK, signals)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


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
        options = {"stdin": 0, "stdout": 1, "stderr": 2, "startupinfo": handles} | options
    else:
        options["pass_fds"] = [link.fileno()]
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
