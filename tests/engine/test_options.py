"""Every option of an enqueue reaches the store by every path, and does what it says there."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from backwave import ConfigurationError, InvalidArguments, Jobs, Workflow
from backwave.core.enqueues import Options
from backwave.jobs.call import options_of
from backwave.jobs.options import Using, changed

LATER = datetime(2031, 1, 1, tzinfo=UTC)


def shown(name, value):
    return lambda trial: getattr(trial.info, name) == value


def is_duplicate(trial):
    return trial.job.using(**trial.options).enqueue().job_id == trial.info.id


def lapses(trial):
    trial.app.run(burst=True)
    held = is_duplicate(trial)
    trial.clock.advance(seconds=7)
    return held and not is_duplicate(trial)


def frees_its_key_at_the_start(trial):
    found = []
    trial.work = lambda: found or found.append(is_duplicate(trial))
    trial.app.run(burst=True)
    return found[:1] == [False]  # The second job may start before the first has noted this.


def outlives_its_parent(trial):
    trial.app.admin.cancel(trial.parent)
    return trial.app.monitor.job(trial.info.id).state == "pending"


def stops_moving(trial):
    trial.clock.advance(seconds=4)
    trial.job.using(debounce_key="d", delay=5).enqueue()
    return (trial.app.monitor.job(trial.info.id).due_at - trial.info.enqueued_at).seconds == 6


PARENT = object()

# For each option: what to enqueue with, and how to tell that it was kept.
SAMPLES = {
    "queue": ({"queue": "other"}, shown("queue", "other")),
    "delay": ({"delay": 90}, lambda t: t.info.due_at == t.info.enqueued_at + timedelta(seconds=90)),
    "due_at": ({"due_at": LATER}, shown("due_at", LATER)),
    "after": ({"after": PARENT}, lambda t: t.info.parents == (t.parent,)),
    "on_parent_failure": ({"after": PARENT, "on_parent_failure": "run"}, outlives_its_parent),
    "tags": ({"tags": ["a", "b"]}, shown("tags", ("a", "b"))),
    "idempotency_key": ({"idempotency_key": "i"}, is_duplicate),
    "idempotency_ttl": ({"idempotency_key": "i", "idempotency_ttl": 7}, lapses),
    "unique_key": ({"unique_key": "u"}, is_duplicate),
    "unique_until": ({"unique_key": "u", "unique_until": "started"}, frees_its_key_at_the_start),
    "limit_key": ({"limit_key": "l"}, shown("limit_key", "l")),
    "order_key": ({"order_key": "o"}, shown("order_key", "o")),
    "priority": ({"priority": -3}, shown("priority", -3)),
    "cost": ({"cost": {"é": 2, "a": 1, "free": 0}}, shown("cost", {"a": 1, "é": 2})),
    "expires_in": (
        {"expires_in": 9},
        lambda t: (t.info.expires_at - t.info.enqueued_at).seconds == 9,
    ),
    "expires_at": ({"expires_at": LATER}, shown("expires_at", LATER)),
    "debounce_key": ({"debounce_key": "d"}, is_duplicate),
    "max_delay": ({"debounce_key": "d", "delay": 5, "max_delay": 6}, stops_moving),
}
NOT_IN_A_SCHEDULE = {
    "delay",
    "due_at",
    "after",
    "idempotency_key",
    "unique_key",
    "expires_at",
    "debounce_key",
}
NOT_IN_A_WORKFLOW = {"debounce_key"}


def alone(app, job, connect):
    return job.enqueue().job_id


def on_a_transaction(app, job, connect):
    with connect() as tx:
        return job.using(tx=tx).enqueue().job_id


def sharing_a_commit(app, job, connect):
    async def together():
        others = [job.plain.using(delay=3600).aenqueue() for _ in range(4)]
        return await asyncio.gather(*others[:2], job.aenqueue(), *others[2:])

    return asyncio.run(together())[2].job_id


def by_name(app, job, connect):
    return app.job_named(job.plain.name).using(**job.given).enqueue().job_id


def among_many(app, job, connect):
    other = job.plain.using(delay=3600).prepare()
    return app.enqueue_many([other, job.prepare(), other])[1].job_id


def as_a_step(app, job, connect):
    workflow = Workflow("flow")
    step = workflow.add(job.prepare())
    return app.enqueue_workflow(workflow).job_id(step)


def by_a_schedule(app, job, connect):
    app.schedules.add("s", 86_400, job.prepare())
    made = app.schedules.trigger("s").job_id
    app.schedules.remove("s")
    return made


class Trial:
    def __init__(self, app, clock, name):
        self.app, self.clock, self.work = app, clock, lambda: None
        self.job = app.job(name)(lambda: self.work())
        self.parent = self.job.using(delay=3600).enqueue().job_id
        self.options = {k: self.parent if v is PARENT else v for k, v in SAMPLES[name][0].items()}


def test_each_option_has_a_sample_and_sets_a_field_that_makes_a_job_special():
    assert SAMPLES.keys() == Using.__optional_keys__ - {"tx", "shard"}
    plain, used = Options("job", "q"), {"name", "scheduled_for"}
    for name, (given, _) in SAMPLES.items():
        options = changed(plain, {k: 1 if v is PARENT else v for k, v in given.items()})
        used |= {f for f in plain.__struct_fields__ if getattr(options, f) != getattr(plain, f)}
        assert options.is_plain == (name in ("queue", "delay", "due_at"))
    assert used == set(Options.__struct_fields__)


@pytest.mark.parametrize(
    "path",
    [alone, on_a_transaction, sharing_a_commit, by_name, among_many, as_a_step, by_a_schedule],
)
def test_every_option_is_kept(app, clock, connect, path):
    lost = []
    for name, (given, was_kept) in SAMPLES.items():
        if path is by_a_schedule and given.keys() & NOT_IN_A_SCHEDULE:
            continue
        if path is as_a_step and given.keys() & NOT_IN_A_WORKFLOW:
            continue
        trial = Trial(app, clock, name)
        job = trial.job.using(**trial.options)
        job.plain, job.given = trial.job, trial.options
        trial.info = app.monitor.job(path(app, job, connect))
        if not was_kept(trial):
            lost.append(name)
    assert lost == []


@pytest.mark.parametrize("priority", [101, -101, 1.5, True, "high"])
def test_a_priority_is_a_whole_number_within_its_range(memory_app, priority):
    with pytest.raises(InvalidArguments, match="priority must be"):
        memory_app.job("job")(lambda: None).using(priority=priority)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": 5}, "must be a dict"),
        ({"cost": {"tokens": -1}}, "whole number from 0"),
        ({"cost": {"tokens": 1.5}}, "whole number from 0"),
        ({"cost": {"": 1}}, "must not be empty"),
        ({"cost": dict.fromkeys("abcde", 1)}, "at most 4 budgets"),
        ({"expires_in": 1, "expires_at": LATER}, "not both"),
        ({"expires_in": 0}, "expire before it is due"),
        ({"expires_in": 5, "delay": 5}, "expire before it is due"),
        ({"expires_at": LATER, "due_at": LATER}, "expire before it is due"),
        ({"expires_in": 5, "due_at": LATER}, "expire before it is due"),
        ({"expires_at": datetime(2031, 1, 1)}, "naive"),
        ({"max_delay": 5}, "give a `debounce_key` too"),
        ({"debounce_key": "k", "delay": 6, "max_delay": 5}, "at least `delay`"),
        ({"debounce_key": "k", "unique_key": "u"}, "cannot go with `unique_key`"),
        ({"debounce_key": "k", "after": 1}, "cannot go with `after`"),
    ],
)
def test_options_that_cannot_work_raise_before_anything_is_stored(memory_app, options, message):
    job = memory_app.job("job")(lambda: None)
    with pytest.raises(InvalidArguments, match=message):
        memory_app.enqueue_many([job.prepare(), job.using(**options).prepare()])
    assert memory_app.monitor.jobs() == []


def test_a_declared_priority_holds_until_using_changes_it(app):
    job = app.job("urgent", priority=7)(lambda: None)
    results = job.enqueue(), job.using(priority=0).enqueue(), job.using(priority=None).enqueue()
    assert [app.monitor.job(result).priority for result in results] == [7, 0, 7]


def test_a_chosen_priority_of_zero_is_told_from_the_default_and_stays_plain():
    unset, zero = Jobs().job("a")(lambda: None), Jobs().job("b", priority=0)(lambda: None)
    options = [options_of(job.prepare()) for job in (unset, zero, unset.using(priority=0))]
    assert [each.priority_is_set for each in options] == [False, True, True]
    assert all(each.is_plain and not each.is_extended for each in options)


@pytest.mark.parametrize("bad", [{"priority": 101}, {"priority": True}, {"store_output": "no"}])
def test_a_bad_declaration_names_its_option_and_job(bad):
    with pytest.raises(ConfigurationError, match=f"{next(iter(bad))} of job 'a'"):
        Jobs().job("a", **bad)(lambda: None)
