"""What a change of many jobs will touch, and the record of who changed what."""

from datetime import timedelta

import pytest

from backwave import App, Retention, current_job
from backwave.admin import moves
from backwave.cli import terminal
from backwave.testing import Harness


def in_state(shop, state):
    return {job.id for job in shop.monitor.jobs(state)}


def test_a_dry_run_names_exactly_the_jobs_that_are_then_touched(shop, cli):
    first, other = shop.add(tags=["t"]), shop.add()
    child = shop.add(shop.charge, after=first)
    both = shop.add(after=[child, other])
    shop.add(after=first, on_parent_failure="run")
    expiring = shop.add(after=first, expires_in=60)
    below = shop.add(after=expiring)

    plan = cli("jobs", "cancel", "shop:app", "--tag=t", "--dry-run", "--json").json
    assert (plan["jobs"], plan["descendants"]) == ([first], [below, expiring, both, child])
    assert in_state(shop, "cancelled") == set()
    assert "1 job and 4 descendants" in cli("jobs", "cancel", "shop:app", "--tag=t").err
    assert in_state(shop, "cancelled") == {first, *plan["descendants"]}

    shop.admin.cancel(other)
    shop.clock.advance(seconds=61)
    retry = ("jobs", "retry", "shop:app", "--state=cancelled", "--tag=t")
    assert cli(*retry, "--dry-run", "--json").json["descendants"] == [child]
    cli(*retry)
    assert in_state(shop, "cancelled") == {other, both, expiring, below}


def test_the_children_of_a_gather_are_descendants(shop, cli):
    @shop.app.job("tree")
    def tree(depth: int) -> None:
        calls = [tree.using(delay=0 if depth else 600).prepare(depth - 1)] * 2
        current_job().gather("below", calls)

    tree.using(queue="emails").enqueue(1)
    with Harness(shop.app, store=shop.app.store) as harness:
        harness.run()
    for change in (("cancel",), ("retry", "--state=cancelled")):
        command = ("jobs", *change, "shop:app", "--queue=emails")
        assert "1 job and 6 descendants" in cli(*command, "--dry-run").out
        cli(*command)
        assert len(in_state(shop, "cancelled")) == 7 * (change == ("cancel",))


def test_nothing_enqueued_after_a_dry_run_is_touched_not_even_as_a_descendant(shop, cli):
    alone, parent = shop.add(), shop.add()
    child = shop.add(shop.charge, after=parent)
    command = ("jobs", "cancel", "shop:app", "--queue=emails")
    assert f"--up-to {child}." in cli(*command, "--dry-run").out
    shop.add()
    assert f"--up-to {child}." in cli(*command, "--dry-run", "--up-to", child).out
    late = shop.add(shop.charge, after=child)
    assert f"also touch job {late}" in cli(*command, "--up-to", child, status=1).err
    assert in_state(shop, "cancelled") == {alone}
    cli("jobs", "cancel", "shop:app", parent, "--dry-run", status=2)


def test_progress_is_printed_to_a_pipe_and_recorded(shop, cli, monkeypatch):
    monkeypatch.setattr(moves, "BATCH", 2)
    monkeypatch.setattr(terminal, "BETWEEN_LINES", 0)
    shop.app.enqueue_many([shop.email.prepare()] * 5)
    assert "Cancel 5 jobs: 4 of 5" in cli("jobs", "cancel", "shop:app", "--queue=emails").err
    [action] = shop.monitor.actions()
    assert action.description == "Cancel 5 jobs with queue 'emails'"
    assert (action.progress, action.outcome) == ((5, 5), "Cancelled 5 jobs.")


def test_each_change_is_recorded_and_a_refusal_is_not(shop, cli, monkeypatch):
    monkeypatch.setenv("BACKWAVE_OPERATOR", "on call")
    job = shop.add(delay=60)
    shop.app.schedules.add("often", 60, shop.email.prepare())
    changes = {
        "queues pause * emails": "Pause queue 'emails'",
        "queues limit * emails none --rate 5": "Set queue 'emails': no limit, rate 5 per 1 s",
        "queues fair * emails": "Set queue 'emails': fair",
        "budgets set * tokens 1000 --per 60": "Set budget 'tokens': amount 1,000 per 60 s",
        f"jobs priority * {job} 3": f"Give job {job} priority 3",
        f"signal * {job} go": f"Send job {job} the signal 'go'",
        f"jobs cancel * {job}": f"Cancel job {job}",
        f"jobs retry * {job}": f"Retry job {job}",
        "schedules pause * often": "Pause schedule 'often'",
        "schedules trigger * often": "Run schedule 'often'",
    }
    for command in changes:
        cli(*command.replace("*", "shop:app").split())
    cli("jobs", "retry", "shop:app", job, status=1)
    shop.admin.resume("emails")
    actions = shop.monitor.actions()
    assert [each.description for each in reversed(actions)] == [*changes.values()]
    assert {(x.operator, x.source, x.at) for x in actions} == {
        ("on call", "command line", shop.clock())
    }
    assert len(cli("actions", "shop:app", "--subject", f"job {job}", "--json").json) == 4
    assert "on call" in cli("actions", "shop:app").out


@pytest.mark.parametrize(("retention", "days"), [(Retention(0, 0), 1), (Retention(), 14)])
def test_the_record_is_kept_as_long_as_any_job_and_at_least_a_day(shop, cli, retention, days):
    cli("queues", "pause", "shop:app", "emails")
    for hours, kept in ((-1, 1), (1, 0)):
        app = App(shop.app.store, retention=retention)
        app.job("job")(lambda: None)
        start = shop.clock() + timedelta(days=days, hours=hours)
        with Harness(app, store=app.store, start=start) as harness:
            harness.advance(10)
        assert len(shop.monitor.actions()) == kept
