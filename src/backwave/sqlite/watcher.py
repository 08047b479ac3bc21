"""Noticing other connections' commits without taking any lock that they need."""

import threading
from collections.abc import Callable

from backwave.sqlite.connections import Connections

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.025
_EASING = 1.01
"""The pause grows from the first value to the second over a few quiet seconds."""


def watch(connections: Connections, changed: Callable[[], None]) -> Callable[[], None]:
    """Call `changed` soon after each commit that may have made work. Returns what stops that."""
    if connections.in_memory:
        connections.after_write.append(changed)
        return lambda: connections.after_write.remove(changed)
    stopped = threading.Event()
    thread = threading.Thread(
        target=_poll,
        args=(connections, changed, stopped),
        name="backwave-watch",
        daemon=True,
    )
    thread.start()

    def stop() -> None:
        stopped.set()
        thread.join()

    return stop


def _poll(connections: Connections, changed: Callable[[], None], stopped: threading.Event) -> None:
    seen: object = None
    pause = _SHORTEST_PAUSE
    while not stopped.wait(pause):
        pause = min(pause * _EASING, _LONGEST_PAUSE)
        if (version := connections.version()) not in (None, seen):
            seen, pause = version, _SHORTEST_PAUSE
            changed()
