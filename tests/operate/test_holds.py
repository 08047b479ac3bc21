"""Why a queue's jobs are not running, and the other things that an operator reads."""

from datetime import timedelta

import pytest

from backwave import App, OperationRefused, PermanentFailure, current_job
from backwave.core.failures import describe, error_pattern, headline
from backwave.core.phrases import length
from backwave.store.rows import GroupPresence
from backwave.testing import Harness


def holds(shop):
    return {hold.obstacle: hold for hold in shop.monitor.holds("emails")}


def test_a_queue_gives_every_reason_in_the_words_of_why_and_doctor(shop, cli):
    job = shop.add()
    shop.admin.pause("emails")
    messages = [hold.message for hold in shop.monitor.holds()]
    assert sorted(messages) == sorted(reason.message for reason in shop.monitor.why(job))
    assert holds(shop).keys() == {"paused", "unserved_queue"}
    said = cli("doctor", "shop:app", status=1).out
    assert all(message in said for message in messages)


def test_expired_leases_are_counted(shop, cli):
    ids = [shop.add() for _ in range(5)]
    shop.claim()
    assert holds(shop).keys() == {"unserved_queue"}
    shop.clock.advance(seconds=31)
    assert (holds(shop)["lease_expired"].jobs, holds(shop)["lease_expired"].job_ids) == (
        5,
        (ids[0],),
    )
    assert "PROBLEM  queues: 5 leases expired" in cli("doctor", "shop:app", status=1).out


@pytest.mark.parametrize("fair", [False, True])
def test_what_holds_a_queue_is_named_and_a_rate_with_room_is_not(shop, fair):
    shop.announce()
    shop.admin.set_fair("emails", fair)
    shop.admin.set_rate("emails", 1_000)
    shop.admin.set_key_limit("emails", 1)
    keyed, ordered = (
        [shop.add(**{key: "k"}) for _ in range(3)] for key in ("limit_key", "order_key")
    )
    assert len(shop.claim()) == 2
    found = holds(shop)
    assert found.keys() == {"key_limit", "order_key"}
    assert found["key_limit"].message == shop.monitor.why(keyed[1])[0].message
    assert found["order_key"].message.startswith(f"Job {ordered[1]} waits behind job {ordered[0]}")

    costly = shop.add(cost={"tokens": 9})
    shop.admin.set_budget("tokens", 5)
    shop.claim()
    assert holds(shop)["over_budget"].job_ids == (costly,)


def test_full_workers_are_named(shop):
    shop.announce()
    shop.app.enqueue_many([shop.email.prepare()] * 21)
    shop.claim(19)
    assert holds(shop) == {}
    shop.claim(1)
    assert "20 slots, and none is free" in holds(shop)["in_line"].message


@pytest.mark.parametrize(("other", "fill"), [("billing", 2), ("emails", 7)])
def test_a_full_group_is_named_though_another_has_room(shop, other, fill):
    shop.announce(groups=(GroupPresence("a", ("emails",), 2), GroupPresence("b", (other,), 5)))
    shop.announce(names=("charge",), name="w2")  # It has room, but does not know the job.
    shop.app.enqueue_many([shop.email.prepare()] * 8)
    shop.claim(fill - 1)
    assert holds(shop) == {}
    shop.claim(1)
    assert f"{fill} slots, and none is free" in holds(shop)["in_line"].message


def test_a_job_that_may_be_in_another_groups_slot_does_not_fill_this_one(shop):
    both = GroupPresence("a", ("emails", "billing"), 2)
    shop.announce(groups=(both, GroupPresence("b", ("billing",), 3)))
    shop.app.enqueue_many([shop.email.prepare(), *[shop.charge.prepare()] * 5])
    shop.claim(4, "billing")
    assert holds(shop) == {}
    shop.claim(1, "billing")
    assert "2 slots, and none is free" in holds(shop)["in_line"].message


def test_busy_children_are_named_for_isolated_jobs_alone(shop):
    shop.announce(isolated=("send-email",), children=2)
    *_, last = [shop.add() for _ in range(3)]
    shop.add(shop.charge), shop.claim(1, "billing"), shop.claim(1)
    assert holds(shop) == {}
    shop.claim(1)
    [reason] = shop.monitor.why(last)
    assert reason.obstacle == "no_free_child" and "2 child processes" in reason.message
    assert holds(shop)["no_free_child"].message == reason.message
    assert [x.obstacle for x in shop.monitor.why(shop.add(shop.charge))] == ["in_line"]
    shop.announce(name="w2")
    assert holds(shop) == {}


@pytest.mark.parametrize("options", [{}, {"priority": 3}, {"limit_key": "k"}])
def test_jobs_that_no_worker_knows_are_named_and_stand_in_nobodys_way(shop, options):
    shop.announce()
    shop.admin.set_fair("emails", "limit_key" in options)
    stranger = App(shop.app.store, clock=shop.clock).job("new", queue="emails")(lambda: None)
    for _ in range(5):
        shop.add(stranger, **options)
    shop.add(**options)
    assert "behind 1 job" in shop.monitor.why(shop.add(**options))[0].message
    [hold] = shop.monitor.holds()
    assert (hold.obstacle, hold.name, hold.jobs, hold.due) == ("unknown_name", "new", 5, 5)


def test_errors_that_differ_by_an_id_or_a_number_are_one_group(shop):
    groups = [
        ["KeyError: order 7", "KeyError: order 1,234.5", "KeyError: order ch_3Nk9-x"],
        ["E: no 550e8400-abcd-41d4, é 0x7f", "E: no 650e8400-e29b-41d4, é 0x80"],
        [f"E: {n} {'long ' * 60}"[:200] for n in (9, 10)],
        ["Http404: page 1"],
        ["Http500: page 1"],
        ["E: ends\r"],
    ]
    ids = [[shop.add(tags=["t"]) for _ in errors] for errors in groups]
    shop.claim()
    for errors, own in zip(groups, ids, strict=True):
        for error, job in zip(errors, own, strict=True):
            shop.kill([job], error)
    found = {group.last_job_id: group for group in shop.monitor.errors()}
    assert len(found) == len(groups)
    for errors, own in zip(groups, ids, strict=True):
        group = found[own[-1]]
        assert group.error == (error_pattern(errors[0]) if errors[1:] else errors[0])
        assert (group.count, group.example in errors) == (len(own), True)
        for tag in (None, "t"):
            assert [job.id for job in shop.monitor.jobs(tag=tag, error=group.error)] == own[::-1]
    assert shop.admin.retry_many(error="KeyError: order 7").changed == 1
    assert shop.admin.retry_many(error="KeyError: order <*>").changed == 2


def test_an_errors_line_is_its_first_with_any_text():
    assert (
        headline(describe(PermanentFailure("\r\n  no route\r\nmore")))
        == "PermanentFailure: no route"
    )
    assert headline(describe(ValueError("\n"))) == "ValueError"


def test_jobs_are_counted_by_tag_and_by_limit_key(shop):
    shop.add(tags=["t"])
    shop.succeed(shop.claim())
    shop.add(tags=["t"], limit_key="a")
    shop.claim()
    shop.add(limit_key="b"), shop.add(limit_key="b", delay=600), shop.add(shop.charge, tags=["t"])
    shop.clock.advance(seconds=20)
    shop.add(limit_key="a"), shop.add(delay=600)
    counts = {state: n for state, n in shop.monitor.counts(tag="t").items() if n}
    assert counts == {"succeeded": 1, "leased": 1, "pending": 1}
    assert sum(shop.monitor.counts("billing", tag="t").values()) == 1
    assert [
        (x.key, x.waiting, x.due, x.running, x.oldest_due_age)
        for x in shop.monitor.backlogs("emails")
    ] == [("b", 2, 1, 0, timedelta(seconds=20)), ("a", 1, 1, 1, timedelta()), (None, 1, 0, 0, None)]
    assert [x.key for x in shop.monitor.backlogs("emails", "a")] == ["a"]


@pytest.mark.parametrize("options", [{}, {"priority": 1}, {"limit_key": "k"}, {"order_key": "k"}])
def test_a_delayed_or_backing_off_job_is_run_now(shop, cli, options):
    shop.admin.set_fair("emails")
    job = shop.add(delay=600, **options)
    for _ in range(2):
        assert shop.claim() == []
        cli("jobs", "run-now", "shop:app", job)
        assert "due already" in cli("jobs", "run-now", "shop:app", job, status=1).err
        assert shop.claim() == [job]
        assert "is leased" in cli("jobs", "run-now", "shop:app", job, status=1).err
        shop.fail([job])


def test_a_suspended_job_is_not_run_now(app):
    job = app.job("nap")(lambda: current_job().sleep("nap", 600)).enqueue()
    with Harness(app, store=app.store) as harness:
        harness.run()
        with pytest.raises(OperationRefused, match="is suspended"):
            app.admin.run_now(job)


def test_a_paused_schedule_shows_the_ticks_that_it_skips(shop):
    shop.app.schedules.add("often", 60, shop.email.prepare())
    shop.app.schedules.pause("often")
    shop.clock.advance(seconds=180)
    skipped = shop.app.schedules.get("often").skipped
    assert [tick.reason for tick in skipped] == ["paused"] * 3
    assert shop.app.schedules.resume("often").skipped == skipped


def test_a_length_of_time_loses_less_than_a_twentieth():
    for seconds, said in {
        179: "2 min 59 s",
        3_601: "60 min",
        10_380: "2 h 53 min",
        10_799: "3 h",
        41_000: "11 h",
        255_600: "2 d 23 h",
    }.items():
        assert length(timedelta(seconds=seconds)) == said
