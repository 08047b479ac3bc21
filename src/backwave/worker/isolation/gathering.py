"""Letting short jobs end together.

A claim takes no more jobs than there are free children. Were each outcome passed on at once, the
children would take turns, and every short job would pay for a claim and a report of its own.
"""

import math
import threading
import time
from collections.abc import Callable

from backwave.core.attempts import Outcome
from backwave.worker.isolation.child import Child

SHORT = 0.002
"""Seconds. A job that took longer waits for no other."""
PATIENCE = 0.005
"""For a child that was given a job no longer ago than this, and for no longer."""


class Gathering:
    """A child is given no new job until `pass_on` has had its outcome."""

    def __init__(self, pass_on: Callable[[dict[Child, Outcome]], None]) -> None:
        self._pass_on = pass_on
        self._lock = threading.Lock()
        self._expected: dict[Child, float] = {}
        """When each child was last given a job."""
        self._outcomes: dict[Child, Outcome] = {}
        self._flush_at = math.inf

    def began(self, child: Child) -> None:
        with self._lock:
            self._expected[child] = time.monotonic()

    def ended(self, child: Child, outcome: Outcome) -> None:
        """The last to come passes on for all. The caller goes on to `tend`, or else to `flush`."""
        now = time.monotonic()
        with self._lock:
            is_short = now - self._expected.get(child, 0) < SHORT
            self._outcomes[child] = outcome
            self._expected = {x: at for x, at in self._expected.items() if now - at < PATIENCE}
            if is_short and not self._expected.keys() <= self._outcomes.keys():
                self._flush_at = min(self._flush_at, now + PATIENCE)
                return
        self.flush()

    def tend(self) -> float:
        """Pass on what has waited long enough. Gives the seconds until it must be called again."""
        if (left := self._flush_at - time.monotonic()) > 0:
            return left
        self.flush()
        return math.inf

    def flush(self) -> None:
        with self._lock:
            outcomes, self._outcomes, self._flush_at = self._outcomes, {}, math.inf
        if outcomes:
            self._pass_on(outcomes)
