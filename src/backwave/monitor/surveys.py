"""Reading from every shard at once, so that one that is down or slow holds up no other."""

import time
from collections import deque
from collections.abc import Callable, Mapping
from queue import Empty, SimpleQueue
from typing import TypeVar

from backwave.core.errors import BackwaveError, StoreUnavailable
from backwave.store.shared_commits import spawn

K = TypeVar("K")
S = TypeVar("S")
T = TypeVar("T")


def survey(
    shards: Mapping[K, S],
    read: Callable[[S], T],
    *,
    patience: float | None = None,
    at_once: int = 256,
) -> dict[K, T | BackwaveError]:
    """Each one's answer or error, in the order given.

    It gives up on the rest once `patience` seconds have passed with no further answer.
    """
    asked = deque(shards.items())
    answers: SimpleQueue[tuple[K, T | BaseException]] = SimpleQueue()

    def serve() -> None:
        while True:
            try:
                name, shard = asked.popleft()
            except IndexError:
                return
            try:
                answers.put((name, read(shard)))
            except BaseException as error:
                answers.put((name, error))

    for _ in range(min(at_once, len(shards))):
        spawn(serve, "backwave-survey")
    found: dict[K, T | BackwaveError] = {}
    began = time.monotonic()
    while len(found) < len(shards):
        try:
            name, answer = answers.get(timeout=patience)
        except Empty:
            asked.clear()
            break
        if isinstance(answer, BaseException) and not isinstance(answer, BackwaveError):
            raise answer
        found[name] = answer
    silent = StoreUnavailable(f"It did not answer within {time.monotonic() - began:.0f} s.")
    return {name: found.get(name, silent) for name in shards}
