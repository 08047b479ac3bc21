"""From a limit as the admin or a declaration gives it to the change that a store takes."""

from backwave.core.checks import check_count, check_type
from backwave.core.instants import Duration, positive_span
from backwave.jobs.options import MAX_AMOUNT
from backwave.store.rows import BudgetChanges, QueueChanges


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


def _optional_count(value: int | None, what: str) -> int | None:
    return None if value is None else check_count(value, what)
