"""Where handlers run: async ones as tasks on the loop, plain ones on threads."""

import asyncio
import contextvars
import signal
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from backwave.core import messages as m
from backwave.core.attempts import HeldLease, Outcome, Stack
from backwave.core.stop_signal import StopReason
from backwave.jobs.current import running
from backwave.jobs.log_filter import log_fields
from backwave.jobs.spec import JobSpec
from backwave.store import forks
from backwave.worker import stacks
from backwave.worker.attempts import Attempts
from backwave.worker.background_log import logger
from backwave.worker.forked_children import end_child, end_child_on_loop
from backwave.worker.plan import Plan
from backwave.worker.serial_executor import SerialExecutor
from backwave.worker.thread_pool import HandlerThreadPool

BLOCKED_SECONDS = 0.5

_SPAWNED_AT_ONCE = 50
"""Quick tasks then end before the next are made, and the garbage collector never meets them."""


class Handlers:
    """Built on the loop. `start`, `interrupt`, `stack_of` and `check_loop` never block."""

    def __init__(self, plan: Plan, feed: Callable[[m.Event], None]) -> None:
        self._jobs = dict(plan.app_context.jobs)
        self._feed = feed
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.copy_context()
        self._attempts = {
            each.app_context.shard: Attempts(each, self.wait_for) for each in plan.each_store()
        }
        self._tasks: dict[HeldLease, asyncio.Task[Any] | None] = {}
        self._is_spawning = False
        self._ended_on_loop: list[Outcome] = []
        self._threads = HandlerThreadPool(self._run_plain)
        self._ended_on_threads: deque[Outcome] = deque()
        self._collector = SerialExecutor[bool]("backwave-outcomes", self._collect)
        self._collecting = False
        self._pinged_at: float | None = None
        self._logged_blocker: HeldLease | None = None
        self._loop_thread = threading.get_ident()
        self._timed_threads: dict[HeldLease, int] = {}
        self._is_forked = False
        self._forking_task: asyncio.Task[Any] | None = None
        forks.reset_after_fork(self)

    def after_fork(self) -> None:
        """A handler's child has a copy of the loop, whose other tasks are the parent's to run."""
        if running.get(None) is not None:
            self._is_forked = True
            signal.set_wakeup_fd(-1)  # Or the parent's loop would act on the child's signals.
            if threading.get_ident() == self._loop_thread and not self._loop.is_closed():
                self._forking_task = asyncio.current_task(self._loop)
                self._loop.call_soon(end_child_on_loop, self._forking_task)

    def start(self, leases: list[HeldLease]) -> None:
        jobs = self._jobs
        on_loop = [lease for lease in leases if jobs[lease.name].is_async]
        if on_loop:
            self._call_on_loop(self._spawn, on_loop)
        if len(on_loop) < len(leases):
            self._threads.add(
                [x for x in leases if not jobs[x.name].is_async] if on_loop else leases
            )

    def interrupt(self, leases: list[HeldLease]) -> None:
        """A plain handler finds out by checking `current_job().cancelled`."""
        for lease in leases:
            if lease.stop.reason is StopReason.TIMEOUT:
                lease.hung_at = self.stack_of(lease)
        self._call_on_loop(self._cancel, leases)

    def stack_of(self, lease: HeldLease) -> Stack:
        """Where a handler that has a timeout is now."""
        if (task := self._tasks.get(lease)) is None:
            frames = stacks.frames_of_thread(self._timed_threads.get(lease, 0))
        elif task is asyncio.current_task(self._loop):
            frames = stacks.frames_of_thread(self._loop_thread)
        else:
            frames = stacks.frames_of_task(task)
        return stacks.handler_stack(frames)

    def given_up(self, leases: list[HeldLease]) -> m.Ended:
        """The outcomes that these handlers would have if they stopped. It calls their backoff."""
        return m.Ended([self._jobs[lease.name].interrupted(lease) for lease in leases])

    def check_loop(self) -> None:
        """Name the async handler that keeps the loop from answering, once."""
        now = time.monotonic()
        if (pinged_at := self._pinged_at) is None:
            self._pinged_at = now
            self._call_on_loop(setattr, self, "_pinged_at", None)
        elif now - pinged_at > BLOCKED_SECONDS and (blocker := asyncio.current_task(self._loop)):
            lease = next((x for x, task in self._tasks.copy().items() if task is blocker), None)
            if lease is not None and lease is not self._logged_blocker:
                self._logged_blocker = lease
                logger.warning(
                    "Job %s blocks the event loop, and with it every other async job: "
                    "await its slow calls, or make it a plain `def`.",
                    lease.title,
                    extra=log_fields(lease),
                )

    def wait_for(self, awaitable: Awaitable[Any], lease: HeldLease | None = None) -> Any:
        async def run_to_end() -> tuple[Any, BaseException | None]:
            if lease is not None:
                self._tasks[lease] = asyncio.current_task()
                if lease.stop.reason is not None:
                    self._cancel([lease])
            depth, result, raised = forks.depth, None, None
            try:
                result = await awaitable
            except BaseException as error:  # SystemExit would otherwise end the loop.
                raised = error
            if forks.depth != depth:
                end_child(raised)
            if lease is not None:
                del self._tasks[lease]
            return result, raised

        result, error = asyncio.run_coroutine_threadsafe(run_to_end(), self._loop).result()
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self._threads.close()
        self._collector.close()

    def _call_on_loop(self, callback: Callable[..., object], *args: object) -> None:
        with suppress(RuntimeError):  # A loop that has closed runs nothing more.
            self._loop.call_soon_threadsafe(callback, *args, context=self._context.copy())

    def _spawn(self, leases: list[HeldLease], first: int = 0) -> None:
        # Not `create_task`: an eager task factory would run a handler before it is registered.
        jobs, loop, run, tasks = self._jobs, self._loop, self._run_async, self._tasks
        for lease in leases[first : first + _SPAWNED_AT_ONCE]:
            tasks[lease] = asyncio.Task(run(jobs[lease.name], lease), loop=loop)
        self._is_spawning = first + _SPAWNED_AT_ONCE < len(leases)
        if self._is_spawning:
            loop.call_soon(self._spawn, leases, first + _SPAWNED_AT_ONCE)

    def _cancel(self, leases: list[HeldLease]) -> None:
        # Later, so that a task which was only just created has begun, and can end as an outcome.
        for lease in leases:
            if task := self._tasks.get(lease):
                self._loop.call_soon(task.cancel)

    async def _run_async(self, spec: JobSpec, lease: HeldLease) -> None:
        if self._is_forked:
            end_child_on_loop(self._forking_task)
        if spec.timeout is not None:
            self._feed(m.Began(lease, spec.timeout))
        outcome = await self._attempts[lease.shard].run_async(spec, lease)
        del self._tasks[lease]
        if not self._ended_on_loop and not self._loop.is_closed():
            self._loop.call_soon(self._flush)
        self._ended_on_loop.append(outcome)

    def _flush(self) -> None:
        if self._is_spawning:  # So that a claim's quick jobs are reported together.
            self._loop.call_soon(self._flush)
            return
        outcomes, self._ended_on_loop = self._ended_on_loop, []
        self._feed(m.Ended(outcomes))

    def run_here(self, lease: HeldLease) -> Outcome:
        """Run a plain handler on the caller's thread."""
        spec = self._jobs[lease.name]
        if spec.timeout is not None:
            self._timed_threads[lease] = threading.get_ident()
            self._feed(m.Began(lease, spec.timeout))
        outcome = self._context.copy().run(self._attempts[lease.shard].run_plain, spec, lease)
        if spec.timeout is not None:
            del self._timed_threads[lease]
        return outcome

    def _run_plain(self, lease: HeldLease) -> None:
        self._ended_on_threads.append(self.run_here(lease))
        if not self._collecting:
            self._collecting = True
            self._collector.put(True)

    def _collect(self, _: bool) -> None:
        """One thread feeds the machine, so that outcomes gather while it waits for its turn."""
        self._collecting = False
        ended = self._ended_on_threads
        if outcomes := [ended.popleft() for _ in range(len(ended))]:
            self._feed(m.Ended(outcomes))
