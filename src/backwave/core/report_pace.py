"""Writing the outcomes of short isolated jobs in fuller batches.

A claim takes no more jobs than there are free children, and those wait until it returns. Writing
two outcomes costs it almost as much as writing twenty, so in a backlog they are written seldom.
"""

from collections.abc import Collection, Sequence

from backwave.core.attempts import Outcome
from backwave.core.groups import WorkerGroup
from backwave.core.instants import SECOND
from backwave.core.messages import Claim, Takes
from backwave.core.records import Claimed
from backwave.core.states import JobState

PACE = SECOND // 100
"""After a report, the next waits for the first job that ends this much later, and so may go with a
claim. If none ends, it waits no more than twice this."""

REST = SECOND
"""For how long none waits, once a claim may have come short because some did."""


class ReportPace:
    def __init__(self, groups: Sequence[WorkerGroup], isolated: Collection[str]) -> None:
        self.report_at = 0
        self._isolated = isolated
        self._slots = min(group.concurrency for group in groups)
        self._waits_until = 0
        self._has_backlog = [False] * len(groups)
        self._rests_until = [0] * len(groups)

    def claimed(self, now: int, claim: Claim, claimed: Claimed) -> None:
        if claim.takes is Takes.UNISOLATED:
            return
        group = claim.group
        is_full = len(claimed.leases) == claim.request.total and not claimed.throttled
        if self._has_backlog[group] and self.report_at and not is_full:
            self._rests_until[group], self.report_at = now + REST, 0  # They may hold a key.
        self._has_backlog[group] = is_full and now >= self._rests_until[group]

    def ended(self, now: int, unwritten: list[Outcome], children: int) -> None:
        """With those of the next claim they stay within the slots, or that claim would wait."""
        waits = now < self._waits_until and len(unwritten) + children <= self._slots
        waits = waits and all(map(self._may_wait, unwritten))
        self.report_at = self._waits_until + PACE if waits else 0

    def reporting(self, now: int) -> None:
        self._waits_until, self.report_at = now + PACE, 0

    def _may_wait(self, outcome: Outcome) -> bool:
        lease = outcome.lease
        is_plain_success = outcome.state is JobState.SUCCEEDED and not lease.enlisted
        return is_plain_success and lease.name in self._isolated and self._has_backlog[lease.group]
