"""What a parent process would usually do for a worker, such as reaping orphans."""

import os
import sys
from collections.abc import Container
from contextlib import suppress

_OF_THIS_THREAD = 0x20000000
"""Linux's `__WNOTHREAD`, which `os` does not name."""


def is_init() -> bool:
    """Whether this is the first process of a container."""
    return os.getpid() == 1 and sys.platform == "linux"


def fill_standard_descriptors() -> None:
    """A connection that took the number of a closed stdout would get all that is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def reap_orphans(own: Container[int] = ()) -> None:
    """Call it on the main thread, which is the one that adopts them, and which runs no handler.

    A handler's child belongs to the thread that started it, so its exit status is left alone.
    """
    if sys.platform == "linux" and is_init():
        ended = os.WEXITED | os.WNOHANG | os.WNOWAIT | _OF_THIS_THREAD
        with suppress(ChildProcessError):
            while (found := os.waitid(os.P_ALL, 0, ended)) and found.si_pid not in own:
                os.waitpid(found.si_pid, os.WNOHANG)
