"""Noticing other connections' commits without taking any lock that they need."""

import sqlite3
import threading
from collections.abc import Callable

from backwave.sqlite.connections import Connections
from backwave.sqlite.locked_connection import LockedConnection

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.025
_EASING = 1.01
"""The pause grows from the first value to the second over a few quiet seconds."""


def watch(connections: Connections, changed: Callable[[], None]) -> Callable[[], None]:
    """Call `changed` soon after each commit. Returns a function that stops the watch."""
    if connections.in_memory:
        connections.after_write.append(changed)
        return lambda: connections.after_write.remove(changed)
    stopped = threading.Event()
    thread = threading.Thread(
        target=_poll,
        args=(connections.link(), changed, stopped),
        name="backwave-watch",
        daemon=True,
    )
    thread.start()

    def stop() -> None:
        stopped.set()
        thread.join()

    return stop


def _poll(link: LockedConnection, changed: Callable[[], None], stopped: threading.Event) -> None:
    seen: object = None
    pause = _SHORTEST_PAUSE
    try:
        while not stopped.wait(pause):
            pause = min(pause * _EASING, _LONGEST_PAUSE)
            try:
                with link.lock:
                    connection = link.connection()  # A new one after a fork, with a new count.
                    version = connection, connection.execute("PRAGMA data_version").fetchall()
            except sqlite3.Error:
                continue  # Workers poll anyway, and their claims report whatever is wrong.
            if version != seen:
                seen, pause = version, _SHORTEST_PAUSE
                changed()
    finally:
        with link.lock:
            link.disconnect()
