"""The stores that a dashboard reads. A shard that is down holds up no page about the others."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from backwave.client import Client, app_context_of
from backwave.core.errors import BackwaveError, SchemaError, StoreUnavailable
from backwave.dashboard.recent import Recent

T = TypeVar("T")

PATIENCE = 3.0
"""Seconds that a page waits for a shard which was answering until now."""
FAULTS = (StoreUnavailable, SchemaError)

_PROBE_PATIENCE = 0.1


class Source:
    """An app's only store, whose `name` is None, or one of its shards."""

    def __init__(self, name: str | None, client: Client) -> None:
        self.name = name
        self.client = client
        self.recent = Recent()
        self.fault: BackwaveError | None = None
        """Why the shard last failed. Until it answers again, it gets one small read at a time."""
        self._probe: Future[Any] | None = None
        self._lock = threading.Lock()

    def probe(self) -> Future[Any]:
        with self._lock:
            if self._probe is None or self._probe.done():
                self._probe = in_background(self._try)
            return self._probe

    def _try(self) -> None:
        try:
            app_context_of(self.client).engine.backend.reader.id_range()
        except BackwaveError as error:
            self.fault = error
        else:
            self.fault = None


def answering(sources: list[Source]) -> list[Source]:
    """Those that have not failed, or that have just come back."""
    wait([each.probe() for each in sources if each.fault], _PROBE_PATIENCE)
    return [each for each in sources if not each.fault]


def in_background(work: Callable[..., T], *arguments: object) -> Future[T]:
    """On a thread that no frozen connection can keep the process from leaving behind."""
    result = Future[T]()

    def run() -> None:
        try:
            result.set_result(work(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="backwave-dashboard", daemon=True).start()
    return result
