"""When a schedule ticks: a cron line in a time zone, or a fixed interval."""

import re
import zoneinfo
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from itertools import islice, takewhile
from typing import TypeAlias

from cronsim import CronSim, CronSimError
from msgspec import Struct

from backwave.core.checks import check_text, nearest
from backwave.core.errors import ConfigurationError
from backwave.core.instants import (
    DAY,
    HOUR,
    MINUTE,
    SECOND,
    Duration,
    as_datetime,
    instant,
    span,
)

SHORTEST_INTERVAL = SECOND // 100

_TO_SUNDAY = re.compile(r"\b(MON|TUE|WED|THU|FRI|SAT|[1-6])-(?:SUN|0)\b", re.IGNORECASE)
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Interval(Struct, frozen=True, tag="interval"):
    """Ticks at the multiples of `length` since the epoch, so that all workers agree on them."""

    length: int

    def next_after(self, at: int) -> int | None:
        return (at // self.length + 1) * self.length

    def last_ticks(self, after: int, until: int, count: int) -> Sequence[int]:
        """The last `count` ticks that are later than `after`, and no later than `until`."""
        return range((after // self.length + 1) * self.length, until + 1, self.length)[-count:]

    def explain(self) -> str:
        for unit, length in (("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND)):
            if self.length == length:
                return f"Every {unit}"
            if self.length % length == 0:
                return f"Every {self.length // length} {unit}s"
        return f"Every {self.length / SECOND} seconds"


class Cron(Struct, frozen=True, tag="cron"):
    line: str
    timezone: str

    def next_after(self, at: int) -> int | None:
        return next(self._ticks(at), None)

    def last_ticks(self, after: int, until: int, count: int) -> Sequence[int]:
        """As `Interval.last_ticks`. It searches for a window, so a gap of years costs little."""
        too_early, too_late, start = after, until, after
        while True:
            window = takewhile(lambda tick: tick <= until, self._ticks(start))
            ticks = list(islice(window, 2 * count + 1))
            if len(ticks) > 2 * count:
                too_early = start
            elif len(ticks) < count and start > after:
                too_late = start
            else:
                return ticks[-count:]
            # The first guess, that ticks are evenly spaced, is nearly always right.
            guess = until - (ticks[-1] - ticks[0]) * 3 // 4 if start == after else after
            start = guess if too_early < guess < too_late else (too_early + too_late) // 2

    def explain(self) -> str:
        return CronSim(self._expanded(), as_datetime(0)).explain()

    def _expanded(self) -> str:
        return _MACROS.get(self.line.lower(), self.line)

    def _ticks(self, after: int) -> Iterator[int]:
        # cronsim runs a daily line once across a daylight-saving change only if it has five
        # fields, so it is asked for the minutes, and the seconds are added here.
        fields = self._expanded().split()
        zone = _zone(self.timezone)
        seconds = [0] if len(fields) == 5 else sorted(CronSim(self.line, as_datetime(0)).seconds)
        try:
            start = as_datetime(after - after % MINUTE - SECOND).astimezone(zone)
            for minute in CronSim(" ".join(fields[-5:]), start):
                at = instant(minute, "A tick")
                for second in seconds:
                    # Started inside a repeated hour, cronsim may answer with a past instant.
                    if (tick := at + second * SECOND) > after:
                        yield (after := tick)
        except OverflowError:  # The calendar ends with the year 9999.
            return


Timetable: TypeAlias = Cron | Interval


def timetable(when: str | Duration, timezone: str | tzinfo, what: str) -> Timetable:
    """Parse what a user gave for the schedule called `what`, or say what is wrong with it."""
    key = str(timezone) if timezone is UTC or isinstance(timezone, zoneinfo.ZoneInfo) else timezone
    zone = check_text(key, f"The timezone of {what}", error=ConfigurationError)
    _zone(zone)
    if isinstance(when, str):
        line = check_text(when, f"The cron line of {what}", 1_024, ConfigurationError)
        return _checked(Cron(_with_sunday_last(line.split()), zone), what)
    if not isinstance(when, timedelta | int | float):
        raise ConfigurationError(
            f"The timing of {what} must be a cron line, a timedelta or a number of seconds, "
            f"not {type(when).__name__}."
        )
    length = span(when, f"The interval of {what}", ConfigurationError)
    if length < SHORTEST_INTERVAL:
        raise ConfigurationError(f"The interval of {what} must be at least 0.01 seconds.")
    return Interval(length)


def _with_sunday_last(fields: list[str]) -> str:
    """The line with `SAT-SUN` as `SAT-7`, which is how cronsim, in any worker, can read it."""
    return " ".join([*fields[:-1], *(_TO_SUNDAY.sub(r"\1-7", days) for days in fields[-1:])])


def _checked(cron: Cron, what: str) -> Cron:
    fault = f"The cron line {cron.line!r} of {what}"
    if cron.line.startswith("@") and cron.line.lower() not in _MACROS:
        raise ConfigurationError(f"{fault} is not a known macro: {nearest(cron.line, _MACROS)}")
    try:
        first = next(CronSim(cron._expanded(), datetime(2000, 1, 1, tzinfo=UTC)), None)  # noqa: SLF001
    except (CronSimError, TypeError, AssertionError) as error:
        # cronsim crashes on a step in a day such as `5L/2`, instead of refusing it.
        reason = str(error).lower() if isinstance(error, CronSimError) else "bad day-of-week"
        ranges = " A range cannot wrap around: write FRI-MON as FRI-SUN,MON." * ("-" in cron.line)
        raise ConfigurationError(
            f"{fault} is not valid ({reason}): write 'minute hour day-of-month month day-of-week', "
            f"with seconds first if there are six fields.{ranges}"
        ) from None
    if first is None:
        raise ConfigurationError(f"{fault} never fires: no date fits its days and months.")
    return cron


def _zone(name: str) -> tzinfo:
    if name == "UTC":
        return UTC
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        hint = nearest(name, zoneinfo.available_timezones())
        fix = hint if hint.endswith("?") else "give an IANA name, such as 'Europe/Berlin'."
        raise ConfigurationError(f"There is no time zone {name!r}: {fix}") from None
