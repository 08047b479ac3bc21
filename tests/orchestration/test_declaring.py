"""What cannot work is refused where it is declared, with the reason and with no I/O."""

from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from backwave import App, Bounds, ConfigurationError, InvalidArguments, SQLiteStore, Workflow


@pytest.fixture
def app():
    return App(lambda: pytest.fail("A declaration touched the store."))


@pytest.fixture
def job(app):
    return app.job("report")(lambda note="": None)


@pytest.mark.parametrize(
    ("when", "reason"),
    [
        ("61 * * * *", "bad minute"),
        ("* * * *", "wrong number of fields"),
        ("   ", "wrong number of fields"),
        ("", "must not be empty"),
        ("0 0 * * funday", "bad day-of-week"),
        ("0 0 * * 5#2/2", "bad day-of-week"),
        ("0 0 30 2 *", "bad day-of-month"),
        ("0 0 */30 2 MON#5", "never fires"),
        ("@dayly", "did you mean '@daily'"),
        ("@reboot", "not a known macro"),
        ("* * * * *\0", "NUL"),
        (0, "at least 0.01 seconds"),
        (-5, "between zero and 100 years"),
        (float("nan"), "between zero and 100 years"),
        (True, "not bool"),
        (None, "a cron line, a timedelta or a number"),
    ],
)
def test_a_bad_timing_is_refused(app, job, when, reason):
    for declare in (app.schedule, app.schedules.add):
        with pytest.raises(ConfigurationError, match=reason) as raised:
            declare("nightly", when, job.prepare())
        assert "'nightly'" in str(raised.value)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"timezone": "Europe/Berlim"}, "did you mean 'Europe/Berlin'"),
        ({"timezone": "Mars"}, "no time zone 'Mars'"),
        ({"timezone": "Europe"}, "no time zone"),
        ({"timezone": "../zone"}, "no time zone"),
        ({"timezone": timezone(timedelta(hours=1))}, "must be a string"),
        ({"catch_up": "some"}, "one of 'latest', 'all', 'none'"),
        ({"overlap": "no"}, "must be a bool"),
        ({"time_zone": "UTC"}, "did you mean 'timezone'"),
    ],
)
def test_a_bad_option_is_refused(app, job, options, reason):
    for declare in (app.schedule, app.schedules.add):
        with pytest.raises(ConfigurationError, match=reason):
            declare("nightly", "@daily", job.prepare(), **options)


def test_a_zone_may_be_given_as_an_object():
    app = App("sqlite://")
    call = app.job("report")(lambda: None).prepare()
    assert app.schedules.add("a", "@daily", call, timezone=UTC).timezone == "UTC"
    tokyo = app.schedules.add("b", "@daily", call, timezone=ZoneInfo("Asia/Tokyo"))
    assert tokyo.timezone == "Asia/Tokyo"
    app.close()


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("tx", object()),
        ("delay", 5),
        ("due_at", datetime(2027, 1, 1, tzinfo=UTC)),
        ("after", [1]),
        ("idempotency_key", "k"),
        ("unique_key", "k"),
    ],
)
def test_a_call_that_cannot_recur_is_refused(app, job, option, value):
    with pytest.raises(ConfigurationError, match=f"cannot use {option}"):
        app.schedule("nightly", "@daily", job.using(**{option: value}).prepare())


def test_a_schedule_needs_a_prepared_call_and_a_name_of_its_own(app, job):
    with pytest.raises(ConfigurationError, match="prepare"):
        app.schedule("nightly", "@daily", job)
    with pytest.raises(ConfigurationError, match="must not be empty"):
        app.schedule("", "@daily", job.prepare())
    app.schedule("nightly", "@daily", job.prepare())
    with pytest.raises(ConfigurationError, match="Two schedules"):
        app.schedule("nightly", "@hourly", job.prepare())


def test_a_schedule_past_the_bounds_is_refused_once_the_store_is_known():
    with SQLiteStore(":memory:", bounds=Bounds(max_payload_bytes=20)) as store:
        app = App(store)
        call = app.job("report")(lambda note: None).prepare("x" * 20)
        with pytest.raises(ConfigurationError, match="max_payload_bytes"):
            app.schedules.add("added", "@daily", call)
        app.schedule("declared", "@daily", call)
        with pytest.raises(ConfigurationError, match="'declared'.*max_payload_bytes"):
            app.run(burst=True)


def test_a_step_of_another_workflow_is_refused(job):
    stranger = Workflow("other").add(job.prepare())
    flow = Workflow("mine")
    with pytest.raises(InvalidArguments, match="belongs to another workflow"):
        flow.add(job.prepare(), after=[stranger])
    assert len(flow) == 0


@pytest.mark.parametrize("setting", ["set_limit", "set_key_limit", "set_rate"])
@pytest.mark.parametrize("limit", [0, -1])
def test_a_limit_below_one_is_refused(app, setting, limit):
    with pytest.raises(ConfigurationError, match="at least 1"):
        getattr(app.admin, setting)("default", limit)


@pytest.mark.parametrize(
    ("states", "function", "reason"),
    [
        ([], print, "needs a list of states"),
        ("succeeded", print, "needs a list of states"),
        (["failed"], print, "must be one of"),
        (None, lambda: None, "one argument"),
        (None, lambda transition: (yield), "would never run"),
    ],
)
def test_a_bad_observer_is_refused(app, states, function, reason):
    with pytest.raises(ConfigurationError, match=reason):
        app.observer("audit", states=states)(function)
