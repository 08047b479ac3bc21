"""When a busy worker leaves the write lock free, so that the application gets its turn.

SQLite keeps no queue for the lock, and a writer that waits for it cannot be seen. That writer tries
again after sleeps that grow, the eighth time after 78 ms. A pause as long as its sleep is sure to
let it in. Workers in several processes pause together, since they go by the host's clock.
"""

_PERIOD = 0.090
_HELD = 0.064
"""How much of each period is for work. A transaction may overrun that by 14 ms."""
_BRIEF = 0.010
"""A burst of work this short never waits."""

_SLEEPS = ((0.003, 0.002), (0.008, 0.005), (0.018, 0.010), (0.033, 0.015), (0.053, 0.020))
"""Of SQLite's busy handler: until it has waited so long, it sleeps at most so long."""
_LONGEST_SLEEP = 0.025
_SLACK = 0.001


class Pauses:
    """Instants are seconds of `time.perf_counter`, which all processes of a host share."""

    def __init__(self) -> None:
        self._since = 0.0
        """No writer can have been waiting for longer."""
        self._last_held = 0.0
        self._expected = _BRIEF
        """How long the next transaction may take."""

    def before_write(self, now: float) -> float:
        """How long to leave the lock free first."""
        all_have_tried = self._last_held + _sleep_after(self._last_held - self._since) + _SLACK
        if now >= all_have_tried:
            self._since = now
            return 0.0
        age = now - self._since
        if age <= _BRIEF or max(age, now % _PERIOD) + self._expected <= _HELD:
            return 0.0
        phase = all_have_tried % _PERIOD
        return all_have_tried - now + (_PERIOD - phase if phase + self._expected > _HELD else 0)

    def held(self, began: float, ended: float) -> None:
        self._last_held = ended
        self._expected = min(max(ended - began, self._expected * 0.95), _HELD / 2)

    def found_held(self, now: float) -> None:
        """By another process, whose work keeps writers waiting as ours does."""
        self._last_held = now

    def skip(self, now: float) -> None:
        """There is nobody to pause for."""
        self._since = now


def _sleep_after(waited: float) -> float:
    for until, sleep in _SLEEPS:
        if waited < until:
            return sleep
    return _LONGEST_SLEEP
