"""What the release stored opens whole after the upgrade, and runs to its end."""

import copy

import pytest

from backwave import JobState, SchemaError

FILL = """
    observe()
    app.schedule("declared", timedelta(hours=1), note.prepare("declared"))
    app.schedules.add("added", timedelta(hours=1), note.using(tags=["t"]).prepare("added"))
    admin.pause("paused"), admin.set_rate("rated", 1, per=60)
    admin.set_limit("wide", 5), admin.set_key_limit("wide", 1)

    done = note.using(tags=["a", "b"], idempotency_key="once").enqueue("done")
    dead = fail.enqueue("dead")
    orphan = note.using(after=[dead]).enqueue("orphan")
    fail.enqueue("backing off", for_good=False)
    admin.cancel(note.enqueue("cancelled"))
    note.using(delay=60, unique_key="only").enqueue("delayed")
    note.using(queue="paused").enqueue("paused")
    note.using(order_key="k", delay=60).enqueue("first")
    note.using(order_key="k").enqueue("second")
    flow = Workflow("flow")
    steps = [flow.add(note.using(delay=delay).prepare(f"step {delay}")) for delay in (0, 60)]
    last = flow.add(join.prepare(), after=steps)
    joined = app.enqueue_workflow(flow, idempotency_key="flow").job_id(last)
    app.run(burst=True)

    held = hold.using(queue="wide", limit_key="busy").enqueue("held")
    note.using(queue="wide", limit_key="busy").enqueue("parked")
    app.enqueue_many(note.using(queue="rated").prepare(f"rated {n}") for n in range(2))
    stop = start_worker()
    wait_until(lambda: "held" in ran and monitor.counts("rated")["succeeded"])
    {"done": done.job_id, "dead": dead.job_id, "joined": joined, "held": held.job_id}
"""
READ = """
    jobs = monitor.jobs()
    [
        jobs,
        [[monitor.history(job.id), monitor.why(job.id)] for job in jobs],
        [monitor.counts(), monitor.queues(), monitor.errors(), monitor.activity()],
        [monitor.workflows(), monitor.steps(monitor.workflows()[0].id)],
        [monitor.observers(), monitor.workers(), app.schedules.list()],
    ]
"""


def as_released(reading, model):
    """A reading without the fields that the release's `model` of it lacks."""
    if isinstance(model, dict):
        return {name: as_released(reading[name], value) for name, value in model.items()}
    if isinstance(model, list):
        return [as_released(*pair) for pair in zip(reading, model, strict=True)]
    return reading


def test_a_database_with_every_feature_reads_the_same_and_finishes(old, new, query, on_postgres):
    ids = old(FILL)
    old("wait_until(lambda: len(monitor.workers()) == 1 and not monitor.observers()[0].backlog)")
    before = old(READ)
    assert {job["state"] for job in before[0]} == set(JobState)
    stages = {stage for (stage,) in query("SELECT CAST(stage AS text) FROM backwave.live")}
    assert stages == {"ready", "parked", "behind", "awaiting_parents", "leased"}
    with pytest.raises(SchemaError, match="migrate"):
        new("monitor.counts()")

    new("cli('migrate', url)")

    # Unlike the release's schema, today's shows the latest error of an unfinished job too.
    expected = copy.deepcopy(before)
    [retrying] = (job for job in expected[0] if job["state"] == "pending" and job["failures"])
    retrying["error"] = "ValueError: backing off"
    assert old(READ) == (expected if on_postgres else before)  # SQLite keeps the release's view.
    assert as_released(new(READ, **ids), before) == expected
    assert new("{job.priority for job in jobs}") == [0]
    assert new("note.using(idempotency_key='once').enqueue('twin').job_id") == ids["done"]
    assert new("note.using(unique_key='only').enqueue('twin').status.name") == "DUPLICATE"

    old("admin.pause('wide'); stop()")
    new(
        """
        observe()
        app.schedule("declared", timedelta(hours=1), note.prepare("declared"))
        mended |= {"dead", "backing off"}
        admin.retry(dead), admin.resume("paused"), admin.resume("wide")
        clock.advance(hours=1)
        start_worker()
        wait_until(lambda: monitor.counts()["succeeded"] == 17)
        wait_until(lambda: not monitor.observers()[0].backlog)
        """
    )
    ran = new("ran")
    assert sorted(ran) == [
        *("added", "backing off", "dead", "declared", "delayed", "first", "orphan"),
        *("parked", "paused", "rated 1", "second", "step 60"),
    ]
    assert ran.index("first") < ran.index("second")
    assert new("monitor.job(joined).output") == ["step 0", "step 60"]
    assert new("[job.arguments for job in monitor.jobs() if job.state != 'succeeded']") == [
        {"label": "cancelled"}
    ]
    succeeded = new("{job.id for job in monitor.jobs(state='succeeded')}")
    assert {*old("observed"), *new("observed")} == set(succeeded)
