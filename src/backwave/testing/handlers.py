"""Where a harness runs handlers: plain ones one by one, async ones as tasks that it can wake."""

import asyncio
import threading
import time
from collections.abc import Awaitable
from contextvars import Context
from dataclasses import dataclass
from typing import Any

from backwave.core.attempts import HeldLease, Outcome
from backwave.core.instants import NEVER, SECOND
from backwave.core.stop_signal import StopReason
from backwave.jobs.spec import JobSpec
from backwave.testing import timers
from backwave.testing.timers import Clock, Timer, Timers
from backwave.worker import stacks
from backwave.worker.attempts import Attempts

_LOOP_TURNS = 20
"""Turns of the loop before real time counts, so that a slow machine changes no result."""

_BESIDE_A_SLEEP = 0.05
"""Real seconds for a handler that may be busy while a task that it started sleeps."""


@dataclass
class _Running:
    spec: JobSpec
    task: asyncio.Task[None]
    timers: Timers
    deadline: int


class Handlers:
    """`loop` and `context` are set before each run."""

    loop: asyncio.AbstractEventLoop
    context: Context

    def __init__(self, clock: Clock, patience: float) -> None:
        self.ended: list[Outcome] = []
        self.running: dict[HeldLease, _Running] = {}
        self._clock = clock
        self._patience = patience
        self._awaited: dict[HeldLease | None, asyncio.Task[Any] | None] = {}

    def run_plain(self, attempts: Attempts, spec: JobSpec, lease: HeldLease) -> None:
        # The virtual clock stands still meanwhile, so only real time can end one that hangs.
        alarm = threading.Timer(
            (spec.timeout or 0) / SECOND, self._time_out, [lease, threading.get_ident()]
        )
        if spec.timeout is not None:
            alarm.start()
        try:
            self.ended.append(self.context.copy().run(attempts.run_plain, spec, lease))
        finally:
            alarm.cancel()

    def _time_out(self, lease: HeldLease, thread: int) -> None:
        task = self._awaited.get(lease)
        frames = stacks.frames_of_task(task) if task else stacks.frames_of_thread(thread)
        lease.hung_at = stacks.handler_stack(frames)
        lease.stop.send(StopReason.TIMEOUT)
        if task:
            self.loop.call_soon_threadsafe(task.cancel)

    def wait_for(self, awaitable: Awaitable[Any], lease: HeldLease | None = None) -> Any:
        async def run_to_end() -> tuple[Any, BaseException | None]:
            self._awaited[lease] = asyncio.current_task()
            try:
                return await awaitable, None
            except BaseException as error:  # SystemExit would otherwise end the loop.
                return None, error
            finally:
                del self._awaited[lease]

        if self.loop.is_running():
            result, error = asyncio.run_coroutine_threadsafe(run_to_end(), self.loop).result()
        else:
            result, error = self.loop.run_until_complete(run_to_end())
        if error is not None:
            raise error
        return result

    async def spawn(self, attempts: Attempts, spec: JobSpec, lease: HeldLease) -> None:
        """Run the handler up to its first pause, so that jobs start in the order of their claim."""
        own = Timers(self._clock)

        async def run() -> None:
            timers.current.set(own)
            outcome = await attempts.run_async(spec, lease)
            own.close()
            if self.running.pop(lease, None):
                self.ended.append(outcome)

        task = asyncio.Task(run(), loop=self.loop, context=self.context.copy())
        deadline = NEVER if spec.timeout is None else self._clock.now + spec.timeout
        self.running[lease] = _Running(spec, task, own, deadline)
        await asyncio.sleep(0)

    def interrupt(self, leases: list[HeldLease]) -> None:
        for lease in leases:
            if each := self.running.get(lease):
                each.timers.active_at = time.monotonic()
                lease.hung_at = stacks.handler_stack(stacks.frames_of_task(each.task))
                each.task.cancel()

    def give_up(self, leases: list[HeldLease]) -> None:
        for lease in leases:
            if each := self.running.pop(lease, None):
                self.ended.append(each.spec.interrupted(lease))

    async def run_until_idle(self) -> None:
        """Let the loop run until a handler ends, or all that are left sleep or seem to hang."""
        for _ in range(_LOOP_TURNS):
            await asyncio.sleep(0)
            if self.ended:
                return
        while not self.ended and any(map(self._is_busy, self.running.values())):
            await asyncio.sleep(0.001)

    def _is_busy(self, each: _Running) -> bool:
        sleepers = {timer.sleeper for timer in each.timers.pending()} - {None}
        if each.task in sleepers:
            return False
        quiet_for = time.monotonic() - each.timers.active_at
        return quiet_for < (_BESIDE_A_SLEEP if sleepers else self._patience)

    def next_at(self) -> int:
        """When the next timer or timeout is due."""
        deadlines = (each.deadline for each in self.running.values())
        return min((*deadlines, *(timer.at for timer, _ in self._next_timers())), default=NEVER)

    def pass_deadlines(self, grace: int) -> None:
        """The machine interrupts these handlers now, and gives up on them a grace later."""
        for each in self.running.values():
            if each.deadline <= self._clock.now:
                each.deadline = self._clock.now + grace

    def wake(self, until: int) -> bool:
        """Fire the soonest timers, if they are due by `until`."""
        due = [(timer, owner) for timer, owner in self._next_timers() if timer.at <= until]
        soonest = min((timer.at for timer, _ in due), default=None)
        for timer, owner in due:
            if timer.at == soonest:
                owner.fire(timer)
        return bool(due)

    def _next_timers(self) -> list[tuple[Timer, Timers]]:
        return [
            (timer, each.timers)
            for each in self.running.values()
            for timer in each.timers.pending()[:1]
            if timer.at < each.deadline
        ]
