"""The real worker: one machine behind a lock, fed by whichever thread has an event for it.

Store calls run on threads of their own, so a blocked event loop costs no lease. Nothing under the
lock may block, so neither the app's code nor a log's handler runs there.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

from backwave.core import messages as m
from backwave.core.attempts import HeldLease, Stack
from backwave.core.errors import BackwaveError, ConfigurationError, HandlerStuck, SchemaError
from backwave.core.failures import describe_stack
from backwave.core.instants import SECOND
from backwave.core.machine import FEW_RIDING, MOST_RIDING, Machine
from backwave.core.sharded.machine import ShardedMachine
from backwave.jobs.log_filter import log_fields
from backwave.worker.background_log import enable_log, logger
from backwave.worker.handlers import Handlers
from backwave.worker.plan import Plan
from backwave.worker.serial_executor import SerialExecutor
from backwave.worker.store_calls import StoreCalls
from backwave.worker.verifying import Verifying

if TYPE_CHECKING:
    from backwave.worker.isolation.children import Children

_TIMER = m.Timer()
RETIRE_SECONDS = 0.5
_LOG_SECONDS = 0.25


class Worker:
    """Runs once. `stop` and the properties may be used from any thread, at any time.

    Once `should_recycle(ended)` says so, it claims no more, and finishes when its handlers have.
    """

    def __init__(
        self,
        plan: Plan,
        *,
        burst: bool = False,
        stop_when_stuck: bool = False,
        should_recycle: Callable[[int], bool] | None = None,
    ) -> None:
        self.plan = plan
        self.ended = 0
        """How many attempts have ended here."""
        self.abandoned: list[HeldLease] = []
        """Handlers that were still running when the worker gave up on them."""
        self.error: BaseException | None = None
        """Why the worker stopped by itself."""
        self._first_answers: set[type] = set()
        self.has_started = False
        """Whether the store has answered a claim and taken a write, and so is set up right."""
        self.on_start: list[Callable[[], object]] = []
        """Called when that first happens, before any handler runs."""
        self.on_finish: list[Callable[[], object]] = []
        self._should_recycle = should_recycle
        self._burst = burst
        self._stop_when_stuck = stop_when_stuck
        self._machine: Machine | ShardedMachine | None = None
        self._children: Children | None = None
        self._early_stop: m.Stop | None = None
        self._lock = threading.Lock()
        self._timer = threading.Condition(self._lock)
        self._timer_at = 0
        self._executors: dict[Hashable, SerialExecutor[m.Call]] = {}

    @property
    def live(self) -> bool:
        """False while a handler is stuck. A database outage does not count."""
        return self.error is None and not (self._machine and self._machine.has_stuck)

    @property
    def ready(self) -> bool:
        """Whether it reaches its store, and takes new jobs."""
        if self._children and self._children.is_broken:
            return False
        return self.has_started and self.live and not self.stopping and self._reaches_store

    @property
    def _reaches_store(self) -> bool:
        return self._store_calls.fault is None

    @property
    def _mistake(self) -> BackwaveError | None:
        fault = self._store_calls.fault
        return fault if isinstance(fault, ConfigurationError | SchemaError) else None

    @property
    def has_begun(self) -> bool:
        """Whether the store and the app's lifespan have been opened."""
        return self._machine is not None

    @property
    def stopping(self) -> bool:
        """Whether it has been told to claim no more, or has decided so."""
        return self._machine is not None and self._machine.stopping

    def stop(self, hurry: bool = False) -> None:
        """Claim no more, and give running handlers their grace, or in a hurry none."""
        with self._lock:
            if self._machine is None:
                self._early_stop = m.Stop(hurry)
            else:
                self._step(m.Stop(hurry))

    @asynccontextmanager
    async def serving(self) -> AsyncIterator[asyncio.Event]:
        """Work on the running loop until the block ends. The event says that it has finished."""
        await asyncio.to_thread(self._open)
        async with self.plan.lifespan(), self._children_running():
            await asyncio.to_thread(self._apply_limits)
            loop, finished = asyncio.get_running_loop(), asyncio.Event()
            self.on_finish.append(lambda: loop.call_soon_threadsafe(finished.set))
            self._start()
            try:
                yield finished
            finally:
                self.stop()
                try:
                    await finished.wait()
                except asyncio.CancelledError:
                    self.stop(hurry=True)
                    await finished.wait()
                    raise
        if self.error is not None:
            raise self.error

    def _children_running(self) -> AbstractAsyncContextManager[None]:
        if not self.plan.isolated:
            return nullcontext()
        from backwave.worker.isolation.children import Children

        self._children = children = Children(self.plan, self._feed)
        children.on_fault = self._fail
        children.is_stopping = lambda: self.stopping
        if self._burst:  # It would wait for ever.
            children.on_broken = self._fail
        return children.running()

    def _open(self) -> None:
        self.plan.app_context.engine.open()

    def _apply_limits(self) -> None:
        self.plan.limits.apply()

    def _start(self) -> None:
        plan = self.plan
        if self._children:
            from backwave.worker.isolation.handlers import IsolatingHandlers

            self._handlers: Handlers = IsolatingHandlers(plan, self._feed, self._children)
        else:
            self._handlers = Handlers(plan, self._feed)
        enable_log()
        machine = self._new_machine()
        with self._lock:
            self._machine = machine
            self._step(self._early_stop or _TIMER)
        if self._children:
            self._children.watch(self._feed)
        _on_a_thread("backwave-timer", self._run_timer)

    def _new_machine(self) -> Machine | ShardedMachine:
        """With what carries out its store calls. Its first claim covers any hint before it."""
        plan, engine = self.plan, self.plan.app_context.engine
        maintenance = plan.maintenance(self._handlers.wait_for)
        if not self._burst:
            maintenance.append(Verifying(engine, plan.groups, self._fail))
        self._store_calls = StoreCalls(
            plan.app_context, plan.claimer, maintenance, logger, plan.isolated
        )
        self._stop_hints = engine.backend.watch(lambda queue: self._feed(m.Hint(queue)))
        return Machine(
            plan.groups,
            [task.spec for task in maintenance],
            max_batch=plan.max_batch,
            most_riding=FEW_RIDING if engine.raw_backend.place.is_remote else MOST_RIDING,
            burst=self._burst,
            stop_when_stuck=self._stop_when_stuck,
            isolated=plan.isolated,
            is_mixed=plan.is_mixed,
        )

    def _feed(self, event: m.Event) -> None:
        with self._lock:
            self._step(event)

    def _step(self, event: m.Event) -> None:
        machine = self._machine
        if machine is None or machine.finished:
            return
        try:
            if type(event) is m.Ended:
                self.ended += len(event.outcomes)
                should_recycle = self._should_recycle
                if should_recycle and not machine.stopping and should_recycle(self.ended):
                    machine.drain()
            for command in machine.step(event, _monotonic()):
                self._execute(command)
        except Exception as error:
            # Going on could hold leases for ever. Once the worker is gone, they expire.
            logger.exception("The worker stops because of an internal error.")
            self.error, machine.finished = error, True
        if machine.finished or machine.wake_at < self._timer_at:
            self._timer.notify()

    def _execute(self, command: m.Command) -> None:
        match command:
            case m.Claim():
                self._send(("claim", command.group, command.pump), command)
            case m.Release():
                self._send(("release", command.group), command)
            case m.ListQueues():
                self._send(("list", command.group), command)
            case m.Start(leases):
                self._handlers.start(leases)
            case m.Report():
                self._send(("report",), command)
            case m.Heartbeat():
                self._handlers.check_loop()
                self._send(("heartbeat", command.group), command)
            case m.MaintenanceSpec():
                self._send((command.name,), command)
            case m.Interrupt(leases):
                self._handlers.interrupt(leases)
            case m.Stuck(leases):
                self._log_stuck(leases)
            case m.Abandon(leases) if leases:
                self.abandoned += (x for x in leases if x.name not in self.plan.isolated)
                _on_a_thread(
                    "backwave-abandon", lambda: self._feed(self._handlers.given_up(leases))
                )

    def _send(self, key: tuple[object, ...], call: m.Call) -> None:
        if (executor := self._executors.get(key)) is None:
            executor = self._executors[key] = SerialExecutor(f"backwave-{key[0]}", self._perform)
        executor.put(call)

    def _perform(self, call: m.Call) -> None:
        self._feed(self._answer(self._store_calls, call))

    def _answer(self, store_calls: StoreCalls, call: m.Call) -> m.Answer:
        try:
            answer = store_calls.perform(call)
        except BaseException as error:  # From the app's clock, or a hook around its observers.
            store_calls.note_fault(error)
            answer = m.Failed(call)
        if not self.has_started:
            self._check_start(answer)
        return answer

    def _check_start(self, answer: m.Answer) -> None:
        # At start-up, report a missing right as a mistake instead of retrying.
        if mistake := self._mistake:
            self._fail(mistake)
        elif type(answer) is m.ClaimDone or (
            # A claim that finds nothing locks nothing, so only the reaper shows the right to write.
            type(answer) is m.MaintenanceDone and answer.spec.name == "reap"
        ):
            with self._lock:
                self._first_answers.add(type(answer))
                has_leased = type(answer) is m.ClaimDone and answer.leases
                works = has_leased or len(self._first_answers) == 2
                if works and not self.has_started and self.error is None:
                    self.has_started = True
                    for callback in self.on_start:
                        callback()

    def _fail(self, error: BackwaveError) -> None:
        self.error = self.error or error
        self.stop()

    def _log_stuck(self, leases: list[HeldLease]) -> None:
        for lease in leases:
            message = (
                f"Job {lease.title} is stuck: it is still running after its timeout "
                "and the grace, and only a restart of this process can end it."
            )
            where = _Described(self._handlers.stack_of(lease))
            logger.error("%s%s", message, where, extra=log_fields(lease))
            if self._stop_when_stuck:
                self.error = HandlerStuck(message)

    def _run_timer(self) -> None:
        machine = self._machine
        assert machine is not None
        with self._lock:
            while not machine.finished:
                self._timer_at = machine.wake_at
                pause = (self._timer_at - _monotonic()) / SECOND
                if not self._timer.wait(min(max(pause, 0), 3_600)):
                    self._step(_TIMER)
        self._finish(machine)

    def _finish(self, machine: Machine | ShardedMachine) -> None:
        self._disconnect()
        self._handlers.close()
        if machine.unreported:
            logger.error(
                "The worker stopped with outcomes that it could not write (%d), "
                "so those jobs will run again.",
                machine.unreported,
            )
        if self._reaches_store:
            _on_a_thread("backwave-retire", self._retire).join(RETIRE_SECONDS)
        logger.flush(_LOG_SECONDS)
        for callback in self.on_finish:
            with suppress(RuntimeError):  # The loop has closed.
                callback()

    def _disconnect(self) -> None:
        self._stop_hints()
        for executor in self._executors.values():
            executor.close()

    def _retire(self) -> None:
        deadline = time.monotonic() + RETIRE_SECONDS / 2
        # A late call could otherwise announce the worker, or connect, again.
        for executor in self._executors.values():
            executor.thread.join(max(0, deadline - time.monotonic()))
        with suppress(BackwaveError):  # Its presence lapses by itself.
            self.plan.app_context.engine.backend.retire(self.plan.claimer.worker)


class _Described:
    """A stack whose source is read only when its log record is written."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    def __str__(self) -> str:
        return describe_stack(self._stack)


def _on_a_thread(name: str, work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name=name, daemon=True)
    thread.start()
    return thread


def _monotonic() -> int:
    return time.monotonic_ns() // 1_000
