"""What an operator sees of checkpoints, waits, signals and children, and does about them."""

import asyncio
import sys
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace

import pytest

from backwave import (
    App,
    Bounds,
    Cause,
    NotFound,
    PermanentFailure,
    Strict,
    WorkerGroup,
    current_job,
)
from backwave.core.queue_patterns import QueuePatterns, entry_of
from backwave.testing import Harness
from support.apps import working
from support.waiting import wait_until

START, DAY = datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=1)


@pytest.fixture
def desk(make_store, monkeypatch):
    app = App(make_store(bounds=Bounds(max_page_size=12)))
    drafts = []

    @app.job("leaf")
    def leaf(n: int) -> int:
        if n < 0:
            raise PermanentFailure("negative")
        return n or current_job().receive("go", int)

    @app.job("branch")
    def branch(numbers: list[int]) -> int:
        return sum(current_job().gather("leaves", [leaf.prepare(n) for n in numbers]))

    @app.job("trunk")
    def trunk(lists: list[list[int]]) -> int:
        return sum(current_job().gather("branches", [branch.prepare(each) for each in lists]))

    def draft(size: int) -> str:
        drafts.append(size)
        return "x" * size

    @app.job("publish")
    def publish(size: int = 2) -> Decimal:
        job = current_job()
        job.checkpoint("draft", draft, size)
        try:
            price = job.receive("price", Decimal, timeout=3 * DAY)
        except TimeoutError:
            price = Decimal(0)
        job.sleep("embargo", DAY)
        return price

    monkeypatch.setitem(sys.modules, "desk", SimpleNamespace(app=app))
    with Harness(app, start=START, store=app.store, raise_errors=False) as harness:
        jobs = {"leaf": leaf, "branch": branch, "trunk": trunk, "publish": publish}
        yield SimpleNamespace(app=app, monitor=app.monitor, h=harness, drafts=drafts, **jobs)


def waits(desk, job):
    reasons = desk.monitor.why(job)
    return [(x.obstacle, x.message) for x in reasons if x.obstacle != "unserved_queue"]


def states(desk, job):
    return [(each.key, each.kind, each.state, each.value) for each in desk.monitor.checkpoints(job)]


def test_checkpoints_and_why_follow_a_job_through_its_waits(desk):
    job = desk.publish.enqueue()
    desk.h.run()
    assert states(desk, job) == [
        ("draft", "step", "done", "xx"),
        ("price", "receive", "waiting", None),
    ]
    price = asyncio.run(desk.monitor.acheckpoints(job))[1]
    assert (price.at, price.attempt, price.deadline) == (START, 1, START + 3 * DAY)
    assert waits(desk, job) == [
        ("signal", "It waits for the signal 'price', until 2030-01-04 00:00:00 UTC.")
    ]
    assert desk.monitor.history(job)[-1].cause is Cause.SUSPENDED

    desk.app.signal(job, "price", 5)
    desk.app.signal(job, "typo", [1])
    assert states(desk, job)[1] == ("price", "receive", "done", 5)
    signals = [(each.name, each.value, each.received) for each in desk.monitor.signals(job)]
    assert signals == [("price", 5, True), ("typo", [1], False)]
    desk.h.run()
    assert waits(desk, job) == [("sleep", "It sleeps at 'embargo', until 2030-01-02 00:00:00 UTC.")]
    desk.app.admin.cancel(job)
    assert states(desk, job)[2] == ("embargo", "sleep", "abandoned", None)
    assert desk.monitor.checkpoints(10**9) == desk.monitor.signals(10**9) == []


def test_a_late_signal_is_not_received_and_large_values_come_by_name(desk):
    job = desk.publish.enqueue(3_000)
    desk.h.advance(3.5 * DAY)
    desk.app.signal(job, "price", "9" * 3_000)
    draft, price, _ = desk.monitor.checkpoints(job)
    assert (draft.value, draft.value_omitted) == (None, True)
    assert (price.state, price.value, price.value_omitted) == ("timed_out", None, False)
    assert desk.monitor.checkpoints(job, "draft")[0].value == "x" * 3_000
    [signal] = desk.monitor.signals(job)
    assert (signal.received, signal.value_omitted) == (False, True)
    assert desk.monitor.signals(job, "price")[0].value == "9" * 3_000


def test_a_tree_is_bounded_and_holds_the_job_that_was_asked_about(desk):
    root = desk.trunk.enqueue([[1, -1], [*range(1, 30), 0]]).job_id
    desk.h.run()
    failed, wide = desk.monitor.children(root, "branches")
    [last] = desk.monitor.children(wide.id, "leaves", "pending")
    assert (last.gathered_by, wide.gathered_by) == (wide.id, root)
    assert waits(desk, wide.id) == [("children", "It waits at 'leaves' for 1 of 30 children.")]
    assert states(desk, failed.id) == [("leaves", "gather", "failed", None)]

    tree = desk.monitor.tree(last.id, limit=3)
    assert tree.id == root
    leaves = tree.gathers[0].children[1].gathers[0]
    assert (leaves.size, leaves.counts["succeeded"], leaves.counts["pending"]) == (30, 29, 1)
    assert [each.id for each in leaves.children] == [last.id - n for n in (29, 28, 27, 0)]
    branches = desk.monitor.tree(root).gathers[0].children
    assert [len(each.gathers[0].children) for each in branches] == [2, 7]

    page = desk.monitor.children(wide.id, "leaves", limit=2, after=leaves.children[1].id)
    assert [each.output for each in page] == [3, 4]
    with pytest.raises(NotFound, match="leaves"):
        desk.monitor.children(wide.id, "leave")


def test_a_wait_with_no_deadline_is_not_late_and_shows_no_date(desk, cli):
    job = desk.leaf.using(expires_in=9 * DAY).enqueue(0).job_id
    desk.h.advance(DAY)
    assert waits(desk, job) == [
        ("signal", "It waits for the signal 'go', with no deadline."),
        ("expires", "It expires at 2030-01-10 00:00:00 UTC, unless it starts before then."),
    ]
    [queue] = desk.monitor.queues()
    assert (queue.counts["pending"], queue.due, queue.oldest_due_at) == (1, 0, None)
    for _ in ("suspended", "cancelled"):
        for command in (("jobs", "list", "desk:app"), ("jobs", "show", "desk:app", job)):
            assert "9999-" not in cli(*command).out + cli(*command, "--json").out
        desk.app.admin.cancel(job)


def test_why_names_a_signal_that_looks_misspelt(desk):
    @desk.app.job("sign")
    def sign() -> None:
        for name in ("review-a", "review-b"):
            current_job().receive(name)

    job = sign.enqueue()
    for name in ("review-a", "review-b2", "other"):
        desk.app.signal(job, name)
    desk.h.run()
    waiting = "It waits for the signal 'review-b', with no deadline."
    assert waits(desk, job) == [("signal", waiting)]
    desk.app.signal(job, "reveiw-b")
    hint = "It was sent 'reveiw-b', which may be a misspelling."
    assert waits(desk, job) == [("signal", f"{waiting} {hint}")]


def test_cancelling_a_suspended_job_leaves_the_mean_wait_alone(desk):
    suspended = desk.leaf.enqueue(0)
    desk.h.run()
    desk.app.admin.pause("default")
    desk.leaf.enqueue(1)
    desk.h.advance(10)
    desk.app.admin.resume("default")
    desk.h.run()
    desk.app.admin.cancel(suspended)
    assert desk.monitor.activity()[-1].mean_wait == timedelta(seconds=10)


def test_the_command_line_sends_mends_and_starts_over(desk, cli):
    job = desk.publish.enqueue().job_id
    send = ("signal", "desk:app", job, "price")
    assert "JSON" in cli(*send, "{no", status=2).err
    assert "new value" in cli(*send, "--replace", status=2).err
    assert "no signal" in cli(*send, "1", "--replace", status=1).err
    assert "no job" in cli("signal", "desk:app", 10**9, "price", status=1).err
    assert cli(*send, "[]", "--json").json == {"status": "ok"}
    assert "already has" in cli("signal", job, "price", "1", app="desk:app").out
    desk.h.advance(DAY)
    assert "wrong type" in desk.monitor.job(job).error
    assert "has finished" in cli(*send, "1", status=1).err

    cli(*send, "-1.5", "--replace")
    cli("jobs", "retry", "desk:app", job)
    desk.h.advance(2 * DAY)
    assert str(desk.monitor.job(job).output) == "-1.5"
    shown = cli("jobs", "show", "desk:app", job).rows
    assert ["draft", "step", "done", "1", '"xx"'] in [row[2:] for row in shown]

    again = desk.publish.enqueue(3).job_id
    desk.h.run()
    desk.app.admin.cancel(again)
    retry = ("jobs", "retry", "desk:app", "--from-checkpoint")
    assert "one job" in cli(*retry, "draft", "--name", "publish", status=2).err
    assert "draft" in cli(*retry, "drafts", again, status=1).err
    cli(*retry, "draft", again)
    desk.h.run()
    assert desk.drafts == [2, 3, 3]


def test_show_lists_the_failed_children_first(desk, cli):
    job = desk.branch.enqueue([*range(1, 15), -1]).job_id
    desk.h.run()
    out = cli("jobs", "show", "desk:app", job).out
    assert "14 succeeded, 1 dead_lettered" in out
    assert "Children of 'leaves': 10 of 15" in out
    first = cli("jobs", "show", "desk:app", job, "--json").json["children"]["leaves"][0]
    assert (first["state"], first["gathered_by"]) == ("dead_lettered", job)


def test_a_burst_leaves_a_suspended_job_and_wait_goes_on_waiting(make_store):
    app = App(make_store())

    @app.job("child")
    def child() -> int:
        return 1

    @app.job("ask")
    def ask() -> int:
        [one] = current_job().gather("first", [child.prepare()])
        return one + current_job().receive("go", int)

    causes = []

    @app.observer("watch", states=["pending"])
    def watch(transition) -> None:
        causes.append(transition.cause)

    job = ask.enqueue()
    app.run(burst=True)
    assert set(causes) - {None} == {Cause.SUSPENDED}
    assert app.monitor.why(job)[0].obstacle == "signal"
    with pytest.raises(TimeoutError):
        app.wait(job, timeout=0.01)
    app.signal(job, "go", 2)
    app.run(burst=True)
    assert app.wait(job, timeout=0).output == 3


def test_a_workers_patterns_are_shown_as_written(make_store, cli, monkeypatch):
    app = App(make_store(), groups=[WorkerGroup("default", Strict("tenant-*"))])
    monkeypatch.setitem(sys.modules, "desk", SimpleNamespace(app=app))
    later = app.job("later")(lambda: None).using(delay=3_600)
    served, other = (later.using(queue=queue).enqueue() for queue in ("tenant-a", "tenants"))
    with working(app):
        wait_until(app.monitor.workers)
        assert " tenant-* " in cli("status", "desk:app").out
        assert [each.obstacle for each in app.monitor.why(served)] == ["not_due"]
        assert [each.obstacle for each in app.monitor.why(other)] == ["not_due", "unserved_queue"]


@pytest.mark.parametrize("entry", ["*", "a.*", r"a\**", r"a\\*Z", "é (*) #-*", "^*$\n"])
def test_a_pattern_is_read_back_from_its_regex(entry):
    assert [*map(entry_of, QueuePatterns([entry]).regexes)] == [entry]
