"""The real worker: one machine behind a lock, fed by whichever thread has news for it.

Store calls run on threads of their own, so a blocked event loop costs no lease.
"""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager, suppress

from backwave.core import messages as m
from backwave.core.errors import BackwaveError, ConfigurationError, HandlerStuck, SchemaError
from backwave.core.instants import SECOND
from backwave.core.machine import Machine
from backwave.core.records import Lease
from backwave.jobs.current import log_fields
from backwave.worker.errands import Errands
from backwave.worker.handlers import Handlers
from backwave.worker.plan import Plan
from backwave.worker.threads import Crew

logger = logging.getLogger("backwave")

_TIMER = m.Timer()
_RETIRE_SECONDS = 0.5


class Worker:
    """Runs once. `stop` and the properties may be used from any thread, at any time."""

    def __init__(self, plan: Plan, *, burst: bool = False, stop_when_stuck: bool = False) -> None:
        self.plan = plan
        self.ended = 0
        """How many attempts have ended here."""
        self.abandoned: list[Lease] = []
        """Handlers that were still running when the worker gave up on them."""
        self.error: BaseException | None = None
        """Why the worker stopped by itself."""
        self.on_finish: list[Callable[[], object]] = []
        self._burst = burst
        self._stop_when_stuck = stop_when_stuck
        self._machine: Machine | None = None
        self._early_stop: m.Stop | None = None
        self._lock = threading.Lock()
        self._timer = threading.Condition(self._lock)
        self._timer_at = 0
        self._lanes: dict[Hashable, Crew[m.Call]] = {}
        self._has_claimed = False

    @property
    def live(self) -> bool:
        """False while a handler is stuck. A database outage does not count."""
        return self.error is None and not (self._machine and self._machine.has_stuck)

    @property
    def ready(self) -> bool:
        """Whether it reaches its store, and takes new jobs."""
        machine = self._machine
        if machine is None or machine.stopping or machine.finished:
            return False
        return self.live and self._has_claimed and self._errands.fault is None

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
        binding = self.plan.binding
        await asyncio.to_thread(binding.engine.open)
        async with self.plan.lifespan():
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

    def _start(self) -> None:
        plan, engine = self.plan, self.plan.binding.engine
        self._handlers = Handlers(plan, self._feed)
        duties = plan.duties(self._handlers.wait_for)
        self._errands = Errands(plan.binding, plan.claimer, duties)
        with self._lock:
            self._stop_hints = engine.backend.watch(lambda queue: self._feed(m.Hint(queue)))
            self._machine = Machine(
                plan.groups,
                [duty.chore for duty in duties],
                max_batch=engine.bounds.max_claim_batch,
                burst=self._burst,
                stop_when_stuck=self._stop_when_stuck,
            )
            self._step(self._early_stop or _TIMER)
        threading.Thread(target=self._keep_time, name="backwave-timer", daemon=True).start()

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
            for command in machine.step(event, _monotonic()):
                self._obey(command)
        except Exception as error:
            # Going on could hold leases for ever. Once the worker is gone, they expire.
            logger.exception("The worker met an error of its own, and stops.")
            self.error, machine.finished = error, True
        if machine.finished or machine.wake_at < self._timer_at:
            self._timer.notify()

    def _obey(self, command: m.Command) -> None:
        match command:
            case m.Claim():
                self._send(("claim", command.group, command.pump), command)
            case m.Start(leases):
                self._handlers.start(leases)
            case m.Report():
                self._send(("report",), command)
            case m.Heartbeat():
                self._handlers.check_loop()
                self._send(("heartbeat", command.group), command)
            case m.Chore():
                self._send((command.name,), command)
            case m.Tell(leases):
                self._handlers.tell(leases)
            case m.Stuck(leases):
                self._name_stuck(leases)
            case m.Abandon(leases) if leases:
                self.abandoned += leases
                self._step(self._handlers.given_up(leases))

    def _send(self, key: tuple[object, ...], call: m.Call) -> None:
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = Crew(f"backwave-{key[0]}", self._perform)
            lane.grow_to(1)
        lane.put(call)

    def _perform(self, call: m.Call) -> None:
        answer = self._errands.perform(call)
        if not self._has_claimed:
            self._has_claimed = type(answer) is m.ClaimDone
            # At start-up a missing right is a mistake to report, not an outage to ride out.
            if isinstance(fault := self._errands.fault, ConfigurationError | SchemaError):
                self.error = fault
                self.stop()
        self._feed(answer)

    def _name_stuck(self, leases: list[Lease]) -> None:
        for lease in leases:
            message = (
                f"Job {lease.id} ({lease.name!r}) is stuck: it still runs a grace after its "
                "timeout, and only a restart of this process can end it."
            )
            logger.error("%s", message, extra=log_fields(lease))
            if self._stop_when_stuck:
                self.error = HandlerStuck(message)

    def _keep_time(self) -> None:
        machine = self._machine
        assert machine is not None
        with self._lock:
            while not machine.finished:
                self._timer_at = machine.wake_at
                pause = (self._timer_at - _monotonic()) / SECOND
                if not self._timer.wait(min(max(pause, 0), 3_600)):
                    self._step(_TIMER)
        self._finish(machine)

    def _finish(self, machine: Machine) -> None:
        self._stop_hints()
        self._handlers.close()
        for lane in self._lanes.values():
            lane.dismiss()
        if machine.unreported:
            logger.error(
                "The outcomes of %d jobs could not be written before the worker stopped, "
                "so those jobs will run again.",
                machine.unreported,
            )
        if self._errands.fault is None:
            retiring = threading.Thread(target=self._retire, name="backwave-retire", daemon=True)
            retiring.start()
            retiring.join(_RETIRE_SECONDS)
        for callback in self.on_finish:
            with suppress(RuntimeError):  # The loop has closed.
                callback()

    def _retire(self) -> None:
        with suppress(BackwaveError):  # Its presence lapses by itself.
            self.plan.binding.engine.backend.retire(self.plan.claimer.worker)


def _monotonic() -> int:
    return time.monotonic_ns() // 1_000
