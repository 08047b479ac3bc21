"""A worker that has the process to itself: it owns an event loop, and obeys signals."""

import contextvars
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from queue import Empty, SimpleQueue
from typing import Literal, TypeAlias

from backwave.worker.background_log import logger
from backwave.worker.loops import new_loop, run_to_end
from backwave.worker.process_duties import fill_standard_descriptors, reap_orphans
from backwave.worker.runtime import Worker
from backwave.worker.signals import on_signals

_LOOP_SECONDS = 1.0
"""How long the loop gets to wind up once a handler that may block it has been given up."""
_LOG_SECONDS = 0.25
_WAKE_SECONDS = 0.1
"""A signal that the kernel hands to another thread is handled only when the main one next wakes."""


class Urgency(IntEnum):
    """What the first, the second and the third signal ask for."""

    DRAIN = 1
    HURRY = 2
    QUIT = 3


Inbox: TypeAlias = SimpleQueue[Literal["signal", "finished", "closed"] | Urgency]
"""Its `put` is safe inside a signal handler."""


def run_worker(worker: Worker, inbox: Inbox | None = None) -> bool:
    """Work until it is told to stop. False if a handler's thread or task could not be ended.

    The loop has a thread of its own, so a handler that blocks it delays no signal and no exit.
    An `Urgency` put in `inbox` stands for that many signals, and does not add to those that come.
    """
    inbox = inbox or SimpleQueue()
    errors: list[BaseException] = []
    fill_standard_descriptors()
    loop = new_loop()

    async def serve() -> None:
        async with worker.serving() as finished:
            await finished.wait()

    task = loop.create_task(serve(), context=contextvars.copy_context())

    def note_end() -> None:
        if not task.cancelled() and (error := task.exception()) is not None:
            errors.append(error)
        inbox.put("closed")

    def stop(hurry: bool) -> None:
        worker.stop(hurry)
        if not worker.has_begun:  # The app's lifespan may be waiting for something that is down.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(lambda: worker.has_begun or task.cancel())

    worker.on_finish.append(lambda: inbox.put("finished"))
    thread = threading.Thread(
        target=run_to_end, args=[task, note_end], name="backwave-loop", daemon=True
    )
    with on_signals(lambda: inbox.put("signal"), lambda: inbox.put(Urgency.DRAIN)):
        thread.start()
        closed = _read_inbox(worker, inbox, stop)
    thread.join(_LOOP_SECONDS if closed else 0)
    logger.flush(_LOG_SECONDS)
    if (error := errors[0] if errors else worker.error) is not None:
        raise error
    return not (thread.is_alive() or worker.abandoned)


def _read_inbox(worker: Worker, inbox: Inbox, stop: Callable[[bool], None]) -> bool:
    """Act on the messages until the loop's work is done. False if it is left as it is."""
    signals, urgency, leave_at = 0, 0, math.inf
    while urgency < Urgency.QUIT:
        try:
            message = inbox.get(timeout=_WAKE_SECONDS)
        except Empty:
            if threading.current_thread() is threading.main_thread():
                reap_orphans()
            if time.monotonic() >= leave_at:
                break
            continue
        if message == "closed":
            return True
        if message == "finished":
            leave_at = time.monotonic() + _LOOP_SECONDS if worker.abandoned else math.inf
            continue
        if not urgency and message != Urgency.HURRY:
            logger.info("Stopping once running jobs have ended. Signal again to stop sooner.")
        signals += message == "signal"
        urgency = max(urgency, signals if message == "signal" else message)
        stop(urgency >= Urgency.HURRY)
    return False
