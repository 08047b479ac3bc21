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
    """By the handler itself, at a wait. It gives way to any other, in case the handler goes on."""


class StopSignal(Struct, eq=False, gc=False):
    """One attempt's. The worker sends it, and whatever runs the handler reads `reason`."""

    reason: StopReason | None = None

    def send(self, reason: StopReason) -> bool:
        """True the first time. The first reason stands, but a lost lease makes any other moot."""
        is_first = self.reason is None or self.reason is StopReason.SUSPENDED
        if is_first or reason is StopReason.LEASE_LOST:
            self.reason = reason
        return is_first
