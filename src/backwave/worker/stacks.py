"""Where a running handler is. Taking a stack reads no source file, so it cannot block."""

import asyncio
import sys
import traceback
from types import FrameType
from typing import Any

from backwave.core.attempts import Stack
from backwave.core.failures import traceback_of

_CALLERS = {f"backwave.worker.{name}" for name in ("attempts", "forked_children", "handlers")}


def frames_of_thread(ident: int) -> list[FrameType]:
    """Outermost first."""
    # Despite its underscore this is documented, and nothing else shows another thread's frames.
    innermost = sys._current_frames().get(ident)  # noqa: SLF001
    return [frame for frame, _ in traceback.walk_stack(innermost)][::-1] if innermost else []


def frames_of_task(task: asyncio.Task[Any]) -> list[FrameType]:
    """The stack of a suspended task. `Task.get_stack` gives only the outermost frame."""
    frames = []
    awaited: object = task.get_coro()
    while frame := getattr(awaited, "cr_frame", None):
        frames.append(frame)
        awaited = getattr(awaited, "cr_await", None)
    return frames


def handler_stack(frames: list[FrameType]) -> Stack:
    """Without the worker's frames, which lead up to the handler's."""
    ours = [n for n, frame in enumerate(frames) if frame.f_globals.get("__name__") in _CALLERS]
    theirs = frames[ours[-1] + 1 :] if ours else frames
    return [(f.f_code.co_filename, f.f_lineno or 0, f.f_code.co_name, None) for f in theirs]


def drop_worker_frames(error: BaseException) -> None:
    """Start the traceback at the handler. One that has only the worker's frames is left whole."""
    entry = traceback_of(error)
    while entry is not None and entry.tb_frame.f_globals.get("__name__") in _CALLERS:
        entry = entry.tb_next
    if entry is not None:
        BaseException.with_traceback(error, entry)  # Not its own method, which may raise.
