"""Telling a running handler to stop."""

from enum import StrEnum

from msgspec import Struct


class StopReason(StrEnum):
    """Why a running handler was asked to stop."""

    TIMEOUT = "timeout"
    CANCELLED = "cancelled"
    SHUTDOWN = "shutdown"
    LEASE_LOST = "lease_lost"
    SUSPENDED = "suspended"
    """The handler reached a wait.

    Any other reason replaces this one, in case the handler goes on.
    """


class StopSignal(Struct, eq=False, gc=False):
    """The stop signal of one attempt.

    The worker sends it, and the handler's runner reads `reason`.
    """

    reason: StopReason | None = None

    def send(self, reason: StopReason) -> bool:
        """Returns True the first time.

        The first reason is kept, except that a lost lease replaces it.
        """
        is_first = self.reason is None or self.reason is StopReason.SUSPENDED
        if is_first or reason is StopReason.LEASE_LOST:
            self.reason = reason
        return is_first
