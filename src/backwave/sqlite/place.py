"""A SQLite store's place is its file."""

import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from backwave.sqlite import migrator
from backwave.sqlite.connections import Connections
from backwave.store.scripts import Script


class File:
    schema = "main"
    is_remote = False

    def __init__(self, connections: Connections) -> None:
        self.is_shard = False
        self._connections = connections

    @property
    def location(self) -> str:
        return "" if self._connections.in_memory else os.path.realpath(self._connections.path)

    def become_shard(self, connections: dict[Hashable, Any]) -> None:
        self.is_shard = True  # It refuses another file anyway, and has nothing to share.

    def open(self, open_store: Callable[[bool], None], auto_migrate: bool) -> None:
        open_store(auto_migrate)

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
