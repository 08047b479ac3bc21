"""From a limit as the admin or a declaration gives it to the change that a store takes."""

from collections.abc import Mapping
from typing import Any

from backwave.core.checks import check_count, check_type
from backwave.core.instants import Duration, as_timedelta, positive_span
from backwave.core.phrases import allowance
from backwave.jobs.options import MAX_AMOUNT
from backwave.store.rows import BudgetChanges, QueueChanges

_WORDS = {
    "job_limit": ("limit", None),
    "key_limit": ("key limit", None),
    "rate": ("rate", "rate_per"),
    "key_rate": ("key rate", "key_rate_per"),
    "fair": ("fair", None),
    "amount": ("amount", "per"),
}


def limit(limit: int | None) -> QueueChanges:
    return {"job_limit": _optional_count(limit, "A queue's limit")}


def key_limit(limit: int | None) -> QueueChanges:
    return {"key_limit": _optional_count(limit, "A queue's key limit")}


def rate(rate: int | None, per: Duration) -> QueueChanges:
    rate = _optional_count(rate, "A queue's rate")
    return {"rate": rate, "rate_per": rate and positive_span(per, "per")}


def key_rate(rate: int | None, per: Duration) -> QueueChanges:
    rate = _optional_count(rate, "A queue's key rate")
    return {"key_rate": rate, "key_rate_per": rate and positive_span(per, "A key rate's per")}


def fair(fair: bool) -> QueueChanges:
    check_type(fair, "fair", bool)
    return {"fair": fair}


def budget(amount: int | None, per: Duration) -> BudgetChanges:
    if amount is not None:
        amount = check_count(amount, "A budget's amount", most=MAX_AMOUNT)
    return {"amount": amount, "per": amount and positive_span(per, "per")}


def described(settings: Mapping[str, Any]) -> str:
    """As in "limit 4, no rate, fair"."""
    said = []
    for column, (name, period) in _WORDS.items():
        if column not in settings:
            continue
        if isinstance(value := settings[column], bool):
            said.append(name if value else f"not {name}")
        elif value is None:
            said.append(f"no {name}")
        elif period:
            said.append(f"{name} {allowance(value, as_timedelta(settings[period]))}")
        else:
            said.append(f"{name} {value:,}")
    return ", ".join(said)


def _optional_count(value: int | None, what: str) -> int | None:
    return None if value is None else check_count(value, what)
