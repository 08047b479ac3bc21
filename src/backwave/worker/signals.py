"""The signals that stop a worker. A process that it forks gets back the handlers from before."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from backwave.platforms import HANG_UP_SIGNALS, STOP_SIGNALS, at_fork, block_only, blocked_signals

_replaced: dict[int, Any] = {}
_forking = threading.local()


@contextmanager
def on_signals(stop: Callable[[], None], hang_up: Callable[[], None]) -> Iterator[None]:
    """`stop` is for SIGINT and SIGTERM, and `hang_up` for a SIGHUP that would end the process."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    callbacks: dict[int, Callable[[], None]] = dict.fromkeys(STOP_SIGNALS, stop)
    for number in HANG_UP_SIGNALS:
        if signal.getsignal(number) == signal.SIG_DFL:
            callbacks[number] = hang_up

    def handle(number: int, frame: object) -> None:
        callbacks[number]()

    before = {number: signal.signal(number, handle) or signal.SIG_DFL for number in callbacks}
    _replaced.update(before)
    blocked = blocked_signals()  # That outlasts `exec`.
    block_only(blocked - callbacks.keys())
    try:
        yield
    finally:
        block_only(blocked)
        _replaced.clear()
        for replaced, handler in before.items():
            if signal.getsignal(replaced) is handle:
                signal.signal(replaced, handler)


class StopSignals:
    """Counts them, for a loop that looks now and then."""

    def __init__(self) -> None:
        self._stops = 0
        self._has_hung_up = False

    @property
    def count(self) -> int:
        """A hang-up never skips the grace, since systemd may send one right after SIGTERM."""
        return max(self._stops, self._has_hung_up)

    @contextmanager
    def counting(self) -> Iterator[Self]:
        with on_signals(self._stop, self._hang_up):
            yield self

    def _stop(self) -> None:
        self._stops += 1

    def _hang_up(self) -> None:
        self._has_hung_up = True


def _before_fork() -> None:
    # Python forgets a signal that reaches a child before its first line, as `terminate()` may.
    _forking.mask = blocked_signals() if _replaced else None
    if _forking.mask is not None:
        block_only([*_forking.mask, *_replaced])


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        block_only(mask)


def _in_child() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())
    _after_fork()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
