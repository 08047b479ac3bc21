"""An event loop that backwave owns."""

import asyncio
from collections.abc import Callable

from backwave.platforms import keeping_signal_wakeup
from backwave.store import forks
from backwave.worker.forked_children import end_child


def new_loop() -> asyncio.AbstractEventLoop:
    try:
        import uvloop
    except ImportError:
        with keeping_signal_wakeup():
            return asyncio.new_event_loop()
    return uvloop.new_event_loop()


def run_to_end(task: asyncio.Task[None], then: Callable[[], object] = lambda: None) -> None:
    """Run the task's loop on this thread. `then` comes before the other tasks are wound up."""
    loop, depth = task.get_loop(), forks.depth
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        asyncio.set_event_loop(runner.get_loop())
        while not task.done():
            # From a task that a handler spawned, these escape the loop and not the handler.
            try:
                loop.run_until_complete(asyncio.wait([task]))
            except (SystemExit, KeyboardInterrupt) as escaped:
                if forks.depth != depth:
                    end_child(escaped)
        then()
