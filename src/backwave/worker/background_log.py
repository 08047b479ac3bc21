"""The `backwave` logger, for the threads that keep leases, write outcomes and obey signals.

A log's handler can block for any time, as on a full pipe, so a thread of its own calls them.
"""

import logging
import threading
from collections import deque
from contextlib import suppress

from backwave.store.forks import reset_after_fork

MAX_WAITING = 1_000

_target = logging.getLogger("backwave")


class BackgroundLogger(logging.Logger):
    """Past `MAX_WAITING` records, the oldest are dropped."""

    def __init__(self) -> None:
        super().__init__(_target.name)
        self.after_fork()
        reset_after_fork(self)

    def after_fork(self) -> None:
        self._waiting: deque[logging.LogRecord] = deque(maxlen=MAX_WAITING)
        self._changed = threading.Condition()
        self._is_writing = False

    def isEnabledFor(self, level: int) -> bool:
        return _target.isEnabledFor(level)

    def handle(self, record: logging.LogRecord) -> None:
        with self._changed:
            self._waiting.append(record)
            if not self._is_writing:
                with suppress(RuntimeError):  # No thread can start. The next record tries again.
                    threading.Thread(target=self._write, name="backwave-log", daemon=True).start()
                    self._is_writing = True

    def flush(self, timeout: float = 2) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_writing, timeout)

    def _write(self) -> None:
        while record := self._next():
            with suppress(BaseException):  # A filter or a handler may raise anything.
                _target.handle(record)

    def _next(self) -> logging.LogRecord | None:
        with self._changed:
            if self._waiting:
                return self._waiting.popleft()
            self._is_writing = False
            self._changed.notify_all()
            return None


logger = BackgroundLogger()


def enable_log() -> None:
    """Unless told not to, `dictConfig` disables every logger that exists and it does not name."""
    _target.disabled = False
