"""Schedules under workers that start and stop, on a clock that the test moves."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import psycopg
import pytest

from backwave import App, Bounds, PostgresStore, Retention, Retry, current_job
from backwave.testing import Harness
from support.apps import Clock, working
from support.waiting import wait_until

START = Clock().now


def hours(*numbers):
    return [START + timedelta(hours=number) for number in numbers]


def skipped(app, name="s"):
    return [(tick.at, tick.reason) for tick in app.schedules.get(name).skipped]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def recording(ran):
    def declare(app):
        return app.job("note")(lambda: ran.append(current_job().scheduled_for))

    return declare


@pytest.fixture(params=["declared", "added"])
def schedule(request):
    """Makes the schedule "s", in each of the two ways."""

    def make(app, *args, **options):
        (app.schedule if request.param == "declared" else app.schedules.add)("s", *args, **options)

    return make


def test_each_tick_runs_its_call_at_its_instant(app, h, schedule):
    seen = []

    @app.job("report", queue="reports")
    def report(region: str):
        seen.append((region, current_job().tags, current_job().scheduled_for, h.now))

    schedule(app, "@hourly", report.using(tags=["t"]).prepare("eu"))
    h.advance(timedelta(hours=3))
    assert seen == [("eu", ("t",), tick, tick) for tick in hours(1, 2, 3)]


@pytest.mark.parametrize("month", [3, 10])
def test_hourly_and_daily_schedules_cross_a_daylight_saving_change(app, month):
    ticks = {"hourly": [], "daily": []}
    note = app.job("note")(lambda kind: ticks[kind].append(current_job().scheduled_for))
    app.schedule("hourly", "0 * * * *", note.prepare("hourly"), timezone="Europe/Berlin")
    app.schedule("daily", "30 2 * * *", note.prepare("daily"), timezone="Europe/Berlin")
    change = {3: 28, 10: 31}[month]
    with Harness(
        app, start=datetime(2027, month, change - 2, 12, tzinfo=UTC), store=app.store
    ) as h:
        h.advance(timedelta(days=2))
    assert [b - a for a, b in pairwise(ticks["hourly"])] == [timedelta(hours=1)] * 47
    local = [tick.astimezone(ZoneInfo("Europe/Berlin")) for tick in ticks["daily"]]
    on_the_day = "03:00" if month == 3 else "02:30"
    assert [f"{tick:%d %H:%M}" for tick in local] == [
        f"{change - 1} 02:30",
        f"{change} {on_the_day}",
    ]


def test_scheduled_for_is_the_same_on_every_retry(app, h, ran):
    @app.job("flaky", retry=Retry(max_attempts=3, backoff=60))
    def flaky():
        ran.append(current_job().scheduled_for)
        raise ValueError

    app.schedule("s", timedelta(hours=1), flaky.prepare())
    h.advance(timedelta(minutes=90))
    assert ran == hours(1, 1, 1)


@pytest.mark.parametrize("catch_up", ["latest", "all", "none"])
def test_catch_up_after_one_missed_tick_then_a_hundred_then_more_than_the_limit(
    make_app, clock, schedule, recording, ran, catch_up
):
    app = make_app(clock=clock, concurrency=1)
    schedule(app, "@hourly", recording(app).prepare(), catch_up=catch_up)
    app.run(burst=True)
    clock.advance(minutes=30)
    missed, last = [], 0
    for gap in (1, 100, 110):
        clock.advance(hours=gap)
        ticks, last = hours(*range(last + 1, last + gap + 1)), last + gap
        app.run(burst=True)
        expected = {"latest": ticks[-1:], "all": ticks[-100:], "none": []}[catch_up]
        missed += [(tick, "missed") for tick in ticks if tick not in expected]
        assert ran == expected
        assert skipped(app) == missed[-32:]
        assert [app.schedules.get("s").next_tick] == hours(last + 1)
        ran.clear()


def test_without_catch_up_a_running_worker_still_fires_a_tick_that_it_reaches_late(
    make_app, clock, recording, ran
):
    app = make_app(clock=clock)
    app.schedule("s", "@hourly", recording(app).prepare(), catch_up="none")
    with working(app):
        clock.advance(hours=1, seconds=59)
        wait_until(lambda: app.monitor.counts()["succeeded"])
        clock.advance(hours=1, seconds=2)
        wait_until(lambda: skipped(app))
    assert ran == hours(1)
    assert skipped(app) == [(*hours(2), "missed")]


def test_the_oldest_skipped_ticks_go(make_app, make_store, clock, recording):
    app = make_app(clock=clock, store=make_store(bounds=Bounds(max_recorded_skipped_ticks=3)))
    app.schedules.add("s", "@hourly", recording(app).prepare())
    clock.advance(hours=10)
    app.run(burst=True)
    assert skipped(app) == [(tick, "missed") for tick in hours(7, 8, 9)]


def test_without_overlap_ticks_are_skipped_until_the_last_job_is_final(app, h, schedule, ran):
    @app.job("slow", retry=Retry(max_attempts=2, backoff=timedelta(minutes=150)))
    def slow():
        if current_job().attempt == 1:
            ran.append(current_job().scheduled_for)
        raise ValueError

    schedule(app, "@hourly", slow.prepare(), overlap=False)
    h.advance(timedelta(hours=4))
    assert ran == hours(1, 4)
    assert skipped(app) == [(tick, "overlap") for tick in hours(2, 3)]


def test_without_overlap_caught_up_ticks_run_one_after_another(make_app, clock):
    app, seen = make_app(clock=clock), []

    @app.job("note")
    def note():
        seen.append((current_job().scheduled_for, app.monitor.counts()["leased"]))

    app.schedules.add("s", "@hourly", note.prepare(), catch_up="all", overlap=False)
    clock.advance(hours=5)
    app.run(burst=True)
    assert seen == [(tick, 1) for tick in hours(1, 2, 3, 4, 5)]


def test_five_workers_make_one_job_a_tick_though_jobs_are_purged_at_once(
    make_app, all_working, clock, schedule, recording, ran
):
    apps = [make_app(clock=clock, retention=Retention(0), poll_interval=0.01) for _ in range(5)]
    for app in apps:
        schedule(app, "@hourly", recording(app).prepare())
    with all_working(apps):
        for tick in hours(*range(1, 13)):
            clock.now = tick
            wait_until(lambda: tick in ran and not apps[0].monitor.jobs())  # noqa: B023
    apps[0].run(burst=True)
    assert ran == hours(*range(1, 13))


def test_a_worker_wakes_for_a_tick_between_its_polls(make_app, schedule, recording, ran):
    app = make_app(poll_interval=3_600)
    schedule(app, 0.05, recording(app).prepare(), catch_up="all")
    with working(app):
        wait_until(lambda: len(ran) >= 5)
    assert {b - a for a, b in pairwise(sorted(ran))} == {timedelta(seconds=0.05)}


@pytest.mark.parametrize("restart", [False, True])
def test_a_clock_that_steps_ten_years_ahead_and_back(
    make_app, clock, schedule, recording, ran, caplog, restart
):
    app = make_app(clock=clock)
    schedule(app, "* * * * *", recording(app).prepare(), catch_up="all")
    with working(app):
        clock.now = START.replace(year=2037)
        wait_until(lambda: app.monitor.counts()["succeeded"] == 100)
        if not restart:
            clock.now = START + timedelta(minutes=5)
            wait_until(lambda: "has already passed" in caplog.text)
    clock.now = START + timedelta(minutes=5)
    if restart:
        app.run(burst=True)
    assert caplog.text.count("'s' has already passed 2037-01-01") == 1
    assert ("The clock stepped back from 2037" in caplog.text) is not restart
    assert len(ran) == 100

    with working(app):
        app.schedules.resume("s")
        clock.advance(minutes=1)
        wait_until(lambda: len(ran) > 100)
    assert ran[100:] == [clock.now]


def test_two_versions_side_by_side_keep_each_others_schedules(make_app, clock):
    ran = Counter()

    def version(**schedules):
        app = make_app(clock=clock)

        @app.job("note")
        def note(name):
            ran[name, (current_job().scheduled_for - START) / timedelta(hours=1)] += 1

        for name, when in schedules.items():
            app.schedule(name, when, note.prepare(name))
        return app

    def at(hour, *names):
        [clock.now] = hours(hour)
        wait_until(lambda: all((name, hour) in ran for name in names))
        wait_until(lambda: not new.monitor.counts()["leased"])  # The next jump would end a lease.

    old, new = version(A="@hourly", B="@hourly"), version(A="*/30 * * * *", C="@hourly")
    with working(new):
        with working(old):
            at(1, "A", "B", "C")
            at(1.5, "A")
        with working(old):
            at(2, "A", "B", "C")
        at(2.5, "A")
        at(3, "A", "C")
    new.run(burst=True)
    expected = {"A": (1, 1.5, 2, 2.5, 3), "B": (1, 2), "C": (1, 2, 3)}
    assert ran == {(name, hour): 1 for name, ticks in expected.items() for hour in ticks}
    assert [(s.name, s.when) for s in old.schedules.list()] == [
        ("A", "*/30 * * * *"),
        ("B", "@hourly"),
        ("C", "@hourly"),
    ]


@pytest.mark.parametrize(("when", "expected"), [("@hourly", ["new"]), ("10 * * * *", [])])
def test_only_a_changed_timing_gives_up_the_ticks_missed_in_a_deploy(
    make_app, clock, ran, when, expected
):
    for line, argument in (("@hourly", "old"), (when, "new")):
        app = make_app(clock=clock)
        app.schedule("s", line, app.job("note")(lambda x: ran.append(x)).prepare(argument))
        app.run(burst=True)
        clock.advance(minutes=90)
    assert ran == expected


def test_a_tick_sends_a_hint(pg_dsn, clock):
    with PostgresStore(pg_dsn, auto_migrate=True) as store:
        app = App(store, clock=clock)
        elsewhere = app.job("note")(lambda: None).using(queue="elsewhere")
        app.schedule("s", "@hourly", elsewhere.prepare())
        app.run(burst=True)
        with psycopg.connect(pg_dsn, autocommit=True) as listener:
            listener.execute("LISTEN backwave_hints")
            clock.advance(hours=1)
            app.run(burst=True)
            assert [hint.payload for hint in listener.notifies(timeout=60, stop_after=1)] == [
                "elsewhere"
            ]
