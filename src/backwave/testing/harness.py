"""The harness's lifetime, and its two ways to run: on a loop of its own, or on the caller's."""

import asyncio
import contextvars
import heapq
from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager, nullcontext
from datetime import datetime
from typing import Any, Self

from backwave.app import App, app_context_of, clients_of, declarations_of
from backwave.core.checks import check_text, check_type, reject_unknown_kwargs
from backwave.core.errors import ConfigurationError, InvalidArguments
from backwave.core.instants import SECOND, Duration, as_datetime, instant, positive_span, span
from backwave.core.results import JobId, job_id_of
from backwave.jobs.job import Job, bind
from backwave.jobs.registry import jobs_in
from backwave.limits.applying import Applying
from backwave.store.base import Store
from backwave.testing.crashes import Crashes
from backwave.testing.driver import Driver, Work
from backwave.testing.handlers import Handlers
from backwave.testing.ledger import EnqueuedCall, Ledger
from backwave.testing.shards import given_stores, stand_in
from backwave.testing.timers import Clock, intercepted


class Harness:
    """Runs an app's jobs in a test, on a virtual clock. Use it as `with Harness(app) as h:`.

    Args:
        app: The app, whose own database is not opened.
        start: The virtual clock's first time, as an aware `datetime`. The default is now.
        store: By default, jobs are kept in memory, and any `tx=` is accepted and ignored. To test a
            rollback, pass a real store, such as `app.store`, or a dict with one for each shard.
        raise_errors: By default, a failed attempt or observer stops the clock, and `run` or
            `advance` raises its exception. Timeouts, `RetryAfter` and `PermanentFailure` count, and
            `Snooze` does not. Pass `False` to test retries.
        patience: How many real seconds an async handler may wait for anything but a sleep, 3 by
            default. It then counts as hanging, and the clock moves on without it.
    """

    @reject_unknown_kwargs
    def __init__(
        self,
        app: App,
        *,
        start: datetime | None = None,
        store: Store | Mapping[str, Store] | None = None,
        raise_errors: bool = True,
        patience: Duration = 3,
    ) -> None:
        check_type(app, "A harness's app", App)
        self._stores = given_stores(app_context_of(app), store)
        if start is None:
            self._clock = Clock(app_context_of(app).now())
        else:
            self._clock = Clock(instant(start, "start", ConfigurationError))
        self._app = app
        self._open_lifespan = declarations_of(app).lifespan
        self._raise_errors = raise_errors
        self._handlers = Handlers(self._clock, positive_span(patience, "patience") / SECOND)
        self._ledgers = {name: Ledger(client) for name, client in clients_of(app).items()}
        self._crashes = Crashes()
        self._driver: Driver | None = None
        self._stack: ExitStack | None = None
        self._async_stack: AsyncExitStack | None = None
        self._own_loop: tuple[asyncio.AbstractEventLoop, contextvars.Context] | None = None
        self._driving = False

    @property
    def now(self) -> datetime:
        """The virtual time, in UTC. `datetime.now()` is not patched."""
        return as_datetime(self._clock.now)

    def run(self) -> None:
        """Run everything that is due now, and whatever that makes due."""
        self.advance(0)

    def advance(self, duration: Duration) -> None:
        """Move the clock forward, and run each retry, tick, timeout and expiry at its own time."""
        until = self._clock.now + span(duration, "The duration to advance by")
        with self._exclusive_run() as stack:
            if _in_a_loop():
                raise ConfigurationError("In a running loop, use `await h.arun()` or `aadvance`.")
            driver = self._current_driver()
            self._own_loop = self._own_loop or self._start_loop(stack)
            self._perform(driver.drive(until))
            _raise_first(driver.errors)

    async def arun(self) -> None:
        """The async form of `run`. Plain handlers run on another thread, one at a time."""
        await self.aadvance(0)

    async def aadvance(self, duration: Duration) -> None:
        """The async form of `advance`."""
        until = self._clock.now + span(duration, "The duration to advance by")
        with self._exclusive_run():
            driver = self._current_driver()
            # A plain `with` cannot await the end of a lifespan, so there each call has its own.
            async with nullcontext() if self._async_stack else self._open_lifespan():
                await self._aperform(driver.drive(until))
            _raise_first(driver.errors)

    def enqueued(self, job: Job[..., Any] | str | None = None) -> list[EnqueuedCall]:
        """Return the stored calls of a job, of a wire name or of all jobs, oldest first.

        A debounced job is one call, with its latest arguments.
        """
        self._opened()
        if not isinstance(job, Job | str | None):
            raise InvalidArguments(f"enqueued takes a job or a name, not {type(job).__name__}.")
        name = job.name if isinstance(job, Job) else job
        calls = (ledger.calls(name) for ledger in self._ledgers.values())
        return list(heapq.merge(*calls, key=lambda call: call.enqueued_at))

    def crash_after(
        self, key: str | None = None, *, job: Job[..., Any] | str | JobId | None = None
    ) -> None:
        """End the next attempt that stores a checkpoint or a wait, as if its worker were killed.

        Each call causes one crash. If that never happens, closing the harness raises
        `ConfigurationError`.

        Args:
            key: The checkpoint's key. By default, any checkpoint will do.
            job: A declared job, a wire name or an id. By default, any job will do.
        """
        self._opened()
        if key is not None:
            check_text(key, "A checkpoint's key")
        if isinstance(job, Job):
            job = job.name
        shard = getattr(job, "shard", None)
        self._crashes.add(key, job if isinstance(job, str | None) else job_id_of(job), shard)

    def __enter__(self) -> Self:
        if self._stack is not None:
            raise ConfigurationError("This harness is open already: make another.")
        app_context = app_context_of(self._app)
        with ExitStack() as stack:
            stack.callback(self._forget)
            stand_in(app_context, self._stores, self._crashes.refuse_the_dead, stack)
            for each in {app_context, *app_context.each_store()}:
                stack.callback(setattr, each, "clock", each.clock)
                each.clock = lambda: self.now
            for job in jobs_in(self._app).values():  # Another app may have included them since.
                stack.callback(bind, job, bind(job, app_context))
            if (limits := declarations_of(self._app).limits).values:
                for each in app_context.each_store():
                    Applying(each, limits).apply()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        with self._opened():
            if self._driver and self._handlers.running:
                if self._own_loop and not _in_a_loop():
                    self._perform(self._driver.shut_down())
                else:
                    self._abandon(self._driver)
            if self._driver:
                self._driver.retire()
            if not exc_info or exc_info[0] is None:
                self._crashes.check_all_happened()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.enter_context(self)
            await stack.enter_async_context(self._open_lifespan())
            self._async_stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        assert self._async_stack is not None
        async with self._async_stack:
            if exc_info[0] is not None:
                self._crashes.call_off()
            if self._driver and self._handlers.running:
                await self._aperform(self._driver.shut_down())

    def _forget(self) -> None:
        self._stack = self._async_stack = self._own_loop = self._driver = None

    def _opened(self) -> ExitStack:
        if self._stack is None:
            raise ConfigurationError("This harness is not open: write `with Harness(app) as h:`.")
        return self._stack

    @contextmanager
    def _exclusive_run(self) -> Iterator[ExitStack]:
        stack = self._opened()
        if self._driving:
            raise ConfigurationError("The harness is running already, so a handler cannot run it.")
        self._driving = True
        try:
            yield stack
        finally:
            self._driving = False

    def _current_driver(self) -> Driver:
        """A new worker whenever the last is idle, so that it knows what was declared since."""
        old = self._driver
        if old and old.holds_jobs:
            return old
        self._driver = Driver(
            self._app, self._clock, self._handlers, self._ledgers, self._crashes, self._raise_errors
        )
        if old:
            old.retire()
        return self._driver

    def _start_loop(
        self, stack: ExitStack
    ) -> tuple[asyncio.AbstractEventLoop, contextvars.Context]:
        """One task holds the lifespan open, as in a worker, and handlers inherit its context."""
        loop = stack.enter_context(asyncio.Runner(loop_factory=asyncio.new_event_loop)).get_loop()
        entered, leave = loop.create_future(), asyncio.Event()

        async def hold() -> None:
            async with self._open_lifespan():
                entered.set_result(contextvars.copy_context())
                await leave.wait()

        holder = loop.create_task(hold())
        loop.run_until_complete(asyncio.wait([holder, entered], return_when="FIRST_COMPLETED"))
        if not entered.done():
            holder.result()
        stack.callback(loop.run_until_complete, holder)
        stack.callback(leave.set)
        return loop, entered.result()

    def _perform(self, work: Work) -> None:
        assert self._own_loop is not None
        loop, _ = self._handlers.loop, self._handlers.context = self._own_loop
        with intercepted(loop):
            for step in work:
                if callable(step):
                    step()
                else:
                    loop.run_until_complete(step)

    async def _aperform(self, work: Work) -> None:
        self._handlers.loop = asyncio.get_running_loop()
        self._handlers.context = contextvars.copy_context()
        with intercepted(self._handlers.loop):
            for step in work:
                await (asyncio.to_thread(step) if callable(step) else step)

    def _abandon(self, driver: Driver) -> None:
        """Put back the jobs of handlers that are asleep on a loop that cannot be run from here."""
        for step in driver.shut_down():
            if callable(step):
                step()
            else:
                step.close()


def _in_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _raise_first(errors: list[BaseException]) -> None:
    if errors:
        first, *others = errors
        errors.clear()
        if others:
            first.add_note(f"{len(others)} more failed at the same instant, such as {others[0]!r}.")
        raise first
