"""Where in each queue the next claim may start to look."""

from backwave.core.instants import SECOND

RESCAN = SECOND // 5
"""How long a cursor is trusted. With the claim that follows, a late commit waits under 250 ms."""


class Cursors:
    def __init__(self) -> None:
        self._current: dict[str, tuple[int, int]] = {}
        self._stale: dict[str, tuple[int, int]] = {}
        self._rescan_at = 0
        self._rescanning: int | None = None
        """The pump whose claim is scanning from the head."""
        self._trusted: set[int] = set()
        """The pumps whose claims in flight may set a cursor."""

    def for_claim(self, now: int, pump: int) -> dict[str, tuple[int, int]]:
        """One claim rescans. Those beside it keep the old cursors, and so skip the dead rows."""
        if now >= self._rescan_at:
            self._stale, self._current = self._current, {}
            self._rescan_at, self._rescanning = now + RESCAN, pump
            self._trusted.clear()
        elif self._rescanning is not None:
            self._trusted.discard(pump)
            return self._stale
        self._trusted.add(pump)
        return self._current

    def answered(self, pump: int) -> None:
        if pump == self._rescanning:
            self._rescanning = None

    def move(self, pump: int, queue: str, cursor: tuple[int, int] | None) -> None:
        if not cursor:
            self._current.pop(queue, None)
        elif pump in self._trusted:  # Any other could lead past what a rescan finds.
            self._current[queue] = cursor
