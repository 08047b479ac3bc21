"""Ending a process that the app's code forked, which must never come back into the worker."""

import asyncio
import os
import signal
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn, TypeVar

from backwave.store import forks

T = TypeVar("T")


def call_app(function: Callable[..., T], args: Sequence[object], kwargs: Mapping[str, object]) -> T:
    """Only the process that made the call returns from it."""
    depth = forks.depth
    try:
        result = function(*args, **kwargs)
    except BaseException as error:
        if forks.depth != depth:
            end_child(error)
        raise
    if forks.depth != depth:
        end_child(None)
    return result


def end_child(error: BaseException | None) -> NoReturn:
    """End as a program does whose main function has raised `error`, or has returned.

    As in `multiprocessing`, no `atexit` function runs: they clean up after the parent.
    """
    status = 1
    try:
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = (code or 0) & 0xFF
        elif error is not None and code is error:
            sys.excepthook(type(error), error, error.__traceback__)
        else:
            print(code, file=sys.stderr)  # noqa: T201
        if error is not None:
            traceback.clear_frames(error.__traceback__)  # This closes the files that they hold.
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        if isinstance(error, KeyboardInterrupt):
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.raise_signal(signal.SIGINT)
    finally:
        os._exit(status)


def end_child_on_loop(forker: asyncio.Task[Any] | None) -> NoReturn:
    """For a child whose task, `forker`, has given way to the copy of the worker's loop."""
    if forker is not None and forker.done() and not forker.cancelled():
        end_child(forker.exception())
    end_child(
        RuntimeError(
            "A process that an async handler forked went back to the worker's event loop: "
            "have it call sys.exit() before it awaits anything, or use multiprocessing."
        )
    )
