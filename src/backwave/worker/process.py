"""A worker that has the process to itself: it owns an event loop, and obeys signals."""

import asyncio
import contextvars
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Literal

from backwave.worker.runtime import Worker

logger = logging.getLogger("backwave")

_LOOP_SECONDS = 1.0
"""How long the loop gets to wind up once a handler that may block it has been given up."""

_News = Literal["signal", "finished", "closed"]


def run_worker(worker: Worker) -> bool:
    """Work until it is told to stop. False if a handler's thread or task could not be ended.

    The loop has a thread of its own, so a handler that blocks it delays no signal and no exit.
    """
    news: SimpleQueue[_News] = SimpleQueue()  # Its `put` is safe inside a signal handler.
    errors: list[BaseException] = []

    async def serve() -> None:
        try:
            async with worker.serving() as finished:
                await finished.wait()
        except BaseException as error:
            errors.append(error)
        news.put("closed")

    def host() -> None:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            loop = runner.get_loop()
            task = loop.create_task(serve())
            while not task.done():
                # From a task that a handler spawned, these escape the loop and not the handler.
                with suppress(SystemExit, KeyboardInterrupt):
                    loop.run_until_complete(task)

    worker.on_finish.append(lambda: news.put("finished"))
    run = contextvars.copy_context().run
    thread = threading.Thread(target=run, args=(host,), name="backwave-loop", daemon=True)
    with _on_signals(lambda: news.put("signal")):
        thread.start()
        _attend(worker, news)
    thread.join(_LOOP_SECONDS / 4)
    if error := (errors[0] if errors else worker.error):
        raise error
    return not (thread.is_alive() or worker.abandoned)


def _attend(worker: Worker, news: SimpleQueue[_News]) -> None:
    signals, timeout = 0, None
    with suppress(Empty):
        while (heard := news.get(timeout=timeout)) != "closed":
            if heard == "finished":
                timeout = _LOOP_SECONDS if worker.abandoned else None
                continue
            signals += 1
            if signals == 1:
                logger.info("Stopping once running jobs have ended. Signal again to hurry.")
            elif signals == 3:
                return
            worker.stop(hurry=signals > 1)


@contextmanager
def _on_signals(notice: Callable[[], None]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, lambda *_: notice()) for number in numbers}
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
