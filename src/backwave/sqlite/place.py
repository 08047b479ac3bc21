"""A SQLite store's place is its file."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from backwave.sqlite import migrator
from backwave.sqlite.connections import Connections
from backwave.sqlite.watcher import Watcher
from backwave.store import forks
from backwave.store.scripts import Script


class File:
    schema = "main"
    is_remote = False

    def __init__(self, connections: Connections) -> None:
        self.is_shard = False
        self._connections = connections
        self._shared: dict[Hashable, Any] = {}

    @property
    def location(self) -> str:
        return "" if self._connections.in_memory else os.path.realpath(self._connections.path)

    def become_shard(self, connections: dict[Hashable, Any]) -> None:
        self._shared, self.is_shard = connections, True  # It refuses another file anyway.

    def watcher(self) -> Watcher:
        """An app's shards have one between them."""
        watcher: Watcher = self._shared.setdefault(("watcher", forks.depth), Watcher())
        return watcher

    def ask(self, schemas: Sequence[str]) -> Script[tuple[str, Sequence[str]]]:
        return (yield migrator.sql.files())[0][2], schemas

    def look_out(
        self, poll: Callable[[], None], now: Callable[[], int], interval: int
    ) -> Callable[[], None]:
        return lambda: None  # Its polls cost no more than a check would.

    def learn(self) -> None:
        """There is nothing to learn, since the path is the location."""

    def learnt(self) -> Any:
        return None

    def adopt(self, learnt: Any) -> None:
        pass

    def is_at(self, location: str) -> bool:
        return is_same_file(self._connections.path, location)

    def is_on_replica(self) -> Script[bool]:
        yield from ()
        return False

    def move_to(self, location: str) -> None:
        """A file has no replica."""


def is_same_file(path: str, theirs: str) -> bool:
    return theirs == path or (
        os.path.exists(theirs) and os.path.exists(path) and os.path.samefile(theirs, path)
    )
