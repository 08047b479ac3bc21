"""The claiming side of one worker group: when to claim, how much, and from where."""

from backwave.core.batch_limit import BatchLimit
from backwave.core.cursors import RESCAN, Cursors
from backwave.core.dispatch import PatternDispatch, dispatch_for
from backwave.core.groups import WorkerGroup
from backwave.core.instants import NEVER, SECOND, span
from backwave.core.lost_claims import LostClaims
from backwave.core.messages import Claim, ListQueues, Report, Takes
from backwave.core.queue_patterns import QueuePatterns
from backwave.core.records import Claimed, ClaimRequest, QueueQuota, Suspects
from backwave.core.turns import Turns

RETRY = SECOND // 2
"""The pause before a failed store call is made again."""


class Pumps:
    """`is_mixed` says that some of the worker's jobs are isolated, and some are not."""

    def __init__(
        self, index: int, group: WorkerGroup, max_batch: int, is_mixed: bool = False
    ) -> None:
        self.patterns = QueuePatterns(group.policy.queues)
        self.has_patterns = bool(self.patterns.regexes)
        self.in_flight: dict[int, Claim] = {}
        self.wanted = True
        """Something happened that the next claim may be the first to see."""
        self.throttled = False
        self.wants_solo = False
        self.has_room = True
        self.lost = LostClaims(index, span(group.lease, "lease"))
        self._index = index
        self._group = group
        self._lease = span(group.lease, "lease")
        self.poll_interval = span(group.poll_interval, "poll_interval")
        self._batch = BatchLimit(min(max_batch, -(-group.concurrency // group.pumps)))
        self._turns = Turns(self.poll_interval) if is_mixed else None
        self._takes = Takes.ANY
        """Which jobs the next claim may take."""
        self._scans = {
            takes: (dispatch_for(group.policy), Cursors())
            for takes in (Takes if is_mixed else [Takes.ANY])
        }
        self._busy = False
        self._poll_at = NEVER
        self._resume_at = 0
        self._overtaken: set[int] = set()
        self._partial: set[int] = set()
        """The pumps whose claims in flight leave some queues out."""
        self._listing = False
        self._listed = False
        """The queues have been listed for a claim that is yet to be made."""
        self._list_at = 0

    @property
    def idle(self) -> bool:
        return not (
            self.wanted
            or self._busy
            or self.in_flight
            or self.throttled
            or self.wants_solo
            or self._listing
            or self._listed
        )

    def wake_at(self, now: int) -> int:
        if self._resume_at > now:
            return self._resume_at
        return min(self._poll_at, self._turns.wake_at(now)) if self._turns else self._poll_at

    @property
    def children_reserved(self) -> int:
        claims = self.in_flight.values()
        return sum(claim.request.total for claim in claims if claim.takes is not Takes.UNISOLATED)

    @property
    def has_backlog(self) -> bool:
        return self._busy

    @property
    def is_eager(self) -> bool:
        return self.wanted or self._busy or self.wants_solo or self._listed

    def poll(self, now: int) -> None:
        if now >= self._poll_at:
            self.wanted, self._poll_at = True, NEVER

    def can_claim(self, now: int, unreported: int) -> bool:
        """If it had a slot."""
        return self.is_eager and not (
            self._listing
            or len(self.in_flight) == self._group.pumps
            or now < self._resume_at
            or self.lost.unreleased
            or unreported > self._group.concurrency  # Let the reports catch up.
        )

    def slots_besides(self, free: int) -> int:
        """The `running` for which `room` finds that many slots."""
        reserved = sum(claim.request.total for claim in self.in_flight.values())
        return self._group.concurrency - reserved - free

    def room(self, now: int, running: int, unreported: int, children: int | None) -> int:
        """How many jobs to claim now, if any. `children` are those free, if jobs need any."""
        self.poll(now)
        group = self._group
        self.has_room = running < group.concurrency
        if not self.can_claim(now, unreported):
            return 0
        reserved = sum(claim.request.total for claim in self.in_flight.values())
        room = min(self._batch.size, group.concurrency - running - reserved)
        if children is None or room <= 0:
            return room
        if not self._turns:
            return min(room, children)
        if self.wanted or self.wants_solo or self._listed:
            self._turns.want()
        self._takes, room = self._turns.choose(now, room, children)
        return room

    def list_queues(self, now: int) -> ListQueues | None:
        """What must come before the next claim, if a queue may have appeared."""
        if self._listed or not (self.wanted or now >= self._list_at):
            return None
        self._listing, self.wanted = True, False
        return ListQueues(self._index)

    def listed(self, now: int, queues: list[str]) -> None:
        for dispatch, _ in self._scans.values():
            assert isinstance(dispatch, PatternDispatch)
            dispatch.found(queues)
        self._listing, self._listed, self._list_at = False, True, now + RESCAN

    def listing_failed(self, now: int) -> None:
        self._listing, self.wanted, self._resume_at = False, True, self.retry_at(now)

    def claim(
        self, now: int, number: int, total: int, suspects: Suspects, report: Report | None = None
    ) -> Claim:
        pump = next(n for n in range(self._group.pumps) if n not in self.in_flight)
        dispatch, kept = self._scans[self._takes]
        cursors = kept.for_claim(now, pump)
        quotas = [QueueQuota(q, quota, cursors.get(q)) for q, quota in dispatch.plan(total)]
        request = ClaimRequest(number, self._lease, total, quotas, suspects)
        claim = Claim(self._index, pump, request, now, self._takes, report)
        if self._turns:
            self._turns.claiming(self._takes)
        self.in_flight[pump] = claim
        self._overtaken.discard(pump)
        if dispatch.is_partial:
            self._partial.add(pump)
        else:
            self._partial.discard(pump)
        self.wanted &= self._listed  # What has happened since the listing may be in a new queue.
        self._listed = False
        if suspects is Suspects.SOLO:
            self.wants_solo = False
        return claim

    def done(self, now: int, claim: Claim, claimed: Claimed) -> None:
        del self.in_flight[claim.pump]
        dispatch, cursors = self._scans[claim.takes]
        cursors.answered(claim.pump)
        self._batch.worked()
        request = claim.request
        self.wants_solo |= claimed.last_chance
        if claimed.last_chance or request.suspects is Suspects.SOLO:
            self.wanted = True
            if self._turns:
                self._turns.again(claim.takes)
            return
        left = request.total
        self._busy = claimed.again or (claim.pump in self._partial and bool(claimed.results))
        for quota, got in zip(request.quotas, claimed.results, strict=False):
            queue, taken, cursor = quota.queue, got.taken, got.cursor
            asked = min(quota.jobs, left)
            left -= taken
            dispatch.served(queue, taken, asked)
            self._busy |= taken == asked
            cursors.move(claim.pump, queue, None if taken < asked else cursor)
        self.throttled = claimed.throttled
        self.wanted |= claimed.throttled and claim.pump in self._overtaken
        wait = NEVER if claimed.wait is None else claimed.wait
        poll_at = now + min(self.poll_interval, wait)
        # A claim for one kind of job says nothing of the other.
        self._poll_at = poll_at if claim.takes is Takes.ANY else min(poll_at, self._poll_at)
        if turns := self._turns:
            turns.done(now, claim, self._busy, self.throttled, bool(claimed.leases))
            self._busy, self.throttled = turns.busy, turns.throttled

    def reported(self, by: Claim | None) -> None:
        """Outcomes landed, freeing slots of a limit that a claim in flight may count as used.

        `by` is the claim that carried them, which has seen that.
        """
        self._overtaken.update(pump for pump, claim in self.in_flight.items() if claim is not by)
        if by is None or by.group != self._index:
            self.wanted |= self.throttled

    def failed(self, now: int, claim: Claim) -> None:
        del self.in_flight[claim.pump]
        self._scans[claim.takes][1].answered(claim.pump)
        self._batch.failed(claim.request.total)
        self.wanted = True
        self._resume_at = self.retry_at(now)
        self.lost.add(claim, self._resume_at)

    def retry_at(self, now: int) -> int:
        return now + min(self.poll_interval, RETRY)
