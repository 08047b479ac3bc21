"""Delivering stored transitions to an observer, at least once."""

import inspect
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack, suppress

from backwave.core.attempts import of_shard
from backwave.core.checks import check_choice, check_text
from backwave.core.errors import ConfigurationError
from backwave.core.failures import traceback_of
from backwave.core.instants import MINUTE, SECOND, as_datetime
from backwave.core.messages import MaintenanceDone, MaintenanceSpec
from backwave.core.records import Subscription
from backwave.core.retry import default_delay
from backwave.core.states import JobState
from backwave.core.views import Transition
from backwave.jobs.app_context import AppContext
from backwave.jobs.shards import observed
from backwave.store.base import hooks_of
from backwave.store.rows import Delivery
from backwave.worker.forked_children import call_app

FIRST_BATCH = 16
MAX_BATCH = 500
MAX_BACKOFF = 5 * MINUTE

logger = logging.getLogger("backwave")


class Observer:
    """A function that is told of every transition into one of `states`. None means all states."""

    def __init__(
        self,
        name: str,
        states: Iterable[JobState | str] | None,
        function: Callable[[Transition], object],
    ) -> None:
        self.name = check_text(name, "An observer's name", error=ConfigurationError)
        self.function = function
        self.subscription = Subscription(self.name, _check_states(states, self.name))
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            raise ConfigurationError(
                f"Observer {name!r} must be a function of one argument, the transition."
            ) from None
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise ConfigurationError(f"Observer {name!r} would never run: remove its `yield`.")


def _check_states(states: Iterable[JobState | str] | None, name: str) -> tuple[JobState, ...]:
    if states is None:
        return tuple(JobState)
    if isinstance(states, str) or not isinstance(states, Iterable) or not (given := list(states)):
        raise ConfigurationError(
            f"Observer {name!r} needs a list of states, as in states=[JobState.DEAD_LETTERED]."
        )
    for state in given:
        check_choice(state, f"A state of observer {name!r}", JobState, ConfigurationError)
    return tuple(state for state in JobState if state in given)


class Delivering:
    """One observer's task. A delivery is leased, and deleted only after the observer returns."""

    def __init__(
        self,
        app_context: AppContext,
        observer: Observer,
        interval: int,
        wait_for: Callable[[Awaitable[object]], object],
        lease: int = 30 * SECOND,
    ) -> None:
        self.spec = MaintenanceSpec(
            f"observer {observer.name}", interval, follows_reports=True, polls=True
        )
        self._app_context = app_context
        self._observer = observer
        self._wait_for = wait_for
        self._lease = lease
        self._limit = FIRST_BATCH
        self._delivered: list[int] = []
        self._postponed: dict[int, int] = {}

    def perform(self) -> MaintenanceDone:
        deliveries, next_at = self._exchange(self._limit)
        if not deliveries:
            # What is due but was not handed out is being taken by another worker this instant.
            return MaintenanceDone(self.spec, wait=self._wait(next_at, least=SECOND // 50))
        with ExitStack() as stack:
            stack.callback(observed.reset, observed.set(self._app_context))
            for hook in hooks_of(self._app_context.store):
                stack.enter_context(hook(None))
            self._deliver(deliveries)
        _, next_at = self._exchange(0)
        wait = self._wait(next_at, least=0)
        # An observer may have enqueued a job, which a burst worker must still see.
        return MaintenanceDone(self.spec, made_work=True, wait=wait, unfinished=wait == 0)

    def _wait(self, next_at: int | None, least: int) -> int | None:
        if next_at is None:
            return None
        wait = next_at - self._app_context.now()
        return wait if wait > 0 else least

    def _exchange(self, limit: int) -> tuple[list[Delivery], int | None]:
        name, now = self._observer.name, self._app_context.now()
        answer = self._app_context.engine.backend.exchange_deliveries(
            now, name, self._delivered, self._postponed, limit, self._lease
        )
        self._delivered, self._postponed = [], {}
        return answer

    def _deliver(self, deliveries: list[Delivery]) -> None:
        # A slow observer hands the rest of its batch back well before the lease on it ends.
        stop_at = time.monotonic() + min(SECOND, self._lease / 4) / SECOND
        failures: list[tuple[Delivery, BaseException]] = []
        for count, delivery in enumerate(deliveries):
            if count and time.monotonic() > stop_at:
                self._postponed.update((each.id, 0) for each in deliveries[count:])
                self._limit = count
                break
            try:
                result = call_app(
                    self._observer.function, [_transition(delivery, self._app_context.shard)], {}
                )
                if inspect.isawaitable(result):
                    self._wait_for(result)
            except BaseException as error:  # Even `SystemExit` fails only this delivery.
                backoff = default_delay(delivery.tries, delivery.id)
                self._postponed[delivery.id] = min(backoff, MAX_BACKOFF)
                failures.append((delivery, error))
            else:
                self._delivered.append(delivery.id)
        else:
            self._limit = min(MAX_BATCH, max(self._limit, 2 * len(deliveries)))
        if failures:
            self._note_failures(*failures[0], len(failures))

    def _note_failures(self, delivery: Delivery, error: BaseException, count: int) -> None:
        with suppress(BaseException):  # Formatting runs the exception's own code.
            logger.error(
                "Observer %r failed on %d transition(s), first on job %d%s becoming %s (try %d). "
                "It will be retried.",
                self._observer.name,
                count,
                delivery.job_id,
                of_shard(self._app_context.shard),
                delivery.entry.state,
                delivery.tries,
                exc_info=(type(error), error, traceback_of(error)),
            )


def _transition(delivery: Delivery, shard: str | None) -> Transition:
    entry = delivery.entry
    return Transition(
        job_id=delivery.job_id,
        name=delivery.name,
        queue=delivery.queue,
        state=entry.state,
        at=as_datetime(entry.at),
        attempt=entry.attempt,
        cause=entry.cause,
        detail=entry.detail,
        shard=shard,
    )
