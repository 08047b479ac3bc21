"""Time as the core and the stores see it: whole microseconds, since the epoch for an instant."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from backwave.core.errors import BackwaveError, ConfigurationError, InvalidArguments

Duration: TypeAlias = timedelta | float
Clock: TypeAlias = Callable[[], datetime]

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
LONGEST = 36_500 * DAY
NEVER = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_FIRST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND


def instant(moment: datetime, what: str, error: type[BackwaveError] = InvalidArguments) -> int:
    """Convert an aware datetime, or say what is wrong with `what`."""
    if not isinstance(moment, datetime):
        raise error(f"{what} must be a datetime, not {type(moment).__name__}.")
    if moment.utcoffset() is None:
        raise error(
            f"{what} is a naive datetime, which means a different instant on each host: "
            "give it a time zone, as in datetime.now(UTC)."
        )
    return min(max((moment - _EPOCH) // _MICROSECOND, _FIRST), _LAST)


def as_datetime(at: int) -> datetime:
    return _EPOCH + _MICROSECOND * at


def optional_datetime(at: int | None) -> datetime | None:
    return None if at is None else as_datetime(at)


def as_timedelta(length: int) -> timedelta:
    return _MICROSECOND * length


def span(duration: Duration, what: str, error: type[BackwaveError] = InvalidArguments) -> int:
    """Convert a duration of zero to a hundred years, or say what is wrong with `what`."""
    if isinstance(duration, timedelta):
        length: float = duration // _MICROSECOND
    elif isinstance(duration, int | float) and not isinstance(duration, bool):
        length = duration * SECOND
    else:
        raise error(
            f"{what} must be a timedelta or a number of seconds, not {type(duration).__name__}."
        )
    if not 0 <= length <= LONGEST:
        raise error(f"{what} must be between zero and 100 years.")
    return round(length)


def positive_span(duration: Duration, what: str) -> int:
    """Convert a setting that makes no sense at zero."""
    length = span(duration, what, ConfigurationError)
    if length == 0:
        raise ConfigurationError(f"{what} must be more than zero.")
    return length
