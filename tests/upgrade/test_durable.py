"""The release knows no checkpoint, wait or tree, and loses nothing of a job that has them."""

import pytest

pytestmark = pytest.mark.usefixtures("upgraded")

OLD_HANDLER = """
    @app.job("story")
    def story(labels: list[str]) -> None:
        ran.append("the old story")
"""
NEW_HANDLER = """
    @app.job("story", retry=Retry(3, backoff=60))
    def story(labels: list[str]) -> list[str]:
        job = current_job()
        job.checkpoint("first", ran.append, "first")
        if not labels and job.attempt == 1:
            raise ValueError("It fails between its steps.")
        outputs = job.gather("notes", [note.prepare(label) for label in labels])
        if (verdict := job.receive("review", str)) not in mended:
            raise PermanentFailure(verdict)
        return [*outputs]

    mended.add("good")
"""
BURST = "ran.clear(); app.run(burst=True); ran"
REVIEW = "app.signal(root, 'review', verdict); "
PURGE = """
    last = note.enqueue("last").job_id
    app.run(burst=True), clock.advance(**length)
    stop = start_worker()
    wait_until(lambda: last not in [job.id for job in monitor.jobs()])
    stop()
"""


@pytest.fixture(autouse=True)
def _handlers(upgraded, old, new):
    old(OLD_HANDLER)
    new(NEW_HANDLER)


def begin(old, new, labels):
    """Runs a story's first attempt and nothing else. Both sides know it as `root`."""
    root = new(
        """
        root = story.using(queue="wide").enqueue(labels).job_id
        admin.pause("default")
        stop = start_worker()
        wait_until(lambda: (job := monitor.job(root)).attempt and job.state == "pending")
        stop(), admin.resume("default")
        root
        """,
        labels=labels,
    )
    old("root", root=root)


def test_why_and_holds_name_released_workers_as_what_holds_such_a_job(old, new):
    begin(old, new, [])
    new("admin.run_now(root)")

    old("start_worker(); wait_until(monitor.workers)")

    assert new("[str(each.obstacle) for each in monitor.why(root)]") == ["old_workers"]
    assert new("[str(each.obstacle) for each in monitor.holds()]") == ["old_workers"]


def test_a_released_worker_leaves_alone_a_job_that_failed_after_a_checkpoint(old, new):
    begin(old, new, [])
    for run in (old, new):
        run("clock.advance(hours=1)")

    assert old(BURST) == []
    assert new(REVIEW + BURST, verdict="good") == []
    assert new("monitor.job(root).state") == "succeeded"


def test_a_released_worker_never_resumes_a_job_but_on_postgres_runs_its_children(
    old, new, on_postgres
):
    begin(old, new, ["a", "b"])
    new(REVIEW + "None", verdict="good")

    assert old(BURST) == (["a", "b"] if on_postgres else [])
    assert new("monitor.job(root).due_at <= clock()") == on_postgres
    assert new(BURST) == ([] if on_postgres else ["a", "b"])
    assert new("monitor.job(root).output") == ["a", "b"]


def test_the_release_s_tools_read_cancel_and_retry_a_suspended_job(old, new, on_postgres):
    begin(old, new, ["a", "b"])
    states = "[job.state for job in monitor.jobs()]"
    assert old(states) == new(states) == ["pending"] * 3
    last = "monitor.history(root)[-1].cause"
    assert [old(last), new(last)] == ["snooze", "suspended"]
    assert old("monitor.why(root)")
    assert "story" in old("cli('jobs', 'show', url, root)")
    assert "wide" in old("cli('status', url)")
    for page in old("browse('/', '/jobs', f'/jobs/{root}', '/queue?name=wide', '/metrics')"):
        assert "wide" in page

    old("browse(f'/jobs/{root}/cancel', method='POST')")
    new("admin.pause('default'); app.run(burst=True); admin.resume('default')")
    assert new(states) == ["cancelled"] * 3

    old("cli('jobs', 'retry', url, root)")
    assert old(states).count("pending") == (3 if on_postgres else 1)
    old("admin.retry_many('cancelled')")
    assert "the old story" not in old(BURST)
    assert "first" not in new(REVIEW + BURST, verdict="good")
    assert new("monitor.job(root).output") == ["a", "b"]


def test_a_released_reaper_keeps_the_checkpoints_of_a_job_whose_worker_is_gone(old, new):
    new(
        """
        @app.job("hang")
        def hang() -> None:
            current_job().checkpoint("first", ran.append, "first")
            ran.append("stored"), gate.wait()

        root, stop = hang.enqueue().job_id, start_worker()
        wait_until(lambda: "stored" in ran)
        """
    )
    old("app.job('hang')(lambda: ran.append('the old one')); clock.advance(hours=1)")

    assert old(BURST) == []
    new("clock.advance(hours=1); stop()")
    assert new("[entry.cause for entry in monitor.history(root)]").count("lease_expired") == 1
    new("app.run(burst=True)")
    assert new("monitor.job(root).state, ran.count('first')") == ["succeeded", 1]


def test_a_released_purge_keeps_the_children_of_a_waiting_job(old, new, query):
    begin(old, new, ["a", "b"])
    new(BURST)

    old(PURGE, length={"days": 365})

    new(REVIEW + BURST, verdict="good")
    assert new("monitor.job(root).output") == ["a", "b"]
    old("clock.advance(days=365); start_worker(); wait_until(lambda: not monitor.jobs())")
    for table in ("checkpoints", "signals", "edges"):
        assert query(f"SELECT * FROM backwave.{table}") == []


def test_a_released_purge_under_a_failed_job_never_shifts_its_outputs(old, new, on_postgres):
    begin(old, new, ["a", "b"])
    new("admin.cancel(root + 2); app.run(burst=True)")
    new("clock.advance(days=30); admin.retry(root + 2)")
    new(REVIEW + BURST, verdict="bad")

    old(PURGE, length={"days": 2})

    new("mended.add('bad'); admin.retry(root); app.run(burst=True)")
    output, error = new("job = monitor.job(root); job.output, job.error")
    assert output == ["a", "b"] if on_postgres else "have been purged" in error
