"""Cheap statements in place of the polls of all the shards in a database."""

import functools
import threading
from collections.abc import Callable, Iterator
from typing import NamedTuple

from backwave.core.errors import StoreUnavailable
from backwave.core.instants import SECOND
from backwave.postgres.names import qualify
from backwave.store.forks import reset_after_fork
from backwave.store.shared_commits import spawn

AT_ONCE = 10
"""Schemas in one statement. It holds up to 36 locks for each, and the whole server has room for
only some thousands."""


class Watch(NamedTuple):
    schema: str
    poll: Callable[[], None]
    now: Callable[[], int]
    interval: int
    select: Callable[[str], str]


class Lookout:
    """Calls `poll` for each schema that needs one, and for all of them when it cannot tell."""

    def __init__(self) -> None:
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._watches: list[Watch] = []
        self._woken = threading.Event()
        """That of the thread that is meant to run."""

    def add(self, watch: Watch) -> Callable[[], None]:
        """Returns what ends the watch."""

        def remove() -> None:
            with self._lock:
                self._watches = [each for each in self._watches if each is not watch]
                if not self._watches:
                    self._woken.set()
                    self._woken = threading.Event()

        with self._lock:
            self._watches = [*self._watches, watch]
            if len(self._watches) == 1:
                spawn(functools.partial(self._run, self._woken), "backwave-lookout")
        return remove

    def look_now(self, schema: str) -> bool:
        """False if it does not watch that schema."""
        if is_watched := any(watch.schema == schema for watch in self._watches):
            self._woken.set()
        return is_watched

    def _run(self, woken: threading.Event) -> None:
        while woken is self._woken and (watches := self._watches):
            interval = min(watch.interval for watch in watches)
            woken.wait(interval / SECOND)
            woken.clear()
            if woken is self._woken and (watches := self._watches):
                for watch in _needing_poll(watches, interval):
                    watch.poll()


def _needing_poll(watches: list[Watch], interval: int) -> Iterator[Watch]:
    """After a fault, the polls will meet it too, and say which shard has it."""
    for first in range(0, len(watches), AT_ONCE):
        some = watches[first : first + AT_ONCE]
        try:
            until = some[0].now() + interval
            calls = (qualify(f"backwave.needs_poll({until:d})", each.schema) for each in some)
            answers = some[0].select(f"SELECT ARRAY[{', '.join(calls)}]::text")
        except StoreUnavailable:
            yield from watches[first:]
            return
        except Exception:
            yield from some
        else:
            pairs = zip(some, answers.strip("{}").split(","), strict=True)
            yield from (watch for watch, answer in pairs if answer != "f")
