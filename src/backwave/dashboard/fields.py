"""Reading the numbers of a form. An empty field lifts its limit."""

from backwave.core.checks import MAX_COUNT, check_count
from backwave.core.errors import InvalidArguments
from backwave.core.instants import positive_span
from backwave.dashboard.request import whole


def count(text: str, what: str, most: int = MAX_COUNT) -> int | None:
    return None if (value := whole(text, what)) is None else check_count(value, what, most=most)


def period(text: str) -> float:
    """In seconds, and one if the field is empty."""
    try:
        seconds = float(text := text.strip() or "1")
    except ValueError:
        raise InvalidArguments(f"The period is a number of seconds, not {text!r:.40}.") from None
    positive_span(seconds, "The period")
    return seconds
