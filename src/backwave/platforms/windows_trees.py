"""Trees of processes on Windows, where each is a job object. `posix_trees` has the same names."""

import sys

assert sys.platform == "win32"

import _winapi
import ctypes
import faulthandler
import msvcrt
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from ctypes import byref, c_int64, c_size_t, c_uint32, c_void_p, sizeof

from backwave.platforms import call_kernel, start_python, working_set

_DEATH_SECONDS = 1.0
_MOST_PROCESSES = 4_096
_DUMP = re.compile(r"^(?=Fatal Python error|Windows fatal exception)", re.MULTILINE)
_ABORTED = 3

# The numbers of winnt.h
_PROCESS_ID_LIST, _EXTENDED_LIMITS = 3, 9
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
_QUERY_LIMITED_INFORMATION = 0x1000
_EXECUTE_ONLY_ONCE = 8
_FIRST_ERROR_STATUS = 0x8000_0000


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION"""

    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", c_uint32),
        ("working_sets", c_size_t * 2),
        ("processes", c_uint32),
        ("affinity", c_size_t),
        ("classes", c_uint32 * 2),
        ("transfers", c_int64 * 6),
        ("memory", c_size_t * 4),
    )


class _Members(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST"""

    _fields_ = (("assigned", c_uint32), ("listed", c_uint32), ("pids", c_size_t * _MOST_PROCESSES))


class ProcessTree:
    """A fresh interpreter that ignores Ctrl-C, with every process that it starts.

    Only this process holds the job object, so Windows kills them all when it dies.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        links: Sequence[socket.socket],
        watchdog: "Watchdog",
    ) -> None:
        with ExitStack() as held:
            self._job = call_kernel("CreateJobObjectW", None, None)
            held.callback(_winapi.CloseHandle, self._job)
            limits = _Limits(flags=_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)
            setting = _EXTENDED_LIMITS, byref(limits), sizeof(limits)
            call_kernel("SetInformationJobObject", c_void_p(self._job), *setting)
            self._asking = call_kernel("CreateEventW", None, False, False, None)
            held.callback(_winapi.CloseHandle, self._asking)
            self._dumps = held.enter_context(tempfile.TemporaryFile(buffering=0))
            self.dump_descriptors = [msvcrt.get_osfhandle(self._dumps.fileno()), self._asking]
            """For the new process to pass to `enable_stack_dumps`."""
            self.process = start_python(
                arguments,
                environment,
                links,
                self.dump_descriptors,
                creationflags=subprocess.CREATE_NEW_PROCESS_GROUP,
            )
            held.callback(self.process.kill)
            process = _winapi.OpenProcess(_winapi.PROCESS_ALL_ACCESS, False, self.process.pid)
            held.callback(_winapi.CloseHandle, process)
            call_kernel("AssignProcessToJobObject", c_void_p(self._job), c_void_p(process))
            self._held = held.pop_all()

    def note_sessions(self, at_once: bool = False) -> None:
        """No process can leave the job object."""

    def memory(self) -> int:
        """Resident bytes. A page that its processes share counts for each of them."""
        return sum(map(_resident, self._members()))

    def holds_more_than(self, limit: int) -> bool:
        return self.memory() > limit

    def stacks(self) -> str:
        """In `faulthandler`'s words: where each thread was at a crash. Asking is one, too."""
        if self.process.poll() is None:
            call_kernel("SetEvent", c_void_p(self._asking))
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_DEATH_SECONDS / 2)
        status = self.process.returncode
        if status is not None and status != _ABORTED and status < _FIRST_ERROR_STATUS:
            return ""  # Any dump is of a fault that C code went on to handle.
        self._dumps.seek(0)
        return _DUMP.split(self._dumps.read().decode(errors="replace").replace("\r", ""))[-1]

    def kill(self) -> None:
        """Return once none of its processes runs."""
        if not self._job:
            return
        with self._held:
            call_kernel("TerminateJobObject", c_void_p(self._job), 1)
            deadline = time.monotonic() + _DEATH_SECONDS
            while self._members() and time.monotonic() < deadline:
                time.sleep(0.005)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(max(0, deadline - time.monotonic()))
            self._job = 0

    def _members(self) -> list[int]:
        members = _Members()
        if job := self._job:
            with suppress(OSError):  # There are more than fit, or another thread has killed them.
                listing = _PROCESS_ID_LIST, byref(members), sizeof(members), None
                call_kernel("QueryInformationJobObject", c_void_p(job), *listing)
        return list(members.pids[: members.listed])


def enable_stack_dumps(descriptors: Sequence[int]) -> None:
    """In the first process of a `ProcessTree`.

    Windows has no signal to ask with, and a thread of Python's would need the GIL. So one of the
    system's waits for an event, and then calls C's `raise(SIGABRT)`.
    """
    file, asking = descriptors
    for handle in descriptors:
        os.set_handle_inheritable(handle, False)
    faulthandler.enable(msvcrt.open_osfhandle(file, os.O_WRONLY | os.O_NOINHERIT))
    call_kernel(
        "RegisterWaitForSingleObject",
        *(byref(c_void_p()), c_void_p(asking)),
        *(ctypes.CDLL("ucrtbase")["raise"], c_void_p(signal.SIGABRT)),
        *(c_uint32(_winapi.INFINITE), _EXECUTE_ONLY_ONCE),
    )


def can_measure_memory() -> bool:
    return _resident(os.getpid()) > 0


def kill_own_tree() -> None:
    """The others die when the job object is closed."""
    os._exit(1)


class Watchdog:
    """Windows does its work."""

    def replace_if_dead(self) -> None:
        pass

    def close(self) -> None:
        pass

    def after_fork(self) -> None:
        pass


def _resident(pid: int) -> int:
    with suppress(OSError), ExitStack() as held:  # It has ended since it was listed.
        process = _winapi.OpenProcess(_QUERY_LIMITED_INFORMATION, False, pid)
        held.callback(_winapi.CloseHandle, process)
        return working_set(process)[1]
    return 0
