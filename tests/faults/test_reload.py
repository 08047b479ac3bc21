"""`backwave worker --reload`."""

import os
import shutil
from importlib.util import cache_from_source
from pathlib import Path

import pytest

from backwave import JobState
from backwave.cli import main
from backwave.worker.supervisor.sources import SourceWatcher
from support.processes import ROOT
from support.waiting import wait_until
from tests.faults.scene import health_port, is_gone, probe, said

PROJECT = """
from tests.faults.subject import app, mark

mark("imported", {version!r})
"""
STARTED, WAITING = " of project:app on ", "Another starts when a Python file is saved."


def save(scene, version, name="project.py"):
    (scene.processes.folder / name).write_text(PROJECT.format(version=version))


def reloading(scene, *options, url=None, **env):
    options = ("--reload", "--reload-dir", ".", "--poll-interval", 0.1, *options)
    return scene.processes.worker("project:app", *options, DATABASE_URL=url or scene.url, **env)


def stop(worker):
    worker.press_ctrl_c()
    assert worker.wait(60) == 0


def test_a_save_hands_running_jobs_to_the_new_code_with_no_failure(scene):
    save(scene, "one")
    held = [scene.jobs.hold.enqueue("plain"), scene.jobs.ahold.enqueue("async")]
    worker = reloading(scene, "--grace", 3_600, "--lease", 3_600)
    [old], _ = scene.marked("plain"), scene.marked("async")

    save(scene, "two")
    [new] = scene.marked("imported", "two")
    assert is_gone(old)  # Though its plain handler ignores that it was told to stop.
    scene.release("plain")
    scene.release("async")
    for each in held:
        job = scene.succeeded(each)
        assert (job.output, job.failures) == (new, 0)
        assert "released" in scene.story(each)
    assert "project.py changed" in worker.output
    stop(worker)


def test_a_syntax_error_is_shown_once_and_the_next_save_is_awaited(file_scene):
    scene, project = file_scene, file_scene.processes.folder / "project.py"
    project.write_text("def broken(:\n")
    worker = reloading(scene, "--processes", 2, "--health-port", 0)
    said(worker, WAITING)
    save(scene, "one")
    said(worker, STARTED, 2)
    wait_until(lambda: probe(health_port(worker), "/ready") == 200)

    project.write_text("def broken_again(:\n")
    said(worker, WAITING, 2)
    result = scene.jobs.quick.enqueue("later")
    assert [probe(health_port(worker), path) for path in ("/live", "/ready")] == [200, 503]
    assert scene.job(result).state is JobState.PENDING
    save(scene, "two")
    assert scene.succeeded(result).output in scene.marks("imported", "two")
    assert worker.output.count("SyntaxError") == 2
    assert worker.output.count("def broken_again(:") == 1

    project.write_text("1 / 0\n")
    said(worker, WAITING, 3)
    stop(worker)


def test_a_save_that_keeps_the_size_and_the_time_is_not_served_from_bytecode(file_scene):
    scene, project = file_scene, file_scene.processes.folder / "project.py"
    save(scene, "one")
    worker = reloading(scene, PYTHONDONTWRITEBYTECODE="")
    said(worker, STARTED)
    assert os.path.exists(cache_from_source(project))
    save(scene, "two", "draft.txt")
    shutil.copystat(project, project.with_name("draft.txt"))
    project.with_name("draft.txt").replace(project)
    said(worker, STARTED, 2)
    assert scene.marks("imported", "two")


def test_a_database_that_is_down_at_the_start_is_tried_again(pg_scene, proxy):
    save(pg_scene, "one")
    proxy.refuse()
    worker = reloading(pg_scene, url=proxy.dsn)
    said(worker, "Another starts in 5 s.")
    proxy.restore()
    pg_scene.succeeded(pg_scene.jobs.quick.enqueue("later"))


def test_djangos_command_reloads_the_project_from_any_folder(processes, tmp_path_factory):
    shop = shutil.copytree(ROOT / "examples/shop_django", tmp_path_factory.mktemp("copy") / "shop")
    with (shop / "config/settings.py").open("a") as settings:
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(shop / "shop.db")}
        settings.write(f"DATABASES = {{'default': {database!r}}}\n")
    env = {"DATABASE_URL": "dbname=unused", "PYTHONPATH": ""}
    assert processes.python(shop / "manage.py", "migrate", **env).wait(120) == 0
    worker = processes.python(shop / "manage.py", "backwave", "worker", "--reload", **env)
    said(worker, "runs 2 handlers of")

    models = (shop / "orders/models.py").read_text()
    (shop / "orders/models.py").write_text("class Broken(:\n")
    said(worker, WAITING)
    assert "class Broken(:" in worker.output
    with (shop / "orders/jobs.py").open("a") as jobs:
        jobs.write("\n@app.job('added')\ndef added() -> None: ...\n")
    (shop / "orders/models.py").write_text(models)
    said(worker, "runs 3 handlers of")
    stop(worker)


def test_only_the_projects_python_files_count(tmp_path):
    root, outside = tmp_path / ".hidden/project", tmp_path / "package"
    ignored = ["jobs.db", ".#jobs.py", ".venv/a.py", "env/site-packages/a.py", "node_modules/a.py"]
    for path in (*(root / name for name in ignored), outside / "a.py"):
        path.parent.mkdir(parents=True, exist_ok=True)
    for path in (outside / "a.py", root / "gone.py"):
        path.touch()
    watcher = SourceWatcher([root])
    for name in (*ignored, "jobs.py"):
        (root / name).write_text("1")
    (root / "gone.py").unlink()
    outside.rename(root / "package")
    expected = {root.resolve() / name for name in ("jobs.py", "gone.py", "package/a.py")}
    wait_until(lambda: watcher.look() and watcher.changed >= expected)
    (later := root.resolve() / "package/b.py").touch()
    wait_until(lambda: watcher.look() and later in watcher.changed)
    watcher.close()
    assert watcher.changed == {*expected, later}


def test_the_projects_folders_leave_out_python_and_its_packages(processes, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    (nested := processes.folder / "src").mkdir()
    code = "from backwave.worker.supervisor.sources import *; print(*project_folders(), sep='\\n')"
    process = processes.python("-c", code, PYTHONPATH=f"{library}{os.pathsep}{nested}")
    assert process.wait(60) == 0
    folders = set(map(Path, process.output.splitlines())) - {ROOT / "src"}  # If that is editable.
    assert folders == {library.resolve(), processes.folder.resolve()}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["a:b", "--reload", "--burst"], 2, "does not go with --burst"),
        (["a:b", "--reload-dir", "."], 2, "--reload-dir needs --reload"),
        (["a:b", "--reload", "--reload-dir", "nowhere"], 2, "does not exist"),
        ([".\\shop\\jobs.py", "--reload"], 1, "write shop.jobs:app"),
    ],
)
def test_what_no_save_can_mend_is_refused(arguments, status, message, capsys):
    assert main(["worker", *arguments]) == status
    assert message in capsys.readouterr().err


def test_without_watchfiles_the_error_names_the_extra(processes):
    code = "import sys; sys.modules['watchfiles'] = None; import backwave.cli as c; exit(c.main())"
    process = processes.python("-c", code, "worker", "a:b", "--reload")
    assert process.wait(60) == 1
    assert "`reload` extra" in process.output and "Traceback" not in process.output
