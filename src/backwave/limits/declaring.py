"""The limits that an app's code declares."""

from typing import Any

from backwave.core.checks import check_text
from backwave.core.errors import ConfigurationError
from backwave.core.instants import Duration
from backwave.limits import changes
from backwave.limits.stored import Row, Values
from backwave.store.reader_rows import BudgetSettings, QueueSettings


class DeclaredLimits:
    def __init__(self) -> None:
        self.values: dict[tuple[type[Row], str], Values] = {}

    @property
    def queues(self) -> list[str]:
        return [name for kind, name in self.values if kind is QueueSettings]

    def add_queue(
        self,
        name: str,
        *,
        limit: int | None,
        key_limit: int | None,
        rate: int | None,
        key_rate: int | None,
        per: Duration | None,
        key_per: Duration | None,
        fair: bool,
    ) -> None:
        name = check_text(name, "A queue's name", error=ConfigurationError)
        if key_per is not None and key_rate is None:
            raise ConfigurationError(f"Queue {name!r} has a `key_per`: give it a `key_rate` too.")
        if per is not None and rate is None and (key_rate is None or key_per is not None):
            raise ConfigurationError(f"Queue {name!r} has a `per`: give it a `rate` too.")
        per = 1 if per is None else per
        values: dict[str, Any] = {
            **changes.limit(limit),
            **changes.key_limit(key_limit),
            **changes.rate(rate, per),
            **changes.key_rate(key_rate, per if key_per is None else key_per),
            **changes.fair(fair),
        }
        self._add(QueueSettings, "Queue", name, {k: v for k, v in values.items() if v})

    def add_budget(self, name: str, amount: int, per: Duration) -> None:
        name = check_text(name, "A budget's name", error=ConfigurationError)
        if amount is None:
            raise ConfigurationError(
                f"Budget {name!r} needs an amount: give it one, or do not declare it."
            )
        self._add(BudgetSettings, "Budget", name, changes.budget(amount, per))

    def _add(self, kind: type[Row], what: str, name: str, values: Values) -> None:
        if self.values.setdefault((kind, name), values) is not values:
            raise ConfigurationError(f"{what} {name!r} is declared twice: keep one declaration.")
