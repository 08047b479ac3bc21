"""Keeping a number of children running, and stopping them together."""

import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from backwave.platforms import crash_name, keep_exit_statuses
from backwave.worker.background_log import logger
from backwave.worker.process import Urgency
from backwave.worker.process_duties import reap_orphans
from backwave.worker.signals import StopSignals
from backwave.worker.supervisor.link import Child

FIRST_PAUSE = 0.25
LONGEST_PAUSE = 10.0
STEADY_AGE = 10.0
"""A child that worked for this long before it died is replaced as if none had died before it."""
LEAST_PATIENCE = 10.0
"""A child is frozen once it has been silent for this long, and for a whole lease."""
MOST_FAILED_STARTS = 5
"""That many in a row in one slot, with the store in reach, are taken for a fault in the set-up."""

_TICK = 0.05


@dataclass
class _WorkerSlot:
    """The place of one child that claims jobs."""

    child: Child | None = None
    pause: float = 0
    fill_at: float = 0
    failed_starts: int = 0


class Supervisor:
    """`arguments` are those of each child's `backwave` command."""

    def __init__(self, arguments: Sequence[str], size: int, burst: bool) -> None:
        self._arguments = arguments
        self._size = size
        self._burst = burst
        # The first child starts alone, so that a mistake in the set-up is reported once.
        self._seats = [_WorkerSlot()]
        self._started = False
        self._children: list[Child] = []
        self._urgency = 0
        self._failed = False
        self._has_given_up = False
        self.met_outage = False
        """Whether the first child could not start because its store was out of reach."""

    @property
    def live(self) -> bool:
        return not self._has_given_up and all(child.status.live for child in self._children)

    @property
    def ready(self) -> bool:
        return not self._stopping and any(child.status.ready for child in self._children)

    @property
    def _stopping(self) -> bool:
        return bool(self._urgency) or self._has_given_up

    def run(
        self,
        signals: StopSignals,
        on_start: Callable[[], object] = lambda: None,
        is_outdated: Callable[[], bool] = lambda: False,
    ) -> int:
        """Supervise until no child is left, and return the exit status.

        Once `is_outdated` says so, the children hand their jobs back at once, and none is replaced.
        """
        keep_exit_statuses()
        outdated_for = 0.0
        while self._seats or self._children:
            for seat in self._seats:
                self._fill(seat)
            # Ages are counted in ticks, so no child looks frozen after the container was paused.
            time.sleep(_TICK)
            if is_outdated():
                outdated_for += _TICK
                self._retire(overdue=outdated_for > LEAST_PATIENCE)
            for child in self._children:
                code = child.process.poll()  # First, so that its last messages are read.
                self._urge(signals.count)  # Next, as a signal that ended it has come here too.
                self._watch(child, code, on_start)
            self._urge(signals.count)
            reap_orphans(own={child.process.pid for child in self._children})
        return int(self._failed)

    def _retire(self, overdue: bool) -> None:
        if overdue and self._urgency < Urgency.QUIT:
            logger.error("The old code still runs after %g s, so it is killed.", LEAST_PATIENCE)
        self._urge(Urgency.QUIT if overdue else Urgency.HURRY)

    def _urge(self, urgency: int) -> None:
        if self._urgency < (urgency := min(urgency, Urgency.QUIT)):
            self._urgency, self._seats = urgency, []
            for child in self._children:
                if urgency == Urgency.QUIT:
                    child.process.kill()
                else:
                    child.order(urgency)

    def _fill(self, seat: _WorkerSlot) -> None:
        # Those that are leaving may take any time, so their number needs a bound too.
        if seat.child or time.monotonic() < seat.fill_at or len(self._children) >= 2 * self._size:
            return
        try:
            seat.child = Child(self._arguments)
        except OSError as error:
            self._vacate(seat, f"Cannot start a worker process: {error}")
        else:
            self._children = [*self._children, seat.child]

    def _watch(self, child: Child, code: int | None, on_start: Callable[[], object]) -> None:
        child.listen(_TICK)
        status = child.status
        if status.started and not self._started:
            self._started = True
            if not self._urgency:
                self._seats += [_WorkerSlot() for _ in range(self._size - 1)]
                on_start()
        if status.mistake and self._started:
            self._give_up(status.mistake)
        seat = next((seat for seat in self._seats if seat.child is child), None)
        if seat and status.started:
            seat.failed_starts = 0
        if seat and status.started and child.age >= STEADY_AGE:
            seat.pause = 0
        if code is not None:
            self._bury(child, seat, code)
        elif status.started and child.silence > max(status.lease, LEAST_PATIENCE):
            logger.error(
                "Worker process %d has been frozen for %.0f s, so it is killed.",
                *(child.process.pid, child.silence),
            )
            child.silence = 0
            child.process.kill()
        elif seat and status.started and status.leaving:
            seat.child = None

    def _bury(self, child: Child, seat: _WorkerSlot | None, code: int) -> None:
        child.close()
        self._children = [other for other in self._children if other is not child]
        ending = f"Worker process {child.process.pid} {_describe(code)}"
        if self._stopping and not child.status.started:
            return  # It shared the signal before it was able to handle one.
        if not self._started:
            self._seats, self._failed, self.met_outage = [], True, child.status.outage
            if code != 1:  # Status 1 has logged why.
                logger.error("%s before it could start.", ending)
            return
        # A burst has no later worker to pick up what a dead one held.
        self._failed |= bool(code) and (self._burst or bool(self._urgency))
        if seat is None:
            if code:
                logger.warning("%s.", ending)
        elif not child.status.started and not child.status.outage:
            self._count_failed_start(seat, ending, child.status.error)
        elif code or not child.status.started:
            self._vacate(seat, ending)
        elif self._burst and not child.status.leaving:
            self._seats = [other for other in self._seats if other is not seat]
        else:
            seat.child = None

    def _count_failed_start(self, seat: _WorkerSlot, ending: str, error: str | None) -> None:
        seat.failed_starts += 1
        if seat.failed_starts < MOST_FAILED_STARTS:
            self._vacate(seat, ending)
        else:
            self._give_up(
                f"{ending} before it could start, which makes {seat.failed_starts} in a row: "
                "fix the fault that they have logged, and start again."
                + (f" The last met {error}" if error else "")
            )

    def _give_up(self, reason: str) -> None:
        if self._stopping:
            return
        logger.error("The supervisor stops, as no new worker process can work. %s", reason)
        self._seats, self._failed, self._has_given_up = [], True, True
        for child in self._children:
            child.order(Urgency.DRAIN)

    def _vacate(self, seat: _WorkerSlot, why: str) -> None:
        seat.pause = min(max(FIRST_PAUSE, 2 * seat.pause), LONGEST_PAUSE)
        seat.child, seat.fill_at = None, time.monotonic() + seat.pause
        logger.warning("%s. Another starts in %g s.", why, seat.pause)


def _describe(code: int) -> str:
    if code < 0:
        return f"was ended by signal {-code} ({signal.strsignal(-code)})"
    return f"was ended by {name}" if (name := crash_name(code)) else f"exited with status {code}"
