"""Threads, locks and connections do not survive a fork, so their owners start afresh in a child."""

from typing import Protocol
from weakref import WeakSet

from backwave.platforms import at_fork


class Forkable(Protocol):
    def after_fork(self) -> None: ...


depth = 0
"""How many forks lie behind this process. Reading it costs less than asking for the pid."""

_owners: WeakSet[Forkable] = WeakSet()


def reset_after_fork(owner: Forkable) -> None:
    _owners.add(owner)


def _reset_all() -> None:
    global depth
    depth += 1
    for owner in list(_owners):
        owner.after_fork()


at_fork(after_in_child=_reset_all)
