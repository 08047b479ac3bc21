"""A list reads only the start of large arguments and outputs, and the rest when it is asked."""

import copy
import json
import pickle
import sqlite3
import tracemalloc
from contextlib import closing
from dataclasses import dataclass

import msgspec
import pytest

from backwave import App, Bounds, JobInfo, NotFound, Retention, Workflow, current_job
from backwave.cli import main
from support.apps import working
from support.waiting import wait_until
from tests.upgrade.subject import names

SIZE = 3_000_000


@dataclass
class Report:
    text: str


@pytest.fixture
def app(make_store):
    app = App(make_store(bounds=Bounds(max_payload_bytes=2 * SIZE, max_output_bytes=2 * SIZE)))

    @app.job("report")
    def report(text: str, size: int) -> Report:
        return Report("é" * size)

    return app


def peak_of(action):
    action()  # Whatever it imports or caches is not what it reads.
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_no_list_holds_what_it_does_not_show(app, database_url):
    call = app.job_named("report").prepare(text="x" * SIZE, size=SIZE // 2)

    @app.job("parent")
    def parent(text: str) -> None:
        current_job().gather("all", [call])

    workflow = Workflow("flow")
    workflow.add(call)
    step, root = app.enqueue_workflow(workflow), parent.enqueue("x" * SIZE)
    app.run(burst=True)
    monitor, [child] = app.monitor, app.monitor.children(root, "all")

    other = names(database_url)
    with other["exits"]:
        lists = {
            "jobs": monitor.jobs,
            "children": lambda: monitor.children(root, "all"),
            "tree": lambda: monitor.tree(child.id),
            "why": lambda: monitor.why(child.id),
            "workflows": lambda: (monitor.workflows(), monitor.steps(step)),
            "command": lambda: main(["jobs", "list", database_url]),
            "dashboard": lambda: other["browse"]("/jobs"),
        }
        assert [name for name, read in lists.items() if peak_of(read) > SIZE * 0.9] == []
        assert "xxxxxxxx" in str(other["browse"]("/jobs"))
    assert peak_of(lambda: monitor.jobs(whole=True)) > 3 * SIZE


def test_a_listed_job_serves_as_a_whole_one(app, database_url, capsys):
    for text, size in [("", 1), ("", 1_989), ("", 1_990), ("x" * 3_000, 1), ("x" * 3_000, 3_000)]:
        app.job_named("report").enqueue(text=text, size=size)
    app.run(burst=True)
    whole = app.monitor.jobs(whole=True)
    assert [job.output for job in whole[:2]] == [Report("é" * 3_000), Report("é")]
    assert whole == [app.monitor.job(job.id) for job in whole]

    for same in (
        lambda jobs: [(job.arguments, job.output, isinstance(job, JobInfo)) for job in jobs],
        lambda jobs: jobs,
        lambda jobs: [job != each for job, each in zip(jobs, whole, strict=True)],
        lambda jobs: [msgspec.structs.replace(job, name="new").output for job in jobs],
        lambda jobs: json.loads(msgspec.json.encode(jobs)),
        lambda jobs: [msgspec.to_builtins(job)["arguments"] for job in jobs],
        copy.deepcopy,
    ):
        assert same(app.monitor.jobs()) == same(whole)
    untyped = App(app.store).monitor
    assert pickle.loads(pickle.dumps(untyped.jobs())) == untyped.jobs(whole=True)
    main(["jobs", "list", database_url, "--json"])
    shown = json.loads(capsys.readouterr().out)[0]
    assert (shown["arguments"], shown["output"]) == (whole[0].arguments, {"text": "é" * 3_000})


def test_an_output_that_was_purged_unread_raises(app):
    for size in (1, 3_000, 3_000):
        app.job_named("report").enqueue(text="", size=size)
    app.run(burst=True)
    unread, read, small = app.monitor.jobs()
    assert read.output == Report("é" * 3_000)
    forgetful = App(app.store, retention=Retention(succeeded=0))
    forgetful.job("other")(lambda: None)
    with working(forgetful):
        wait_until(lambda: not app.monitor.jobs())
    assert (read.output, small.output) == (Report("é" * 3_000), Report("é"))
    assert unread.arguments == {"text": "", "size": 3_000}
    with pytest.raises(NotFound, match="whole=True"):
        _ = unread.output


def test_sqlite_does_not_touch_a_large_output_to_list_it_and_forgets_it_with_its_job(tmp_path):
    with closing(App(f"sqlite:///{tmp_path}/jobs.db")) as app:
        app.job("large")(lambda: "x" * 3_000).enqueue()
        app.run(burst=True)
        with closing(sqlite3.connect(tmp_path / "jobs.db", isolation_level=None)) as file:
            file.execute("""UPDATE backwave_finished SET output = '"at the listing"'""")
            [job] = app.monitor.jobs()
            file.execute("""UPDATE backwave_finished SET output = '"at the use"'""")
            assert job.output == "at the use"
            file.execute("DELETE FROM backwave_jobs")
            assert file.execute("SELECT * FROM backwave_large_outputs").fetchall() == []
