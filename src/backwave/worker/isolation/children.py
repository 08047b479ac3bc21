"""A worker's children: keeping them ready, and giving each one attempt at a time."""

import asyncio
import math
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager
from functools import partial

from backwave.core import messages as m
from backwave.core.attempts import HeldLease, Outcome
from backwave.core.errors import BackwaveError, ConfigurationError
from backwave.core.states import Cause, JobState
from backwave.jobs import telemetry
from backwave.platforms.trees import Watchdog, can_measure_memory
from backwave.store.forks import reset_after_fork
from backwave.worker.background_log import logger
from backwave.worker.isolation.child import LEAVE_SECONDS, Child
from backwave.worker.isolation.endings import Assignment
from backwave.worker.isolation.gathering import Gathering
from backwave.worker.isolation.source import source_of
from backwave.worker.plan import Plan
from backwave.worker.thread_pool import HandlerThreadPool

_PAUSES = (0.25, 0.5, 1, 2, 4, 10)
"""Before each further try to start a child."""
_FAILED_STARTS = 4
"""After that many failures in a row, with no child left, the fault counts as lasting."""
_SLOW_START = 30.0
"""Seconds. An app may take any time to import, so such a child is only reported."""
_KILL_SECONDS = 1.5


class Children:
    """Each child has a thread, which also starts its successor.

    The machine's lock may be held when `_lock` is taken, so nothing is fed under `_lock`.
    """

    def __init__(self, plan: Plan, feed: Callable[[m.Event], None]) -> None:
        app_context, isolation = plan.app_context, plan.isolation
        self.is_broken = False
        """There is no child, and a new one has failed or is slow to start."""
        self.on_broken: Callable[[BackwaveError], None] = lambda error: None
        self.on_fault: Callable[[BackwaveError], None] = lambda error: None
        self.is_stopping: Callable[[], bool] = lambda: False
        self._plan = plan
        self._max_memory = isolation.max_memory or math.inf
        limited = [spec.name for spec in app_context.jobs.values() if spec.memory_limit]
        if limited and not can_measure_memory():
            raise ConfigurationError(
                f"The memory_limit of job {limited[0]!r} cannot be enforced, since this system "
                "does not say what its processes hold: install `ps`, or remove the limit."
            )
        self._source = source_of(
            isolation.app,
            isolation.app_name,
            {name: spec.function for name, spec in app_context.jobs.items()},
            plan.isolated,
            list(plan.around),
        )
        self._lock = threading.Lock()
        self._all: set[Child] = set()
        self._ready: set[Child] = set()
        self._idle: list[Child] = []
        self._waiting: deque[Assignment] = deque()
        """Claimed for a child that has gone since."""
        self._running: dict[HeldLease, Child] = {}
        self._has_ended = threading.Condition(self._lock)
        self._counting = threading.Lock()
        self._watchers: list[Callable[[m.Children], None]] = []
        self._closed = threading.Event()
        self._calls = HandlerThreadPool[Callable[[], None]](lambda call: call())
        self._gathering = Gathering(self._pass_on)
        self._feed = feed
        self._lacking: set[str] = set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Entered once every child is ready. Raises what keeps one from that."""
        self._watchdog = Watchdog()
        reset_after_fork(self._watchdog)
        starts = [Future[BaseException | None]() for _ in range(self._plan.children)]
        threads = []
        try:
            for start in starts:
                start.set_running_or_notify_cancel()
                thread = threading.Thread(
                    target=self._keep_one, args=[start], name="backwave-child", daemon=True
                )
                thread.start()
                threads.append(thread)
            for start in starts:
                if error := await asyncio.wrap_future(start):
                    raise error
            for reporter in sorted(self._lacking):
                logger.warning(
                    "%s is set up in the worker but not in its children, so it misses isolated "
                    "jobs: set it up in the app's module, or in its lifespan.",
                    reporter,
                )
            yield
        finally:
            await asyncio.to_thread(self._close, threads)

    def watch(self, watcher: Callable[[m.Children], None]) -> None:
        """Tell it how many are ready, now and at each change."""
        self._watchers.append(watcher)
        self._count()

    def start(self, assignments: list[Assignment]) -> None:
        with self._lock:
            self._waiting += assignments
            self._hand_out()

    def interrupt(self, leases: list[HeldLease]) -> None:
        with self._lock:
            for lease in leases:
                if (child := self._running.get(lease)) and child.assignment and lease.stop.reason:
                    child.interrupt(child.assignment, lease.stop.reason)
            if stopped := [each for each in self._waiting if each.lease.stop.reason]:
                self._put_back(stopped)

    def kill(self, leases: list[HeldLease]) -> None:
        """With no more grace. It returns when they are dead."""
        with self._lock:
            for lease in leases:
                if (child := self._running.get(lease)) and child.assignment:
                    child.assignment.kill_at = 0
            self._has_ended.wait_for(lambda: self._running.keys().isdisjoint(leases), _KILL_SECONDS)

    def _hand_out(self) -> None:
        while self._waiting and self._idle:
            assignment, child = self._waiting.popleft(), self._idle.pop()
            self._running[assignment.lease] = child
            self._gathering.began(child)
            child.assign(assignment)

    def _put_back(self, assignments: list[Assignment]) -> None:
        """Those that wait for a child. They have not begun, so a timeout is no failure either."""
        for each in assignments:
            self._waiting.remove(each)
            ended = m.Ended([Outcome(each.lease, JobState.PENDING, Cause.RELEASED)])
            self._in_background(partial(each.feed, ended))

    def _in_background(self, work: Callable[[], None]) -> None:
        self._calls.add([work])

    def _count(self) -> None:
        with self._counting:
            for watcher in self._watchers:
                watcher(m.Children(len(self._ready)))

    # On a child's thread

    def _keep_one(self, first_start: Future[BaseException | None]) -> None:
        failures = 0
        while not (self._closed.is_set() or self.is_stopping()):
            try:
                child = self._new_child()
            except Exception as error:
                if not first_start.done():
                    first_start.set_result(error)
                    return
                failures += 1
                self._note_failed_start(error, failures)
                self._closed.wait(_PAUSES[min(failures, len(_PAUSES)) - 1])
                continue
            failures = 0
            with self._lock:
                self._ready.add(child)
                self._idle.append(child)
                self.is_broken = False
                self._hand_out()
            self._count()
            if not first_start.done():
                first_start.set_result(None)
            try:
                self._attend(child)
            except Exception:
                # Going on could hold a lease for ever. The watchdog ends what is left.
                logger.exception("The worker met an error of its own, and stops.")
                self.on_fault(BackwaveError(f"The worker lost track of child process {child.pid}."))
                return
            finally:
                with self._lock:
                    self._all.discard(child)
        with self._lock:
            self._put_back(list(self._waiting))

    def _new_child(self) -> Child:
        try:
            child = Child(self._source, self._plan, self._watchdog, self._in_background)
        except OSError as error:
            raise ConfigurationError(f"A child process cannot be started: {error}") from error
        with self._lock:
            self._all.add(child)
            if self._closed.is_set():
                child.leave(0)
        slow = threading.Timer(_SLOW_START, self._note_slow_start, [child])
        slow.daemon = True
        try:
            slow.start()
            self._lacking |= telemetry.reporters() - child.wait_until_ready().reporters
        except BaseException:
            with self._lock:
                self._all.discard(child)
            child.kill()
            raise
        finally:
            slow.cancel()
        return child

    def _note_slow_start(self, child: Child) -> None:
        logger.warning(
            "Child process %d is not ready after %g s. Check that the app's import and its "
            "lifespan wait for nothing that the worker or another child holds.",
            *(child.pid, _SLOW_START),
        )
        self._do_without_one()

    def _do_without_one(self) -> None:
        with self._lock:
            self._put_back(list(self._waiting))
            self.is_broken = not self._ready

    def _note_failed_start(self, error: Exception, failures: int) -> None:
        if self._closed.is_set():
            return
        logger.error("A new child process is needed, and the worker keeps trying. %s", error)
        self._do_without_one()
        if self.is_broken and failures >= _FAILED_STARTS:
            self.on_broken(ConfigurationError(str(error)))

    def _attend(self, child: Child) -> None:
        """Until it has ended, with all that it started."""
        gathering = self._gathering
        while (outcome := child.next_outcome(gathering.tend)) and (assignment := child.assignment):
            is_worn = child.is_worn or child.peak_memory > self._max_memory
            with self._lock:
                was_told = assignment.kill_at < math.inf
                if not was_told:
                    child.assignment = None
                    del self._running[assignment.lease]
            if was_told or is_worn:
                self._withdraw(child)
            if was_told:  # What the handler started must not run on beside the next attempt.
                child.dismiss()
                self._end(assignment, outcome)
                return
            gathering.ended(child, outcome)
            if is_worn:
                gathering.flush()
                logger.info(
                    "Child process %d is being replaced: it has used %.0f MiB.",
                    *(child.pid, child.peak_memory / 2**20),
                )
                child.dismiss()
                return
        self._withdraw(child)
        gathering.flush()
        outcome = child.finish()
        if assignment := child.assignment:
            self._end(
                assignment, outcome or Outcome(assignment.lease, JobState.PENDING, Cause.RELEASED)
            )

    def _pass_on(self, outcomes: dict[Child, Outcome]) -> None:
        with self._lock:
            self._idle += (child for child in outcomes if child in self._ready)
            self._hand_out()
        self._feed(m.Ended([*outcomes.values()]))

    def _withdraw(self, child: Child) -> None:
        """The machine must hear of this before it hears that the child's job has ended."""
        with self._lock:
            self._ready.remove(child)
            if child in self._idle:
                self._idle.remove(child)
        self._count()

    def _end(self, assignment: Assignment, outcome: Outcome) -> None:
        assignment.feed(m.Ended([outcome]))
        with self._lock:
            del self._running[assignment.lease]
            self._has_ended.notify_all()

    def _close(self, threads: list[threading.Thread]) -> None:
        with self._lock:
            self._closed.set()
            for child in self._all:
                child.leave(LEAVE_SECONDS if child.was_ready and not child.assignment else 0)
        deadline = time.monotonic() + LEAVE_SECONDS + _KILL_SECONDS
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))
        self._watchdog.close()
        self._calls.close()
