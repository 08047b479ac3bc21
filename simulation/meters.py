"""The ledger's own account of a budget, or of a queue's rate for each key."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate


@dataclass
class Meter:
    limit: int
    per: int
    _spends: dict[str, list[tuple[int, int]]] = field(
        default_factory=lambda: defaultdict(list), repr=False
    )

    def spend(self, now: int, amount: int, key: str = "") -> None:
        self._spends[key].append((now, amount))

    def left(self, now: int, key: str = "") -> int:
        """Going by the instants that the claimers gave. The store may not find more."""
        return self.limit - sum(amount for at, amount in self._spends[key] if at > now - self.per)

    def surely_left(self, now: int, key: str = "") -> int:
        """With no spend dated before an earlier one. The store may not find less."""
        spends = self._spends[key]
        dates = accumulate((at for at, _ in spends), max)
        dated = zip(dates, spends, strict=True)
        return self.limit - sum(amount for at, (_, amount) in dated if at > now - self.per)


def set_meter(meters: dict[str, Meter], name: str, limit: int | None, per: int | None) -> None:
    """What was spent counts against a changed limit, and is forgotten with one that is lifted."""
    if limit is None:
        meters.pop(name, None)
    else:
        meter = meters.setdefault(name, Meter(limit, per))
        meter.limit, meter.per = limit, per
