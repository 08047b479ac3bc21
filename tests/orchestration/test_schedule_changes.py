"""Adding, pausing, triggering and removing schedules at run time."""

import asyncio
import zoneinfo
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from backwave import App, Bounds, NotFound, OperationRefused, current_job

HOUR = timedelta(hours=1)


@pytest.fixture
def ran():
    return []


@pytest.fixture
def note(app, ran):
    return app.job("note")(lambda who="": ran.append((who, current_job().scheduled_for.hour)))


def test_a_schedule_describes_itself(app, h, note):
    app.schedule("nightly", "30 2 * * *", note.prepare("eu"), timezone="Europe/Berlin")
    before = app.schedules.get("nightly")
    assert (before.when, before.timezone) == ("30 2 * * *", "Europe/Berlin")
    assert before.explanation == "At 02:30 every day"
    assert (before.job, before.queue, before.arguments) == ("note", "default", {"who": "eu"})
    assert (before.in_code, before.paused, before.last_job_id) == (True, False, None)
    assert before.next_tick == datetime(2027, 1, 1, 1, 30, tzinfo=UTC)

    h.advance(2 * HOUR)
    after = app.schedules.get("nightly")
    assert after.next_tick == datetime(2027, 1, 2, 1, 30, tzinfo=UTC)
    assert after.last_job_id == h.enqueued(note)[0].id
    added = app.schedules.add("often", 90, note.prepare())
    assert (added.when, added.in_code) == (timedelta(seconds=90), False)
    assert added.explanation == "Every 90 seconds"
    assert app.schedules.get("unheard-of") is None


def test_adding_again_replaces_and_removing_stops(app, h, note, ran):
    app.schedules.add("tenant", "@hourly", note.prepare("a"))
    h.advance(HOUR)
    app.schedules.add("tenant", "0 */2 * * *", note.prepare("b"))
    h.advance(3 * HOUR)
    assert app.schedules.remove("tenant") is True
    assert app.schedules.remove("tenant") is False
    h.advance(5 * HOUR)
    assert ran == [("a", 1), ("b", 2), ("b", 4)]
    assert app.schedules.list() == []


@pytest.mark.parametrize("declared", [True, False])
def test_an_operator_with_only_the_database_pauses_triggers_and_resumes(
    app, h, make_store, note, ran, declared
):
    (app.schedule if declared else app.schedules.add)("s", HOUR, note.prepare(), catch_up="all")
    operator = App(make_store(), clock=lambda: h.now).schedules
    h.advance(HOUR)
    assert operator.pause("s").next_tick is None
    h.advance(2.5 * HOUR)
    assert app.monitor.job(operator.trigger("s")).scheduled_for == h.now
    resumed = operator.resume("s")
    assert [(tick.at.hour, tick.reason) for tick in resumed.skipped] == [
        (2, "paused"),
        (3, "paused"),
    ]
    h.advance(HOUR)
    assert [hour for _, hour in ran] == [1, 3, 4]


def test_a_pause_outlasts_a_new_definition(app, h, note, ran):
    app.schedule("declared", "@hourly", note.prepare())
    app.schedules.pause("declared")
    app.schedules.add("added", "@daily", note.prepare())
    app.schedules.pause("added")
    assert app.schedules.add("added", "@hourly", note.prepare()).paused
    h.advance(3 * HOUR)
    assert ran == []


def test_a_trigger_does_not_break_the_overlap_rule(app, h, note):
    app.schedule("s", "@daily", note.prepare(), overlap=False)
    first = app.schedules.trigger("s")
    with pytest.raises(OperationRefused, match=f"job {first.job_id} has not finished"):
        app.schedules.trigger("s")
    h.run()
    assert app.schedules.trigger("s").job_id > first.job_id


def test_an_unknown_schedule_is_not_found(app):
    for action in (app.schedules.pause, app.schedules.resume, app.schedules.trigger):
        with pytest.raises(NotFound, match="no schedule 'nightly'"):
            action("nightly")


def test_what_code_declares_is_not_replaced_at_run_time(app, h, make_store, note, ran):
    app.schedule("s", "@hourly", note.prepare())
    h.advance(HOUR)
    operator = App(make_store()).schedules
    for schedules in (app.schedules, operator):
        with pytest.raises(OperationRefused, match="declared in code"):
            schedules.add("s", "@daily", note.prepare())
    with pytest.raises(OperationRefused, match="declared in code"):
        app.schedules.remove("s")

    assert operator.remove("s")
    h.advance(HOUR)
    assert [hour for _, hour in ran] == [1, 2]


def test_pages_merge_stored_and_declared_schedules(make_store):
    app = App(make_store(bounds=Bounds(max_page_size=3)))
    call = app.job("note")(lambda: None).prepare()
    for name in ("b", "é"):
        app.schedule(name, "@daily", call)
    for name in ("Z", "a", "c", "it's 100%; --"):
        app.schedules.add(name, "@daily", call)
    assert [s.name for s in app.schedules.list(limit=10**6)] == ["Z", "a", "b"]
    assert [s.name for s in app.schedules.list(after="b")] == ["c", "it's 100%; --", "é"]


def test_changes_made_at_once_all_land(app, note):
    app.schedule("s", "@daily", note.prepare())
    with ThreadPoolExecutor(4) as pool:
        paused = pool.submit(app.schedules.pause, "s")
        results = list(pool.map(app.schedules.trigger, ["s"] * 20))
    assert paused.result().paused and app.schedules.get("s").paused
    assert len({result.job_id for result in results}) == app.monitor.counts()["pending"] == 20


def test_every_call_has_an_awaitable_twin(app, note):
    async def use(schedules):
        await schedules.aadd("s", "@daily", note.prepare())
        assert (await schedules.apause("s")).paused
        assert not (await schedules.aresume("s")).paused
        job = await schedules.atrigger("s")
        assert await schedules.alist() == [await schedules.aget("s")]
        assert (await schedules.aget("s")).last_job_id == job.job_id
        assert await schedules.aremove("s")

    asyncio.run(use(app.schedules))


def test_a_zone_that_a_worker_lacks_holds_up_no_other_schedule(app, h, note, ran, caplog):
    app.schedules.add("far", "@hourly", note.prepare("far"), timezone="Asia/Seoul")
    app.schedules.add("near", "@hourly", note.prepare("near"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zoneinfo, "ZoneInfo", lambda key, real=zoneinfo.ZoneInfo: real("No/Zone"))
        h.advance(HOUR)
    assert ran == [("near", 1)]
    assert "cannot fire schedule 'far'" in caplog.text
    h.advance(60)
    assert ran == [("near", 1), ("far", 1)]


def test_more_schedules_than_one_batch_fire_at_one_tick(app, h, note, ran):
    for tenant in range(130):
        app.schedule(f"declared-{tenant}", "@hourly", note.prepare(f"d{tenant}"))
        app.schedules.add(f"added-{tenant}", "@hourly", note.prepare(f"a{tenant}"))
    h.advance(HOUR)
    assert len(ran) == len(set(ran)) == 260
