"""Released processes keep working through the migration and after it, beside new ones."""

import json

PRODUCE = """
    sent, enough = [], threading.Event()

    def produce():
        while not enough.wait(0.002):
            n = len(sent)
            options = [{}, {"limit_key": "k"}, {"order_key": "k"}, {"unique_key": f"{who} {n}"}]
            assert note.using(queue="wide", **options[n % 4]).enqueue(f"{who} {n}")
            sent.append(f"{who} {n}")

    from concurrent.futures import ThreadPoolExecutor
    producing = exits.enter_context(ThreadPoolExecutor()).submit(produce)
    exits.callback(enough.set)
    stop = start_worker()
"""
RUN_MORE = "goal = len(ran) + 10; wait_until(lambda: len(ran) >= goal or producing.done())"


def test_a_released_worker_and_producer_run_through_the_migration_and_beside_new_ones(old, new):
    old("admin.set_key_limit('wide', 2)")
    old(PRODUCE, who="old")
    old(RUN_MORE)

    new("cli('migrate', url)")
    old(RUN_MORE)
    new(PRODUCE, who="new")
    for run in (new, old):
        run(RUN_MORE)

    sent = [label for run in (old, new) for label in run("enough.set(); producing.result(); sent")]
    new("wait_until(lambda: monitor.counts()['succeeded'] == total)", total=len(sent))
    assert sorted(old("stop(); ran") + new("stop(); ran")) == sorted(sent)
    assert new("sum(each.failures for each in monitor.activity())") == 0


def without_new_fields(today, released):
    if isinstance(released, dict):
        return {key: without_new_fields(today[key], value) for key, value in released.items()}
    if isinstance(released, list):
        return [without_new_fields(*pair) for pair in zip(today, released, strict=True)]
    return today


def test_the_release_s_tools_read_and_change_what_today_s_code_wrote(upgraded, old, new):
    ids = new(
        """
        urgent = note.using(priority=5, tags=["t"])
        done, dead = urgent.enqueue("done"), fail.using(priority=-5).enqueue("dead")
        app.run(burst=True)
        flow = Workflow("flow")
        child = flow.add(join.using(priority=1).prepare(), after=[flow.add(urgent.prepare("step"))])
        child = app.enqueue_workflow(flow).job_id(child)
        app.schedules.add("hourly", 3600, urgent.prepare("tick"))
        waiting = urgent.enqueue("waiting")
        {"done": done.job_id, "dead": dead.job_id, "waiting": waiting.job_id, "child": child}
        """
    )
    for reading in (
        "[(job.id, job.state, job.arguments, job.tags, job.output) for job in monitor.jobs()]",
        "[monitor.history(job.id) for job in monitor.jobs()]",
        "[monitor.counts(), monitor.errors(), monitor.workflows()]",
        "[job.id for job in monitor.jobs(state='pending', tag='t')]",
        "[(each.name, each.next_tick) for each in app.schedules.list()]",
    ):
        released = old(reading)
        assert released == without_new_fields(new(reading), released) != []
    assert old("monitor.why(waiting)", **ids)

    assert len(json.loads(old("cli('jobs', 'list', url, '--json')"))) == 5
    assert "waiting" in old("cli('jobs', 'show', url, waiting)")
    assert "default" in old("cli('status', url)")
    assert "hourly" in old("cli('schedules', 'show', url, 'hourly')")
    pages = {
        "/": "default",
        "/queue?name=default": "default",
        "/jobs": "join",
        f"/jobs/{ids['waiting']}": "waiting",
        "/dead-letters": "PermanentFailure: dead",
        f"/workflows/{ids['child'] - 1}": "join",
        "/schedules": "hourly",
        "/metrics": "default",
    }
    for text, page in zip(pages.values(), old("browse(*pages)", pages=[*pages]), strict=True):
        assert text in page

    old("cli('jobs', 'retry', url, dead); browse(f'/jobs/{waiting}/cancel', method='POST')")
    new("mended.add('dead'); ran.clear(); app.run(burst=True)")
    assert new("ran") == ["step", "dead"]
    assert new("monitor.job(waiting).state") == "cancelled"


def test_a_released_worker_purges_what_today_s_code_wrote(upgraded, old, new, query):
    new("note.using(priority=5, tags=['t']).enqueue('done'); app.run(burst=True)")
    assert new("[job.state for job in monitor.jobs()]") == ["succeeded"]

    old("clock.advance(days=365); start_worker(); wait_until(lambda: not monitor.jobs())")

    assert new("sum(monitor.counts().values())") == 0
    assert query("SELECT * FROM backwave.jobs") == query("SELECT * FROM backwave.tags") == []
