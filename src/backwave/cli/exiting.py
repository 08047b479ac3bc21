"""Ending `backwave worker`, even if handlers left threads running or the log is stalled."""

import atexit
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from backwave.worker.background_log import logger
from backwave.worker.stacks import frames_of_thread

_EXIT_SECONDS = 2.0
_LOOK_SECONDS = 0.1


def bound_the_exit() -> None:
    """Python waits for ever for a thread that a handler left running, before it runs `atexit`.

    No public hook comes before that wait, so this watches for the program's outermost frame to
    end. A caller of `main` that goes on is left alone.
    """
    thread, joined = threading.get_ident(), threading.Event()

    def watch(program: FrameType) -> None:
        while frames_of_thread(thread)[:1] == [program]:
            time.sleep(_LOOK_SECONDS)
        if not joined.wait(_EXIT_SECONDS):
            logger.warning("Exiting without the threads that the app has left running.")
            exit_now(0)

    if threading.current_thread() is threading.main_thread():
        program = frames_of_thread(thread)[0]
        threading.Thread(target=watch, args=[program], name="backwave-exit", daemon=True).start()
        atexit.register(joined.set)


def exit_now(status: int) -> NoReturn:
    """An orderly exit would wait for threads that a handler left running."""
    _in_time(logger.flush, logging.shutdown, _flush_streams)
    os._exit(status)


def flush_or_exit(status: int) -> None:
    """An orderly exit would also wait for ever for a log whose reader has stalled."""
    if not _in_time(logger.flush, _wait_for_log, _flush_streams):
        os._exit(status)


def _in_time(*steps: Callable[[], object]) -> bool:
    def run() -> None:
        for step in steps:
            with suppress(Exception):
                step()

    thread = threading.Thread(target=run, name="backwave-flush", daemon=True)
    thread.start()
    thread.join(_EXIT_SECONDS)
    return not thread.is_alive()


def _wait_for_log() -> None:
    for handler in (*logging.getLogger("backwave").handlers, *logging.root.handlers):
        handler.acquire()
        handler.release()


def _flush_streams() -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            # The reader has gone, and Python would change the exit status because of that.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
