"""A backend that is verified on first use, with the options that apply to every call on it."""

import threading
from collections.abc import Sequence

from backwave.core.records import Subscription
from backwave.core.settings import Bounds, HistoryPolicy
from backwave.store.contract import Backend
from backwave.store.forks import reset_after_fork
from backwave.store.writer import Writer


class Engine:
    def __init__(
        self, backend: Backend, auto_migrate: bool, bounds: Bounds, history: HistoryPolicy
    ) -> None:
        self.raw_backend = backend
        self.auto_migrate = auto_migrate
        self.bounds = bounds
        self.history = history
        self.can_enlist = backend.can_enlist
        self.ignores_transactions = False
        """Set by the test harness, whose store in memory takes any `tx=`."""
        self.is_open = False
        self.unsubscribed: list[Subscription] = []
        self.writer = Writer(lambda: self.backend)
        self._verified = False
        self._subscriptions: set[Subscription] = set()
        self._lock = threading.Lock()
        reset_after_fork(self)

    @property
    def backend(self) -> Backend:
        if not self.is_open:
            self.open()
        return self.raw_backend

    @property
    def records_detail(self) -> bool:
        return self.history is HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL

    def open(self) -> None:
        # With no lock held, callers who meet an outage fail side by side, not one after another.
        if not self._verified:
            self.raw_backend.open(self.auto_migrate)
            self._verified = True
        if sent := self.unsubscribed:
            self.raw_backend.subscribe(sent)
        with self._lock:
            self.unsubscribed = [each for each in self.unsubscribed if each not in sent]
            self.is_open = not self.unsubscribed

    def subscribe(self, subscriptions: Sequence[Subscription]) -> None:
        """Have these stored before the next call, so that they see what that call does."""
        with self._lock:
            if new := [each for each in subscriptions if each not in self._subscriptions]:
                self._subscriptions.update(new)
                self.unsubscribed = [*self.unsubscribed, *new]
                self.is_open = False

    def close(self) -> None:
        self.writer.close()
        self.raw_backend.close()

    def after_fork(self) -> None:
        self._lock = threading.Lock()
