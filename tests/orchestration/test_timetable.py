"""Cron and interval arithmetic, with no store."""

from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from cronsim import CronSim
from hypothesis import given, settings
from hypothesis import strategies as st

from backwave import ConfigurationError
from backwave.core.instants import DAY, HOUR, as_datetime, instant
from backwave.core.timetable import timetable
from support.properties import use_fixed_examples

use_fixed_examples()

ZONES = ["Europe/Berlin", "America/New_York", "America/Havana", "Australia/Lord_Howe"]


def at(*fields):
    return instant(datetime(*fields, tzinfo=UTC), "it")


def walk(table, after, until):
    ticks = []
    while (after := table.next_after(after)) <= until:
        ticks.append(after)
    return ticks


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("line", ["30 2 * * *", "30 1 * * *", "@daily", "15 30 2 * * *"])
def test_a_daily_line_fires_once_on_every_local_day_of_a_year(line, zone):
    ticks = walk(timetable(line, zone, "it"), at(2027, 1, 1), at(2028, 1, 1))
    days = [as_datetime(tick).astimezone(ZoneInfo(zone)).date() for tick in ticks]
    assert len(days) == 365
    assert {later - earlier for earlier, later in pairwise(days)} == {timedelta(days=1)}


@pytest.mark.parametrize("day", [(2027, 3, 27), (2027, 10, 30)])
def test_an_hourly_line_fires_every_real_hour_across_a_change(day):
    ticks = walk(timetable("@hourly", "Europe/Berlin", "it"), at(*day), at(*day) + 3 * DAY)
    assert ticks == list(range(at(*day) + HOUR, at(*day) + 3 * DAY + 1, HOUR))


def test_a_start_inside_the_repeated_hour_does_not_repeat_the_tick():
    table = timetable("30 2 * * *", "Europe/Berlin", "it")
    assert table.next_after(at(2027, 10, 31, 0, 10)) == at(2027, 10, 31, 0, 30)
    assert table.next_after(at(2027, 10, 31, 1, 10)) == at(2027, 11, 1, 1, 30)


@pytest.mark.parametrize(
    ("line", "first"),
    [
        ("@hourly", (2027, 1, 1, 1)),
        ("@daily", (2027, 1, 2)),
        ("@MIDNIGHT", (2027, 1, 2)),
        ("@weekly", (2027, 1, 3)),
        ("@monthly", (2027, 2, 1)),
        ("@yearly", (2028, 1, 1)),
        ("@annually", (2028, 1, 1)),
        ("*/20 * * * * *", (2027, 1, 1, 0, 0, 20)),
        (" 0\t9 * *  mon-fri\n", (2027, 1, 1, 9)),
        ("0 0 29 2 *", (2028, 2, 29)),
        ("0 0 L * *", (2027, 1, 31)),
    ],
)
def test_the_first_tick_of_a_line(line, first):
    assert timetable(line, "UTC", "it").next_after(at(2027, 1, 1)) == at(*first)


@pytest.mark.parametrize("line", ["0 9 * * FRI-MON", "0 22-2 * * *", "0 9 * NOV-FEB *"])
def test_a_range_that_wraps_around_is_told_how_to_split(line):
    with pytest.raises(ConfigurationError, match="write FRI-MON as FRI-SUN,MON"):
        timetable(line, "UTC", "it")


@pytest.mark.parametrize(
    ("days", "numbers"),
    [("SAT-SUN", "6,0"), ("mon,fri-sun", "1,5,6,0"), ("5-0/2", "5,0"), ("SUN-SUN", "0")],
)
def test_a_range_of_days_may_end_on_sunday_and_is_stored_as_cronsim_reads_it(days, numbers):
    table, same = (timetable(f"0 9 * * {each}", "UTC", "it") for each in (days, numbers))
    fortnight = at(2027, 1, 1), at(2027, 1, 15)
    assert walk(table, *fortnight) == walk(same, *fortnight)
    assert next(CronSim(table.line, as_datetime(0))) == next(CronSim(same.line, as_datetime(0)))


def test_an_interval_is_aligned_to_the_epoch():
    table = timetable(timedelta(minutes=15), "UTC", "it")
    assert table.next_after(at(2027, 1, 1, 0, 7, 3)) == at(2027, 1, 1, 0, 15)
    assert table.next_after(at(2027, 1, 1, 0, 15)) == at(2027, 1, 1, 0, 30)


def test_ticks_end_with_the_calendar():
    assert timetable("@yearly", "Asia/Tokyo", "it").next_after(at(9999, 6, 1)) is None


@settings(max_examples=120)
@given(
    when=st.sampled_from(
        ["*/30 * * * *", "15,45 2 * * *", "*/10 2 * * *", "0,30 0 0-3 * * *", "0 */5 * * 0", 5_000]
    ),
    zone=st.sampled_from(ZONES),
    day=st.sampled_from([(3, 13), (3, 27), (4, 2), (10, 1), (10, 30), (11, 6)]),
    offset=st.integers(0, 2 * DAY),
    length=st.integers(0, 3 * DAY),
    count=st.integers(1, 6),
)
def test_the_last_ticks_are_those_that_a_walk_ends_with(when, zone, day, offset, length, count):
    table, after = timetable(when, zone, "it"), at(2027, *day) + offset
    until = after + length
    assert list(table.last_ticks(after, until, count)) == walk(table, after, until)[-count:]


@pytest.mark.parametrize("line", ["* * * * *", "* * * * * *", "* * 1 1 *", "* * * 1 1 *"])
def test_a_gap_of_ten_years_is_not_walked(line, monkeypatch):
    table, steps, step = timetable(line, "Europe/Berlin", "it"), [], CronSim.__next__
    monkeypatch.setattr(CronSim, "__next__", lambda self: steps.append(1) or step(self))
    until = at(2037, 6, 1)
    ticks = table.last_ticks(at(2027, 6, 1), until, 132)
    assert len(steps) < 10_000
    assert len(ticks) == 132
    assert walk(table, ticks[0], until) == ticks[1:]
