"""A worker that has the process to itself: it owns an event loop, and obeys signals."""

import asyncio
import contextvars
import logging
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from queue import Empty, SimpleQueue
from typing import Literal, TypeAlias

from backwave.worker.runtime import Worker

logger = logging.getLogger("backwave")

_LOOP_SECONDS = 1.0
"""How long the loop gets to wind up once a handler that may block it has been given up."""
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
    loop = _new_loop()

    async def serve() -> None:
        async with worker.serving() as finished:
            await finished.wait()

    task = loop.create_task(serve(), context=contextvars.copy_context())

    def run_loop() -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            asyncio.set_event_loop(runner.get_loop())
            while not task.done():
                # From a task that a handler spawned, these escape the loop and not the handler.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(asyncio.wait([task]))
            if not task.cancelled() and (error := task.exception()):
                errors.append(error)
            inbox.put("closed")

    def stop(hurry: bool) -> None:
        worker.stop(hurry)
        if not worker.has_begun:  # The app's lifespan may be waiting for something that is down.
            with suppress(RuntimeError):
                loop.call_soon_threadsafe(lambda: worker.has_begun or task.cancel())

    worker.on_finish.append(lambda: inbox.put("finished"))
    thread = threading.Thread(target=run_loop, name="backwave-loop", daemon=True)
    with on_signals(lambda: inbox.put("signal")):
        thread.start()
        closed = _read_inbox(worker, inbox, stop)
    thread.join(_LOOP_SECONDS if closed else 0)
    if error := (errors[0] if errors else worker.error):
        raise error
    return not (thread.is_alive() or worker.abandoned)


def _read_inbox(worker: Worker, inbox: Inbox, stop: Callable[[bool], None]) -> bool:
    """Act on the messages until the loop's work is done. False if it is left as it is."""
    signals, urgency, leave_at = 0, 0, math.inf
    while urgency < Urgency.QUIT:
        try:
            message = inbox.get(timeout=_WAKE_SECONDS)
        except Empty:
            if time.monotonic() >= leave_at:
                break
            continue
        if message == "closed":
            return True
        if message == "finished":
            leave_at = time.monotonic() + _LOOP_SECONDS if worker.abandoned else math.inf
            continue
        if not urgency:
            logger.info("Stopping once running jobs have ended. Signal again to hurry.")
        signals += message == "signal"
        urgency = max(urgency, signals if message == "signal" else message)
        stop(urgency >= Urgency.HURRY)
    return False


@contextmanager
def on_signals(callback: Callable[[], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    pid = os.getpid()

    def handle(number: int, frame: object) -> None:
        if os.getpid() == pid:
            callback()
        else:  # A handler has forked, as multiprocessing does, and must be able to end its child.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        return asyncio.new_event_loop()
    return uvloop.new_event_loop()
