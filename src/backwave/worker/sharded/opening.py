"""Serving a shard once it answers and is migrated, and no longer if its schema moves on."""

import logging
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from backwave.core.errors import BackwaveError, SchemaError, StoreUnavailable
from backwave.core.instants import SECOND
from backwave.core.messages import Hint, MaintenanceDone, MaintenanceSpec, Poll
from backwave.core.sharded.shard import LONGEST_PAUSE, OPEN
from backwave.store.shared_commits import spawn
from backwave.worker import background_log
from backwave.worker.plan import Plan

_FIRST_PAUSE = SECOND // 4


class ShardLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, shard: str) -> None:
        super().__init__(background_log.logger)
        self._shard = shard

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        self.logger.log(level, f"Shard %r: {msg}", self._shard, *args, **kwargs)


class Opening:
    def __init__(
        self, plan: Plan, log: ShardLog, feed: Callable[[Hint | Poll], None], looks_out: bool
    ) -> None:
        self.spec = MaintenanceSpec(OPEN, plan.shortest_lease // 2)
        self._plan = plan
        self._log = log
        self._feed = feed
        self._looks_out = looks_out
        self._is_open = False
        self._complaint: type | None = None
        self._pause = _FIRST_PAUSE
        self._lock = threading.Lock()
        self._is_closed = False
        self._stops: list[Callable[[], None]] = []

    def perform(self) -> MaintenanceDone:
        engine = self._plan.app_context.engine
        try:
            if engine.is_open and (self._is_open or self._complaint):
                engine.raw_backend.verify()
            if not self._is_open:
                self._plan.limits.apply()
        except BackwaveError as error:
            if self._is_open and not isinstance(error, SchemaError):
                raise
            return self._stay_closed(error)
        self._watch()
        if self._complaint:
            self._log.info("The worker serves it from now on.")
        self._is_open, self._complaint, self._pause = True, None, _FIRST_PAUSE
        return MaintenanceDone(self.spec)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._stop_watching()

    def _watch(self) -> None:
        plan, feed = self._plan, self._feed
        backend = plan.app_context.engine.raw_backend
        with self._lock:
            if self._stops or self._is_closed:
                return
            if self._looks_out:
                interval = min(plan.shortest_poll, plan.shortest_lease // 2)
                stop = backend.place.look_out(lambda: feed(Poll()), plan.app_context.now, interval)
                self._stops.append(stop)
            self._stops.append(backend.watch(lambda queue: feed(Hint(queue))))

    def _stop_watching(self) -> None:
        with self._lock:
            stops, self._stops = self._stops, []
        for stop in stops:
            stop()

    def _stay_closed(self, error: BackwaveError) -> MaintenanceDone:
        self._stop_watching()  # A schema that was dropped would fail every look at its neighbours.
        if type(error) is not self._complaint:
            level = logging.WARNING if isinstance(error, StoreUnavailable) else logging.ERROR
            self._log.log(level, "%s The worker serves the others, and keeps trying.", error)
        self._is_open, self._complaint = False, type(error)
        pause, self._pause = self._pause, min(2 * self._pause, LONGEST_PAUSE)
        return MaintenanceDone(self.spec, wait=pause, unfinished=True)


def open_any(plans: Sequence[Plan]) -> None:
    """Return as soon as one shard has opened. If none does, raise the first one's error."""
    answers: SimpleQueue[tuple[Plan, BaseException | None]] = SimpleQueue()

    def open_one(plan: Plan) -> None:
        try:
            plan.app_context.engine.open()
        except BaseException as error:
            answers.put((plan, error))
        else:
            answers.put((plan, None))

    for plan in plans:
        spawn(lambda plan=plan: open_one(plan), "backwave-open")  # type: ignore[misc]
    errors = {}
    for _ in plans:
        plan, error = answers.get()
        if error is None:
            return
        errors[plan] = error
    first = errors[plans[0]]
    if isinstance(first, StoreUnavailable | SchemaError):
        shard = plans[0].app_context.shard
        raise type(first)(f"No shard can be served. Shard {shard!r}: {first}") from first
    raise first
