import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest

from backwave import (
    App,
    Bounds,
    Cause,
    HistoryPolicy,
    InvalidArguments,
    JobState,
    Workflow,
    current_job,
)
from backwave.admin import Admin
from backwave.monitor import Monitor
from support.apps import working
from support.waiting import wait_until

NONE = dict.fromkeys(JobState, 0)


def test_a_job_shows_what_was_enqueued_and_how_it_ended(shop):
    start = shop.clock.now
    parent = shop.add()
    options = {"tags": ["a", "b"], "after": parent, "limit_key": "k", "unique_key": "u"}
    result = shop.charge.using(**options).enqueue(Decimal("9.50"))
    assert shop.monitor.job(result).state is JobState.AWAITING_PARENTS
    shop.succeed(shop.claim())
    shop.clock.advance(seconds=5)
    shop.claim(queue="billing")
    leased = shop.monitor.job(result)
    assert (leased.worker, leased.lease_expires_at) == ("w1", start + timedelta(seconds=35))
    shop.succeed([result.job_id], output='"9.50"')

    job = shop.monitor.job(result)
    assert (job.name, job.queue, job.state, job.attempt) == ("charge", "billing", "succeeded", 1)
    assert (job.arguments, job.output) == ({"amount": "9.50"}, Decimal("9.50"))
    assert (job.tags, job.parents, job.limit_key, job.unique_key) == (
        ("a", "b"),
        (parent,),
        "k",
        "u",
    )
    assert (job.enqueued_at, job.finished_at, job.worker) == (start, shop.clock.now, None)
    assert App(shop.app.store).monitor.job(result).output == "9.50"


def test_history_is_oldest_first_with_causes_and_detail(shop):
    job = shop.add()
    shop.fail(shop.claim(), delay=0)
    shop.kill(shop.claim(), "KeyError: 7")
    assert [(t.state, t.attempt, t.cause, t.detail) for t in shop.monitor.history(job)] == [
        ("pending", 0, None, None),
        ("leased", 1, None, None),
        ("pending", 1, Cause.ERROR, None),
        ("leased", 2, None, None),
        ("dead_lettered", 2, Cause.ERROR, "KeyError: 7"),
    ]


def test_with_history_off_a_job_has_no_transitions(make_shop):
    shop = make_shop(history=HistoryPolicy.OFF)
    assert shop.monitor.history(shop.add()) == []
    assert shop.monitor.history_policy is HistoryPolicy.OFF


def test_unknown_ids_and_bad_filters_are_answered_plainly(shop):
    for unknown in (1, 0, -1, 2**63 - 1, 2**80):
        assert shop.monitor.job(unknown) is shop.monitor.workflow(unknown) is None
        assert shop.monitor.history(unknown) == shop.monitor.steps(unknown) == []
    with pytest.raises(InvalidArguments, match="did you mean 'dead_lettered'"):
        shop.monitor.jobs(state="dead-lettered")
    with pytest.raises(InvalidArguments, match="NUL"):
        shop.monitor.jobs(tag="a\0")
    with pytest.raises(InvalidArguments, match="not str"):
        shop.monitor.job("7")
    with pytest.raises(ValueError, match="limit must be at least 1"):
        shop.monitor.jobs(limit=0)


def test_a_filter_is_text_whatever_it_holds(shop):
    awkward = 'it\'s %s %(name)s :tag {kind} backwave.live \\ "é" --'
    job = shop.add(queue=awkward, tags=[awkward])
    shop.kill(shop.claim(queue=awkward), awkward)
    shop.add()
    assert [j.id for j in shop.monitor.jobs(queue=awkward, tag=awkward, error=awkward)] == [job]
    assert shop.monitor.counts(awkward) == NONE | {"dead_lettered": 1}


def test_a_page_is_clamped(make_shop):
    shop = make_shop(bounds=Bounds(max_page_size=3))
    ids = [shop.add() for _ in range(5)]
    assert [job.id for job in shop.monitor.jobs(limit=10**30, before=10**30)] == ids[:1:-1]


def test_counts_stay_exact_through_folding_retries_and_purges(shop):
    ids = [shop.add() for _ in range(7)]
    shop.add(shop.charge, after=ids[6])
    shop.claim(5)
    shop.succeed(ids[:2])
    shop.fold()
    shop.kill(ids[2:4])
    shop.admin.cancel(ids[5])
    emails = {"pending": 1, "leased": 1, "succeeded": 2, "dead_lettered": 2, "cancelled": 1}
    assert shop.monitor.counts() == emails | {"awaiting_parents": 1}
    assert shop.monitor.counts("emails") == NONE | emails
    assert shop.monitor.counts(name="charge") == NONE | {"awaiting_parents": 1}

    shop.admin.retry(ids[2])
    shop.backend.purge(shop.now, JobState.SUCCEEDED, {JobState.SUCCEEDED: shop.now}, 100)
    after = NONE | emails | {"pending": 2, "succeeded": 0, "dead_lettered": 1}
    assert shop.monitor.counts("emails") == after
    shop.fold()
    assert shop.monitor.counts("emails") == after


def test_queues_show_depth_age_settings_and_workers(shop):
    shop.add(), shop.add(), shop.add(delay=3_600), shop.add(order_key="k")
    shop.claim(1)
    shop.clock.advance(seconds=20)
    shop.admin.pause("held")
    shop.admin.set_limit("emails", 4)
    shop.admin.set_key_limit("emails", 2)
    shop.admin.set_rate("emails", 100, per=60)
    shop.announce(queues=["emails", "idle"])

    emails, held, idle = shop.monitor.queues()
    assert emails.counts == NONE | {"pending": 3, "leased": 1}
    assert (emails.due, emails.oldest_due_age) == (2, timedelta(seconds=20))
    assert (emails.limit, emails.key_limit, emails.rate) == (4, 2, 100)
    assert (emails.rate_per, emails.workers) == (timedelta(minutes=1), ("w1",))
    assert (held.name, held.paused, held.workers, held.counts) == ("held", True, (), NONE)
    assert (idle.name, idle.paused, idle.oldest_due_at) == ("idle", False, None)
    assert shop.monitor.known().queues == ("billing", "emails", "held", "idle")
    assert App(shop.app.store, clock=shop.clock).monitor.known().names == ("charge", "send-email")


def test_a_real_worker_is_listed_while_it_runs_with_its_jobs_progress(app):
    @app.job("slow")
    async def slow() -> None:
        current_job().progress(3, 10)
        await asyncio.sleep(600)

    result = slow.enqueue()
    with working(app):
        [worker] = wait_until(lambda: [w for w in app.monitor.workers() if w.running])
        assert (worker.names, worker.queues, worker.concurrency) == (("slow",), ("default",), 20)
        assert app.admin.cancel(result)
        job = app.wait(result, 60)
    assert (job.state, job.progress) == ("cancelled", (3, 10))
    assert app.monitor.workers() == []


def test_activity_has_a_step_for_every_minute_folded_or_not(shop):
    start = shop.clock.now
    ids = [shop.add() for _ in range(4)]
    shop.clock.advance(seconds=10)
    shop.claim()
    shop.succeed(ids[:2])
    shop.fold()
    shop.clock.advance(seconds=1)
    shop.kill(ids[2:3])
    shop.fail(ids[3:])
    shop.clock.advance(minutes=2)
    shop.admin.cancel(ids[3])
    shop.admin.retry(ids[2])

    steps = shop.monitor.activity(over=timedelta(minutes=3))
    assert [step.at for step in steps] == [start + timedelta(minutes=n) for n in range(3)]
    assert [
        (s.succeeded, s.dead_lettered, s.cancelled, s.failures, s.mean_wait) for s in steps
    ] == [
        (2, 1, 0, 2, timedelta(seconds=10)),
        (0, 0, 0, 0, None),
        (0, 0, 1, 0, None),
    ]
    assert not any(step.succeeded for step in shop.monitor.activity("billing"))
    hours = shop.monitor.activity(over=timedelta(days=9), step=3_600)
    assert (len(hours), sum(step.succeeded for step in hours)) == (24, 2)
    with pytest.raises(InvalidArguments, match="whole number of minutes"):
        shop.monitor.activity(step=90)


def test_dead_letters_are_grouped_by_name_and_error(shop):
    ids = [shop.add() for _ in range(6)]
    charge = shop.add(shop.charge)
    shop.claim(), shop.claim(queue="billing")
    shop.kill([*ids[:3], charge], "Timeout")
    shop.kill(ids[3:5], None)
    shop.succeed(ids[5:])
    assert [(g.name, g.error, g.count, g.last_job_id) for g in shop.monitor.errors()] == [
        ("send-email", "Timeout", 3, ids[2]),
        ("send-email", "", 2, ids[4]),
        ("charge", "Timeout", 1, charge),
    ]
    assert [group.name for group in shop.monitor.errors("billing")] == ["charge"]
    assert [job.id for job in shop.monitor.jobs(error="")] == [ids[4], ids[3]]


def test_workflows_are_listed_with_their_states_and_steps(shop):
    def enqueue(name):
        flow = Workflow(name)
        parts = [flow.add(shop.email.prepare()) for _ in range(2)]
        flow.add(shop.charge.prepare(), after=parts)
        return shop.app.enqueue_workflow(flow)

    failed = enqueue("first")
    one, two = shop.claim()
    shop.succeed([one])
    shop.kill([two])
    shop.add()
    waiting = enqueue("second")

    second, first = shop.monitor.workflows()
    assert (second.id, second.name, second.state) == (waiting.workflow_id, "second", "pending")
    assert first == shop.monitor.workflow(failed) == shop.monitor.workflow(one)
    assert first.state is JobState.DEAD_LETTERED
    assert first.counts == NONE | {"succeeded": 1, "dead_lettered": 1, "cancelled": 1}
    assert shop.monitor.workflows(1) == [second]
    assert shop.monitor.workflows(before=second.id) == [first]
    assert shop.monitor.workflow(two) is None
    assert [(step.name, step.state, step.parents) for step in shop.monitor.steps(failed)] == [
        ("send-email", "succeeded", ()),
        ("send-email", "dead_lettered", ()),
        ("charge", "cancelled", (one, two)),
    ]


def test_every_call_has_an_awaitable_twin(shop):
    for kind in (Monitor, Admin):
        public = {name for name, value in vars(kind).items() if callable(value) and name[0] != "_"}
        async_wrappers = {
            name for name in public if asyncio.iscoroutinefunction(getattr(kind, name))
        }
        assert async_wrappers == {f"a{name}" for name in public - async_wrappers}
    job = shop.add()
    assert asyncio.run(shop.admin.acancel(job))
    assert asyncio.run(shop.monitor.ajob(job)).state is JobState.CANCELLED
