"""Noticing other connections' commits without taking any lock that they need."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from backwave.sqlite.connections import Connections

_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.025
_EASING = 1.01
"""The pause grows from the first value to the second over a few quiet seconds."""
_PAUSE_FOR_EACH = 0.001
"""It is never less than this for each file, so that many files cost no more than a few."""


@dataclass(eq=False)
class _Watch:
    connections: Connections
    changed: Callable[[], None]
    seen: object = None


class Watcher:
    """One thread for any number of files."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        """Held during a look, so that none touches a file after its watch has ended."""
        self._watches: list[_Watch] = []
        self._stopped = threading.Event()

    def watch(self, connections: Connections, changed: Callable[[], None]) -> Callable[[], None]:
        """Call `changed` soon after each commit that may have made work. Returns what ends that."""
        if connections.in_memory:
            connections.after_write.append(changed)
            return lambda: connections.after_write.remove(changed)
        watch = _Watch(connections, changed)

        def stop() -> None:
            with self._lock:
                self._watches.remove(watch)
                if self._watches:
                    return
                self._stopped.set()
                thread = self._thread
            thread.join()

        with self._lock:
            self._watches.append(watch)
            if len(self._watches) == 1:
                self._stopped = stopped = threading.Event()
                self._thread = threading.Thread(
                    target=self._poll, args=[stopped], name="backwave-watch", daemon=True
                )
                self._thread.start()
        return stop

    def _poll(self, stopped: threading.Event) -> None:
        pause = _SHORTEST_PAUSE
        while not stopped.wait(max(pause, _PAUSE_FOR_EACH * len(self._watches))):
            pause = min(pause * _EASING, _LONGEST_PAUSE)
            with self._lock:
                for watch in self._watches:
                    if (version := watch.connections.version()) not in (None, watch.seen):
                        watch.seen, pause = version, _SHORTEST_PAUSE
                        watch.changed()
