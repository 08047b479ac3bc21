"""Isolated jobs, between jobs that only a released worker runs."""

TODAY = """
import os
from backwave import App, Retry, current_job
from support.apps import Clock

app = App(os.environ["DATABASE_URL"], clock=Clock(), children=1)

@app.job("apart", queue="wide", isolate=True, retry=Retry(2, lambda failures: 0))
def apart() -> str:
    if current_job().attempt == 1:
        os._exit(7)
    app.job_named("note").enqueue(label="from a child")
    return "after " + "".join(current_job().parent_outputs.values())
"""


def test_a_released_worker_leaves_them_alone_and_reads_how_they_ended(
    upgraded, old, processes, database_url
):
    (processes.folder / "today.py").write_text(TODAY)
    old(
        """
        apart = App(store, clock=clock).job("apart", queue="wide")(lambda: None)
        middle = apart.using(after=note.enqueue("first")).enqueue()
        last = join.using(after=middle).enqueue()
        start_worker()
        wait_until(lambda: monitor.job(middle).state == "pending")
        """
    )

    assert processes.worker("today:app", "--burst", DATABASE_URL=database_url).wait(60) == 0

    assert old("app.wait(last, timeout=60).output") == ["after first"]
    old("wait_until(lambda: 'from a child' in ran)")
    assert "exited with status 7" in old("str(monitor.history(middle))")
