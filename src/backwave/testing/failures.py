"""A worker only logs what handlers and observers raise. A harness also keeps it, to raise it."""

from collections.abc import Callable
from typing import TypeAlias

from backwave.core.attempts import Outcome
from backwave.store.rows import Delivery
from backwave.worker.attempts import Attempts
from backwave.worker.observing import Delivering, Observer
from backwave.worker.plan import Plan, WaitFor

OnError: TypeAlias = Callable[[BaseException], None]


class WatchedAttempts(Attempts):
    def __init__(self, plan: Plan, wait_for: WaitFor, on_error: OnError) -> None:
        super().__init__(plan, wait_for)
        self._on_error = on_error

    def _note_failure(self, outcome: Outcome, error: BaseException) -> None:
        super()._note_failure(outcome, error)
        self._on_error(error)


class WatchedDelivering(Delivering):
    def __init__(
        self, plan: Plan, observer: Observer, wait_for: WaitFor, on_error: OnError
    ) -> None:
        super().__init__(
            plan.app_context, observer, plan.shortest_poll, wait_for, plan.shortest_lease
        )
        self._on_error = on_error

    def _note_failures(self, delivery: Delivery, error: BaseException, count: int) -> None:
        super()._note_failures(delivery, error, count)
        self._on_error(error)
