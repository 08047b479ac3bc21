"""Retry delays, the shares of `Weighted`, and the ticks of cron lines."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

from hypothesis import example, given
from hypothesis import strategies as st

from backwave import ConfigurationError, Retry, Weighted
from backwave.core.dispatch import dispatch_for
from backwave.core.instants import HOUR, LONGEST, MINUTE, SECOND, as_datetime, instant
from backwave.core.retry import retry_delay
from backwave.core.timetable import timetable

job_ids = st.integers(1, 2**63 - 1)
weights = st.dictionaries(st.sampled_from("abcde"), st.integers(1, 12), min_size=2)

CHANGES = [
    ("Europe/Berlin", "2027-03-28T01:00"),
    ("Europe/Berlin", "2027-10-31T01:00"),
    ("America/New_York", "2027-03-14T07:00"),
    ("America/New_York", "2027-11-07T06:00"),
    ("America/Havana", "2027-03-14T05:00"),  # Midnight is skipped,
    ("America/Havana", "2027-11-07T05:00"),  # and repeated.
    ("Australia/Lord_Howe", "2027-04-03T15:00"),  # By half an hour.
    ("Australia/Lord_Howe", "2027-10-02T15:30"),
    ("Antarctica/Troll", "2027-10-31T01:00"),  # By two hours.
    ("Pacific/Apia", "2011-12-30T10:00"),  # A whole day is skipped.
]
lines = st.tuples(
    st.sampled_from(["", "*/20 ", "59 "]),
    st.sampled_from(["* ", "0 ", "30 ", "*/7 ", "15,45 "]),
    st.sampled_from(["* ", "0 ", "1 ", "2 ", "1-3 ", "*/2 ", "23 "]),
    st.sampled_from(["* * *", "* * 0", "L * *"]),
).map("".join)


def at(moment):
    return instant(datetime.fromisoformat(moment).replace(tzinfo=UTC), "It")


@given(st.integers(1, 40) | st.integers(1, 2**31), job_ids)
def test_the_default_delay_doubles_to_six_hours_less_a_fifth_at_most(failures, job_id):
    full = min(2 ** min(failures - 1, 64) * SECOND, 6 * HOUR)
    assert 0.8 * full <= retry_delay(Retry(), failures, job_id) <= full


@given(job_ids)
def test_the_default_attempts_last_over_a_day(job_id):
    delays = [retry_delay(Retry(), n, job_id) for n in range(1, Retry().max_attempts)]
    assert sum(delays) > 24 * HOUR


@given(st.integers(1, 3_000), st.floats(0) | st.timedeltas(timedelta(0)))
def test_a_custom_backoff_of_any_size_gives_a_delay_that_a_store_can_hold(failures, delay):
    assert retry_delay(Retry(backoff=lambda n: 2**n), failures, 1) == min(
        2**failures * SECOND, LONGEST
    )
    assert 0 <= retry_delay(Retry(backoff=lambda n: delay), failures, 1) <= LONGEST


def claim(dispatch, slots, backlog):
    """What a store takes by the dispatch's plan. `backlog` is the due jobs of each queue."""
    taken = Counter()
    for queue, quota in dispatch.plan(slots):
        if asked := min(quota, slots - taken.total()):
            taken[queue] = min(asked, backlog[queue])
            dispatch.served(queue, taken[queue], asked)
    return taken


def assert_shared_by_weight(dispatch, weights, claims):
    taken = Counter()
    for slots in claims:
        taken += claim(dispatch, slots, Counter(dict.fromkeys(weights, 1_000)))
    for queue, weight in weights.items():
        fair = taken.total() * weight / sum(weights.values())
        assert abs(taken[queue] - fair) <= len(weights) + weight / min(weights.values())
    return taken.total()


@given(weights, st.lists(st.integers(1, 30), min_size=1, max_size=8))
def test_busy_queues_fill_every_claim_in_proportion_to_their_weights(weights, claims):
    dispatch = dispatch_for(Weighted(weights))
    assert assert_shared_by_weight(dispatch, weights, claims * 10) == sum(claims) * 10


@given(weights, st.integers(1, 30), st.integers(1, 50))
@example({"a": 1, "b": 2}, 1, 2)
def test_an_idle_queue_leaves_its_share_to_the_others_and_banks_no_credit(weights, slots, rounds):
    dispatch = dispatch_for(Weighted(weights))
    busy = Counter(dict.fromkeys(list(weights)[1:], 1_000))
    totals = [claim(dispatch, slots, busy).total() for _ in range(rounds)]
    assert min(totals) > 0
    assert sum(total < slots for total in totals) <= 1  # The one that finds the queue empty.
    assert_shared_by_weight(dispatch, weights, [slots] * 20)


@given(weights, st.lists(st.tuples(st.integers(1, 9), st.lists(st.integers(0, 4), min_size=5))))
def test_a_claim_takes_something_whenever_any_queue_has_work(weights, claims):
    dispatch = dispatch_for(Weighted(weights))
    for slots, due in claims:
        backlog = Counter(dict(zip(weights, due, strict=False)))
        assert bool(claim(dispatch, slots, backlog).total()) == bool(backlog.total())


@given(lines, st.sampled_from(CHANGES), st.integers(-3 * HOUR, 2 * HOUR))
def test_ticks_strictly_increase_across_a_change_wherever_a_worker_starts(line, change, offset):
    zone, moment = change
    table, ticks = timetable(line, zone, "it"), [at(moment) + offset]
    for _ in range(12):
        ticks.append(table.next_after(ticks[-1]))
    assert all(earlier < later for earlier, later in pairwise(ticks))
    # A worker that starts between two ticks, or catches up on them all, agrees on what they are.
    assert [table.next_after((a + b) // 2) for a, b in pairwise(ticks)] == ticks[1:]
    assert list(table.last_ticks(ticks[0], ticks[-1], 20)) == ticks[1:]


@given(st.integers(0, 3), st.sampled_from([0, 15, 30, 59]), st.sampled_from(CHANGES[:-1]))
def test_a_daily_line_fires_once_on_the_day_of_a_change(hour, minute, change):
    zone, moment = change
    table, tick = timetable(f"{minute} {hour} * * *", zone, "it"), at(moment) - 50 * HOUR - MINUTE
    days = [
        as_datetime(tick := table.next_after(tick)).astimezone(ZoneInfo(zone)) for _ in range(5)
    ]
    assert {(b.date() - a.date()).days for a, b in pairwise(days)} == {1}


@given(st.lists(st.text("0159*/,-LW#?MON@ ٣", min_size=1, max_size=3), min_size=1, max_size=6))
def test_any_line_ticks_or_is_refused_as_a_configuration_error(fields):
    try:
        table = timetable(" ".join(["*"] * (5 - len(fields)) + fields), "UTC", "it")
    except ConfigurationError as refusal:
        assert "cron line" in str(refusal)
    else:
        assert table.next_after(0) > 0
