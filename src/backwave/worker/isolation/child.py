"""The worker's end of one child."""

import math
import os
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import astuple

from backwave.core import messages as m
from backwave.core.attempts import Outcome, Stack
from backwave.core.errors import ConfigurationError
from backwave.core.instants import SECOND
from backwave.core.records import Lease
from backwave.core.states import JobState
from backwave.core.stop_signal import StopReason
from backwave.platforms import is_readable, socket_pair
from backwave.platforms.trees import ProcessTree, Watchdog
from backwave.worker.background_log import logger
from backwave.worker.isolation import endings, wire
from backwave.worker.isolation.endings import Assignment
from backwave.worker.isolation.services import Services
from backwave.worker.isolation.source import AppSource
from backwave.worker.plan import Plan
from backwave.worker.serial_executor import SerialExecutor

LEAVE_SECONDS = 3.0
"""How long a child with no job gets to close the app's lifespan, and to run `atexit`."""

_PROGRAM = "import backwave.isolated; backwave.isolated.main()"
"""Not `-m`, or `multiprocessing` would import all that in each process that a handler spawns."""
_TICK = 0.05
_IDLE_TICK = 0.1
_NOTE_SECONDS = 1.0
_LEASE_FIELDS = len(Lease.__struct_fields__)


class Child:
    """One thread starts and watches it. `assign`, `interrupt` and `leave` never block.

    That thread neither writes to the child nor runs its calls, so nothing delays a kill.
    """

    def __init__(
        self,
        source: AppSource,
        plan: Plan,
        watchdog: Watchdog,
        in_background: Callable[[Callable[[], None]], None],
    ) -> None:
        self.assignment: Assignment | None = None
        self.is_worn = False
        """It has kept so much memory that another should take its place."""
        self._app_context = plan.app_context
        self.was_ready = False
        self._watchdog = watchdog
        self._in_background = in_background
        self._runs = 0
        self._leave_by = math.inf
        self._look_at = 0.0
        self._noted_at = 0.0
        self._has_outgrown = False
        self._is_linked = True
        self._first_memory: int | None = None
        ours, theirs = zip(socket_pair(), socket_pair(), strict=True)
        self._link, self._orders = map(wire.Link, ours)
        with theirs[0], theirs[1]:
            flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]  # noqa: SLF001
            self._tree = ProcessTree(
                [*flags, "-P", "-c", _PROGRAM, *(str(end.fileno()) for end in theirs)],
                os.environ | {"PYTHONPATH": os.pathsep.join(source.path)},
                theirs,
                watchdog,
            )
        self.pid = self._tree.process.pid
        self._writer = SerialExecutor[Callable[[], object]]("backwave-to-child", _call)
        self._send(
            self._orders, wire.Load(source, plan.claimer.worker, self._tree.dump_descriptors)
        )

    # From any thread

    def assign(self, assignment: Assignment) -> None:
        self.assignment = assignment
        self._runs += 1
        lease, spec, assignment.began = assignment.lease, assignment.spec, time.monotonic()
        if spec.timeout is not None:  # The caller may hold the machine's lock.
            self._writer.put(partial(assignment.feed, m.Began(lease, spec.timeout, killable=True)))
        run = wire.Run(self._runs, astuple(lease)[:_LEASE_FIELDS], lease.shard)
        # An idle child has read all its orders, so a short one fits.
        if spec.memory_limit or not self._deliver(assignment, run, at_once=True):
            self._writer.put(partial(self._deliver, assignment, run))

    def interrupt(self, assignment: Assignment, reason: StopReason) -> None:
        grace = assignment.spec.kill_grace / SECOND
        assignment.kill_at = min(assignment.kill_at, time.monotonic() + grace)
        self._send(self._link, wire.Interrupt(reason))

    def leave(self, seconds: float = LEAVE_SECONDS) -> None:
        self._leave_by = min(self._leave_by, time.monotonic() + seconds)
        self._writer.put(partial(self._tree.note_sessions, at_once=True))
        self._send(self._orders, wire.Leave())

    # From its own thread

    def wait_until_ready(self) -> wire.Ready:
        message = self._next()
        if isinstance(message, wire.Ready):
            self._ready, self.peak_memory = message, message.peak_memory
            self.was_ready = True
            return message
        if isinstance(message, wire.Refused):
            raise ConfigurationError(message.reason)
        ending = endings.exit_text(self._status())
        raise ConfigurationError(f"A child process {ending} before it was ready for jobs.")

    def next_outcome(self, meanwhile: Callable[[], float]) -> Outcome | None:
        """None if the child has ended, or must now be killed.

        `meanwhile` is called before each wait, and gives the most seconds that it may last.
        """
        done, assignment = self._next(meanwhile), self.assignment
        if not (isinstance(done, wire.Done) and assignment):
            return None
        lease = assignment.lease
        lease.progress = done.progress
        before, self.peak_memory = self.peak_memory, done.peak_memory
        if (limit := assignment.spec.memory_limit) is not None:
            assert self._first_memory is not None
            self.is_worn = self._tree.holds_more_than(self._first_memory + limit)
            # Or the same job would fail or pass by whether a look happened to catch it.
            has_peaked = done.peak_memory > max(before, assignment.memory_ceiling)
            if has_peaked and done.state is JobState.SUCCEEDED:
                self.is_worn = True
                return endings.outgrew(assignment, [])
        return Outcome(lease, done.state, done.cause, done.output, done.detail, done.delay)

    def dismiss(self) -> None:
        """Let it end by itself, if it does so in time."""
        self.leave()
        while self._next() is not None:
            pass
        self.kill()

    def kill(self) -> None:
        self._tree.kill()
        for link in (self._link, self._orders):
            with suppress(OSError):
                link.socket.shutdown(socket.SHUT_RDWR)  # Which wakes a blocked writer.
            self._writer.put(link.socket.close)
        self._writer.close()

    def finish(self) -> Outcome | None:
        """Kill what is left, after `next_outcome` gave None. Gives the outcome, if a job began."""
        assignment = self.assignment
        is_due = self._has_outgrown or time.monotonic() >= self._deadline()
        status = None if is_due else self._status()
        stack = self._stack(assignment) if assignment else []
        self.kill()
        if assignment is None or not assignment.was_delivered:
            if self._leave_by == math.inf:
                logger.warning("Idle child process %d %s.", self.pid, endings.exit_text(status))
            return None
        if assignment.lease.stop.reason is not None:
            return endings.killed(assignment, stack)
        if self._has_outgrown:
            return endings.outgrew(assignment, stack)
        return endings.crashed(assignment, status, stack)

    def _next(self, meanwhile: Callable[[], float] = lambda: math.inf) -> wire.Message | None:
        """Serve the child until it says something else. It then waits for the worker."""
        while self._is_linked and self._may_go_on():
            pause = min(meanwhile(), _TICK if self.assignment else _IDLE_TICK)
            if not is_readable([self._link.socket.fileno()], pause):
                continue
            try:
                messages = self._link.receive()
            except Exception:  # Also if the app's code has written on the link.
                self._is_linked = False
                break
            if others := [message for message in messages if not self._serve(message)]:
                return others[0]
        return None

    def _serve(self, message: wire.Message) -> bool:
        assignment = self.assignment
        if type(message) is wire.Call:
            services = Services(self._app_context, assignment.job if assignment else None)
            self._in_background(partial(self._answer, services, message))
        elif type(message) is wire.Changed:
            if assignment and message.run == self._runs:
                setattr(assignment.lease, message.field, message.value)
        else:
            return False
        return True

    def _answer(self, services: Services, call: wire.Call) -> None:
        self._send(self._link, wire.Reply(call.number, services.answer(call.pickled)))

    def _may_go_on(self) -> bool:
        if (now := time.monotonic()) < self._look_at:
            return True
        self._look_at = now + _TICK / 2
        self._watchdog.replace_if_dead()
        if self._tree.process.poll() is not None:  # A process that it started may hold the link.
            return is_readable([self._link.socket.fileno()], 0)
        assignment = self.assignment
        if assignment and now > max(self._noted_at, assignment.began or now) + _NOTE_SECONDS:
            self._noted_at = now
            self._tree.note_sessions()  # In case the child crashes.
        if assignment and (ceiling := assignment.memory_ceiling) < math.inf:
            self._has_outgrown = self._tree.holds_more_than(int(ceiling))
        return now < self._deadline() and not self._has_outgrown

    def _deadline(self) -> float:
        assignment = self.assignment
        return min(self._leave_by, assignment.kill_at if assignment else math.inf)

    def _status(self) -> int | None:
        """A process closes its link a moment before it has a status."""
        with suppress(subprocess.TimeoutExpired):
            return self._tree.process.wait(0 if self._leave_by < math.inf else 1)
        return None

    def _stack(self, assignment: Assignment) -> Stack:
        if assignment.lease.hung_at:
            return assignment.lease.hung_at
        thread = self._ready.loop_thread if assignment.spec.is_async else self._ready.main_thread
        return endings.stack_in(self._tree.stacks(), thread)

    def _deliver(self, assignment: Assignment, run: wire.Run, at_once: bool = False) -> bool:
        """False if that could not be done at once."""
        if limit := assignment.spec.memory_limit:
            held = self._tree.memory()
            self._first_memory = self._first_memory or held
            assignment.memory_ceiling = held + limit
        assignment.was_delivered = True
        try:
            if self._orders.send(run, at_once):
                return True
        except OSError:
            pass
        assignment.was_delivered = False
        return False

    def _send(self, link: wire.Link, message: wire.Message) -> None:
        self._writer.put(partial(link.send, message))


def _call(work: Callable[[], object]) -> None:
    with suppress(OSError):  # The child has gone, which its own thread finds out.
        work()
