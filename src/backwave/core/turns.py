"""Claiming for a group that runs some jobs in child processes, and others in the worker's own.

A claim that may take isolated jobs must be no larger than the number of free children. While that
would cut it short, the two kinds take turns, so the other jobs keep their full batches.
"""

from dataclasses import dataclass

from backwave.core.instants import NEVER
from backwave.core.messages import Claim, Takes

_REST = 40
"""A claim for one kind steps over the backlog of the other. If it finds nothing, its kind rests
for this many times as long as it took."""


@dataclass
class _Kind:
    wanted: bool = True
    busy: bool = False
    throttled: bool = False
    rests_until: int = 0


class Turns:
    def __init__(self, longest_rest: int) -> None:
        self._longest_rest = longest_rest
        self._kinds = {Takes.ISOLATED: _Kind(), Takes.UNISOLATED: _Kind()}
        self._order = list(self._kinds)

    @property
    def busy(self) -> bool:
        return any(kind.wanted or kind.busy for kind in self._kinds.values())

    @property
    def throttled(self) -> bool:
        return any(kind.throttled for kind in self._kinds.values())

    def wake_at(self, now: int) -> int:
        waiting = (kind.rests_until for kind in self._kinds.values() if kind.wanted or kind.busy)
        return min((at for at in waiting if at > now), default=NEVER)

    def want(self) -> None:
        for kind in self._kinds.values():
            kind.wanted = True

    def choose(self, now: int, room: int, children: int) -> tuple[Takes, int]:
        """What the next claim takes, and how many at most."""
        has_backlog = any(kind.busy for kind in self._kinds.values())
        if children >= room or (children > 0 and not has_backlog):
            return Takes.ANY, min(room, children)
        for takes in self._order:
            kind = self._kinds[takes]
            most = children if takes is Takes.ISOLATED else room
            if most > 0 and (kind.wanted or kind.busy) and now >= kind.rests_until:
                return takes, most
        return Takes.ANY, 0

    def claiming(self, takes: Takes) -> None:
        for kind in self._covered(takes):
            kind.wanted = False

    def done(self, now: int, claim: Claim, busy: bool, throttled: bool, found: bool) -> None:
        for kind in self._covered(claim.takes):
            kind.busy, kind.throttled = busy, throttled
        if claim.takes is not Takes.ANY:
            self._order.sort(key=lambda takes: takes is claim.takes)
            if not (found or busy) and self._kinds[self._order[0]].busy:
                rest = min(_REST * (now - claim.issued), self._longest_rest)
                self._kinds[claim.takes].rests_until = now + rest

    def again(self, takes: Takes) -> None:
        """The claim met a job on its last chance, which only a claim of the same kind can take."""
        self._order.sort(key=lambda other: other is not takes)

    def _covered(self, takes: Takes) -> list[_Kind]:
        return list(self._kinds.values()) if takes is Takes.ANY else [self._kinds[takes]]
