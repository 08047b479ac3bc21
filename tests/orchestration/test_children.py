"""`gather` starts a job's children once, and the tree is cancelled, retried and purged as one."""

from dataclasses import dataclass
from datetime import timedelta

import pytest

from backwave import App, ChildFailed, PermanentFailure, Retention, Retry, current_job
from backwave.jobs.durable import children
from backwave.testing import Harness
from support.apps import working

ONCE = Retry(max_attempts=1)
DAY = timedelta(days=1)


@dataclass
class Square:
    of: int


class Tree:
    """`root` gathers a `branch` for each list that it is given, and that a `leaf` for each item."""

    def __init__(self, app):
        self.app, self.broken, self.ran = app, set(), []

        @app.job("leaf")
        def leaf(n: int) -> Square:
            if n in self.broken:
                raise PermanentFailure(f"no {n}")
            if n < 0:
                current_job().receive("never")
            self.ran.append(n)
            return Square(n)

        @app.job("branch", retry=ONCE)
        async def branch(numbers: list[int]) -> list[int]:
            squares = await current_job().agather("leaves", map(leaf.prepare, numbers))
            return [square.of async for square in squares]

        @app.job("root", retry=ONCE)
        def root(lists: list[list[int]]):
            return current_job().gather("branches", [branch.prepare(each) for each in lists])

        self.leaf, self.root = leaf, root

    def states(self):
        return [job.state for job in sorted(self.app.monitor.jobs(), key=lambda job: job.id)]


@pytest.fixture
def tree(app):
    return Tree(app)


def test_outputs_come_in_the_order_of_the_calls(app, h, tree):
    job = tree.root.enqueue([[3, 1, 2], [], [5]])
    h.run()
    info = app.monitor.job(job)
    assert (info.output, info.attempt, info.failures) == ([[3, 1, 2], [], [5]], 2, 0)
    assert sorted(tree.ran) == [1, 2, 3, 5]


def test_a_real_worker_is_woken_by_the_last_child(make_app):
    tree = Tree(make_app(concurrency=1, poll_interval=600))
    with working(tree.app):
        assert tree.app.wait(tree.root.enqueue([[1, 2], [3]]), 60).output == [[1, 2], [3]]


def test_outputs_are_a_sequence_that_is_read_in_pages(app, h, tree, monkeypatch):
    monkeypatch.setattr(children, "PAGE", 3)

    @app.job("many", retry=ONCE)
    def many():
        job = current_job()
        calls = (tree.leaf.using(delay=10 - n).prepare(n) for n in range(10 * job.attempt))
        got, expected = job.gather("all", calls), [Square(n) for n in range(10)]
        assert got == expected != got[1:]
        assert (got[-1], got[4], got[7:1:-3]) == (Square(9), Square(4), expected[7:1:-3])
        assert list(reversed(got)) == expected[::-1]
        with pytest.raises(IndexError):
            got[10]
        assert job.gather("none", []) == []

    job = many.enqueue()
    h.advance(DAY)
    assert (app.monitor.job(job).error, len(tree.ran)) == (None, 10)


def test_a_failure_goes_up_the_tree_and_a_retry_comes_down(app, h, tree):
    tree.broken = {2}
    job = tree.root.enqueue([[1, 2], [3]])
    h.run()
    assert "ChildFailed: Child job 2 ('branch') is dead_lettered" in app.monitor.job(job).error
    assert "no 2" in app.monitor.job(job).error
    tree.broken = set()
    app.admin.retry(job)
    h.run()
    assert (app.monitor.job(job).output, sorted(tree.ran)) == ([[1, 2], [3]], [1, 2, 3])


def test_failures_can_be_returned(app, h, tree):
    tree.broken, got = {2}, []

    @app.job("tolerant")
    def tolerant():
        calls = map(tree.leaf.prepare, [1, 2, -3])
        got.extend(current_job().gather("all", calls, return_exceptions=True))

    tolerant.enqueue()
    h.run()
    assert not got
    app.admin.cancel(4)
    h.run()
    assert got[0] == Square(1)
    assert [(type(x), x.job_id, x.state) for x in got[1:]] == [
        (ChildFailed, 3, "dead_lettered"),
        (ChildFailed, 4, "cancelled"),
    ]


def test_cancelling_and_retrying_cover_the_tree(app, h, tree):
    job = tree.root.enqueue([[1, -2]])
    h.run()
    app.admin.cancel(job)
    assert tree.states() == ["cancelled", "cancelled", "succeeded", "cancelled"]
    app.admin.retry(job)
    app.signal(4, "never")
    h.run()
    assert (app.monitor.job(job).output, tree.ran) == ([[1, -2]], [1, -2])


def test_starting_over_makes_new_children(app, h, tree):
    tree.broken = {2}
    job = tree.root.enqueue([[1, 2]])
    h.run()
    tree.broken = set()
    app.admin.retry(job, from_checkpoint="branches")
    h.run()
    assert (app.monitor.job(job).output, sorted(tree.ran)) == ([[1, 2]], [1, 1, 2])


def test_a_job_that_is_asked_to_cancel_starts_no_children(app, h, tree):
    @app.job("doomed")
    def doomed():
        app.admin.cancel(current_job().id)
        current_job().gather("all", [tree.leaf.prepare(1)])

    doomed.enqueue()
    h.run()
    assert tree.states() == ["cancelled"]


def test_children_inherit_what_they_do_not_set(app, h, tree):
    own = tree.leaf.using(priority=0, tags=["own"], limit_key="own")
    parent = app.job("parent")(
        lambda: current_job().gather("all", [tree.leaf.prepare(1), own.prepare(2)])
    )
    parent.using(priority=7, tags=["a", "b"], limit_key="tenant").enqueue()
    h.run()
    assert [(x.priority, x.tags, x.limit_key) for x in map(app.monitor.job, (2, 3))] == [
        (7, ("a", "b"), "tenant"),
        (0, ("own",), "own"),
    ]


def test_a_child_that_cannot_be_stored_stops_them_all(app, h, tree):
    text = app.job("text")(lambda text: None)
    app.admin.set_budget("tokens", 5, per=60)
    refused = {
        "`unique_key`": tree.leaf.using(unique_key="k").prepare(1),
        "`after`": tree.leaf.using(after=1).prepare(1),
        "its parent's order key": tree.leaf.using(order_key="o").prepare(1),
        "max_payload_bytes": text.prepare("x" * 70_000),
        "budget": tree.leaf.using(cost={"tokens": 6}).prepare(1),
        "leave out `tx=`": tree.leaf.using(tx=object()).prepare(1),
        "must be a prepared call": tree.leaf,
        "give a `debounce_key` too": tree.leaf.using(max_delay=5).prepare(1),
    }
    parent = app.job("parent")(
        lambda why: current_job().gather("all", [tree.leaf.prepare(0), refused[why]])
    )
    jobs = {why: parent.using(order_key="o").enqueue(why) for why in refused}
    h.run()
    for why, job in jobs.items():
        assert why in app.monitor.job(job).error
    assert tree.states() == ["dead_lettered"] * len(refused)


def test_nothing_of_a_tree_is_purged_while_its_root_can_run(make_store):
    tree = Tree(App(make_store(), retention=Retention(succeeded=60, dead_lettered=10 * DAY)))
    with Harness(tree.app, store=tree.app.store, raise_errors=False) as h:
        tree.broken = {3}
        job = tree.root.enqueue([[1], [2, 3]])
        h.advance(DAY)
        assert len(tree.states()) == 6
        tree.broken = set()
        tree.app.admin.retry(job)
        h.run()
        assert tree.app.monitor.job(job).output == [[1], [2, 3]]
        for _ in range(4):
            h.advance(DAY)
        assert tree.states() == []
