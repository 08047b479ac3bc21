"""The release knows no priority. It honours one or leaves the job alone, and never drops it."""

import pytest

pytestmark = pytest.mark.usefixtures("upgraded")


def assert_goes_first(new, job_id, label):
    """The job still has its priority: as shown, and ahead of a job that was due before it."""
    new(
        """
        ran.clear(), gate.set(), mended.add(label)
        note.using(due_at=clock.now - timedelta(days=1)).enqueue("plain")
        clock.advance(days=0.5)
        app.run(burst=True)
        """,
        job=job_id,
        label=label,
    )
    assert new("ran") == [label, "plain"]
    assert new("monitor.job(job).priority") == 5


@pytest.mark.parametrize("key_limit", [None, 1])
def test_a_released_worker_runs_such_jobs_in_order_or_leaves_them(old, new, on_postgres, key_limit):
    new(
        """
        admin.set_key_limit("default", key_limit)
        for priority in (-1, 0, 1, 2):
            note.using(priority=priority, limit_key="k").enqueue(str(priority))
        """,
        key_limit=key_limit,
    )

    ran = [run("app.run(burst=True); ran") for run in (old, new)]

    assert ran == ([["2", "1", "0", "-1"], []] if on_postgres else [["0"], ["2", "1", "-1"]])


@pytest.mark.parametrize("end", ["app.run(burst=True)", "admin.cancel(job)"])
def test_a_retry_by_the_release_keeps_the_priority(old, new, end):
    job = new("job = fail.using(priority=5).enqueue('urgent'); job.job_id")
    new(end)

    old("admin.retry(job)", job=job)

    assert_goes_first(new, job, "urgent")


def test_a_released_reaper_keeps_the_priority(old, new):
    job = new("stop = start_worker(); hold.using(priority=5).enqueue('urgent').job_id")
    new("wait_until(lambda: ran); admin.pause('default')")

    old("clock.advance(hours=1); start_worker()")
    old("wait_until(lambda: monitor.history(job)[-1].cause == 'lease_expired')", job=job)
    old("exits.close()")

    new("stop(); admin.resume('default')")
    assert_goes_first(new, job, "urgent")


@pytest.mark.parametrize("waits", ["after=[first]", "order_key='k'"])
def test_a_job_that_a_released_worker_frees_keeps_the_priority(old, new, waits):
    job = new(
        f"""
        first = note.using(order_key="k").enqueue("first")
        note.using(priority=5, delay=60, {waits}).enqueue("urgent").job_id
        """
    )

    assert old("app.run(burst=True); ran") == ["first"]

    assert_goes_first(new, job, "urgent")


def test_a_released_worker_that_fails_an_attempt_keeps_the_priority(old, new):
    job = new("fail.using(priority=5).enqueue('urgent', for_good=False).job_id")

    old("app.run(burst=True)")

    assert_goes_first(new, job, "urgent")


def test_a_schedule_never_makes_a_job_without_its_priority(old, new):
    new(
        """
        app.schedules.add("urgent", 3600, note.using(priority=5).prepare("urgent"))
        app.schedules.add("usual", 3600, note.prepare("usual"))
        """
    )

    old("app.schedules.pause('urgent'); app.schedules.resume('urgent')")
    old("clock.advance(hours=1); stop = start_worker(); wait_until(lambda: 'usual' in ran); stop()")
    new("clock.advance(hours=1); start_worker(); wait_until(lambda: 'urgent' in ran)")

    jobs = new("[(job.arguments['label'], job.priority) for job in monitor.jobs()]")
    assert sorted(jobs) == [["urgent", 5], ["usual", 0]]


def test_a_trigger_by_the_release_keeps_the_priority_or_is_refused(old, new):
    new("app.schedules.add('urgent', 3600, note.using(priority=5).prepare('urgent'))")

    refusal = old(
        """
        try:
            refusal = app.schedules.trigger("urgent") and None
        except BackwaveError as error:
            refusal = str(error)
        refusal
        """
    )

    assert new("[job.priority for job in monitor.jobs()]") == ([] if refusal else [5])
    assert refusal is None or "upgrade" in refusal


def test_why_names_released_workers_that_leave_a_job_alone(old, new, on_postgres):
    job = new("note.using(priority=5, delay=60).enqueue('urgent').job_id")
    obstacles = "[str(each.obstacle) for each in monitor.why(job)]"

    old("start_worker(); wait_until(monitor.workers)")
    assert new(obstacles, job=job) == ["not_due", *["old_workers"] * (not on_postgres)]

    new("start_worker(); wait_until(lambda: len(monitor.workers()) == 2)")
    assert new(obstacles) == ["not_due"]
