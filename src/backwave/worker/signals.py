"""The signals that stop a worker. A process that it forks gets back the handlers from before."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from backwave.platforms import HANG_UP_SIGNALS, STOP_SIGNALS, at_fork, unblocked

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
    try:
        with unblocked(callbacks):
            yield
    finally:
        _replaced.clear()
        for replaced, handler in before.items():
            if signal.getsignal(replaced) is handle:
                signal.signal(replaced, handler)


def _before_fork() -> None:
    # Python forgets a signal that reaches a child before its first line, as `terminate()` may.
    _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_replaced)) if _replaced else None


def _after_fork() -> None:
    if (mask := getattr(_forking, "mask", None)) is not None:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _in_child() -> None:
    while _replaced:
        signal.signal(*_replaced.popitem())
    _after_fork()


at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
