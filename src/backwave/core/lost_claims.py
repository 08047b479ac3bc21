"""Claims that got no reply. Unless their jobs are released, each lease's expiry is a failure."""

from backwave.core.instants import NEVER, SECOND
from backwave.core.messages import Claim, Release

_FIRST_REPEAT = SECOND


class LostClaims:
    """The lost claims of one group.

    One may commit after its call failed, so the release is repeated.
    """

    def __init__(self, group: int, lease: int) -> None:
        self.wake_at = NEVER
        """When the next release is due. Never while one is under way."""
        self.unreleased: set[int] = set()
        """The numbers of those that no release has covered yet."""
        self._group = group
        self._lease = lease
        self._expiries: dict[int, int] = {}
        self._releasing = False
        self._pause = _FIRST_REPEAT

    def add(self, claim: Claim, release_at: int) -> None:
        self._expiries[claim.request.number] = claim.issued + self._lease
        self._pause = _FIRST_REPEAT
        self.release_again(release_at)

    def release_again(self, at: int) -> None:
        self.unreleased.update(self._expiries)
        if self._expiries and not self._releasing:
            self.wake_at = min(self.wake_at, at)

    def release(self) -> Release:
        self._releasing, self.wake_at = True, NEVER
        return Release(self._group, tuple(self._expiries))

    def released(self, now: int, release: Release) -> None:
        self._releasing = False
        self.unreleased.difference_update(release.claims)
        self._expiries = {
            number: at
            for number, at in self._expiries.items()
            if at > now + self._pause or number in self.unreleased
        }
        if self._expiries:
            self.wake_at = now if self.unreleased else now + self._pause
        self._pause = min(2 * self._pause, max(_FIRST_REPEAT, self._lease // 4))

    def failed(self, retry_at: int) -> None:
        self._releasing, self.wake_at = False, retry_at
