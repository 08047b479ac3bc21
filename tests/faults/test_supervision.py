"""`--processes`, `--max-jobs` and `--max-memory`."""

import os
import re
import signal
import sqlite3
import uuid
from collections import Counter
from contextlib import closing
from datetime import timedelta

import psycopg
import pytest

from backwave import JobState
from support.postgres import free_port, url_with
from support.processes import ROOT
from support.waiting import wait_until
from tests.faults.scene import APP, children, health_port, is_gone, probe, said, started

IMPATIENT = """
from backwave.cli import main
from backwave.worker.supervisor import parent
parent.LEAST_PATIENCE = 1
parent.MOST_FAILED_STARTS = 2
raise SystemExit(main())
"""


def test_a_dead_child_is_replaced_and_orphans_drain_and_exit(scene):
    parent = started(scene.worker("--processes", 2, "--concurrency", 1), workers=2)
    victim, survivor = children(parent)

    os.kill(victim, signal.SIGKILL)
    jobs = [scene.jobs.hold.enqueue("a") for _ in range(2)]
    orphans = scene.marked("a", times=2)
    assert sorted(orphans) == children(parent)
    assert survivor in orphans and victim not in orphans
    said(parent, f"Worker process {victim} was ended by signal 9")

    parent.kill()
    said(parent, "Stopping once running jobs have ended", times=2)
    scene.release("a")
    wait_until(lambda: all(map(is_gone, orphans)))
    assert [scene.story(job) for job in jobs] == [["pending", "leased", "succeeded"]] * 2


def test_a_signal_to_the_whole_group_counts_once(file_scene):
    job = file_scene.jobs.ahold.enqueue("a")
    parent = started(file_scene.worker("--processes", 2), workers=2)
    [holder] = file_scene.marked("a")
    [idle] = set(children(parent)) - {holder}

    os.killpg(parent.pid, signal.SIGINT)  # As Ctrl-C does.
    wait_until(lambda: is_gone(idle) and children(parent) == [holder])
    file_scene.release("a")

    assert parent.wait(60) == 0
    assert file_scene.story(job) == ["pending", "leased", "succeeded"]
    assert is_gone(holder)


def test_a_child_that_is_still_importing_the_app_is_no_orphan(processes):
    (processes.folder / "slow.py").write_text("import time; print('importing'); time.sleep(3600)")
    parent = processes.worker("slow:app", "--processes", 2)
    said(parent, "importing")
    [child] = children(parent)

    parent.kill()

    wait_until(lambda: is_gone(child))


def test_children_that_keep_dying_are_replaced_ever_later(file_scene):
    for _ in range(3):
        file_scene.jobs.crash.enqueue("crash")

    parent = file_scene.worker("--processes", 1, "--concurrency", 1)

    said(parent, "exited with status 7", times=3)
    assert re.findall(r"Another starts in (\S+) s", parent.output) == ["0.25", "0.5", "1"]


def test_a_frozen_child_is_killed_and_replaced(file_scene, processes):
    arguments = ("worker", APP, "--processes", 1, "--lease", 1.5)
    parent = started(processes.python("-c", IMPATIENT, *arguments, DATABASE_URL=file_scene.url))
    said(parent, "Supervising")
    [frozen] = children(parent)

    os.kill(frozen, signal.SIGSTOP)

    said(parent, f"Worker process {frozen} has been frozen")
    file_scene.succeeded(file_scene.jobs.quick.enqueue("a"))
    assert is_gone(frozen)


def test_a_burst_ends_when_every_child_has_found_nothing_to_do(pg_scene):
    pg_scene.app.enqueue_many([pg_scene.jobs.quick.prepare("a")] * 5)

    parent = pg_scene.worker("--processes", 2, "--burst", "--max-jobs", 2, "--concurrency", 1)

    assert parent.wait(90) == 0
    assert pg_scene.app.monitor.counts()[JobState.SUCCEEDED] == 5
    assert max(Counter(pg_scene.marks("a")).values()) == 2


def test_a_burst_in_which_a_child_died_runs_the_rest_and_fails(file_scene):
    file_scene.jobs.crash.enqueue("crash")
    rest = file_scene.jobs.quick.enqueue("a")

    assert file_scene.worker("--processes", 1, "--burst", "--concurrency", 1).wait(90) == 1
    assert file_scene.job(rest).state is JobState.SUCCEEDED


def test_recycling_interrupts_no_job_and_leaves_no_gap(file_scene):
    long = file_scene.jobs.ahold.enqueue("long")
    file_scene.jobs.quick.enqueue("a")
    parent = file_scene.worker("--max-jobs", 1, "--grace", 0)
    [old] = file_scene.marked("long")
    said(parent, "A new process replaces this one")

    assert file_scene.succeeded(file_scene.jobs.quick.enqueue("b")).output != old
    file_scene.outlives(long, timedelta(seconds=1))
    file_scene.release("long")

    assert file_scene.succeeded(long).attempt == 1
    wait_until(lambda: is_gone(old))


def test_a_child_that_is_being_recycled_still_obeys_a_signal(file_scene):
    long = file_scene.jobs.ahold.enqueue("never")
    file_scene.jobs.quick.enqueue("a")
    parent = file_scene.worker("--max-jobs", 1, "--grace", 0)
    said(parent, "A new process replaces this one")

    parent.terminate()

    assert parent.wait(60) == 0
    assert file_scene.story(long)[-1] == "released"


def test_a_child_that_outgrows_max_memory_is_replaced(file_scene):
    for mebibytes in (0, 300, 0):
        last = file_scene.jobs.swell.enqueue("a", mebibytes)

    file_scene.worker("--max-memory", "300M", "--concurrency", 1)

    file_scene.succeeded(last)
    before, swollen, after = file_scene.marks("a")
    assert before == swollen != after


def test_children_find_what_the_parent_can_import_and_keep_its_environment(file_scene, processes):
    job = file_scene.jobs.environment.enqueue()
    manage = f"import sys; sys.path.append({str(ROOT)!r}); import backwave.cli as c; exit(c.main())"
    arguments = ("worker", APP, "--processes", 1, "--burst", "--group", "default")

    parent = processes.python("-c", manage, *arguments, DATABASE_URL=file_scene.url, PYTHONPATH="x")

    assert parent.wait(90) == 0
    seen = file_scene.job(job).output
    assert seen["PYTHONPATH"] == "x"
    assert "BACKWAVE_SUPERVISOR" not in seen


@pytest.mark.parametrize(
    ("arguments", "fix"),
    [
        (["missing:app"], "There is no module 'missing'"),
        ([APP, "--group", "defualt"], "did you mean 'default'?"),
        ([APP], "Cannot connect to PostgreSQL"),
    ],
)
def test_a_mistake_at_start_up_is_one_sentence_and_no_restart(processes, arguments, fix):
    url = f"postgresql://user:secret@127.0.0.1:{free_port()}/jobs"

    parent = processes.worker(*arguments, "--processes", 3, DATABASE_URL=url)

    assert parent.wait(60) == 1
    [sentence] = parent.output.splitlines()
    assert fix in sentence and "secret" not in sentence


def test_a_worker_warns_of_a_queue_that_looks_misspelt(file_scene):
    worker = file_scene.worker("--burst", "--queues", "defualt,other")

    assert worker.wait(60) == 0
    [warning] = [line for line in worker.output.splitlines() if "WARNING" in line]
    assert warning.endswith("No job is declared on queue 'defualt': did you mean 'default'?")


def test_a_right_that_only_the_first_claim_misses_is_a_mistake_at_start_up(pg_scene):
    pg_scene.jobs.quick.enqueue("a")
    role = f"reader_{uuid.uuid4().hex}"
    with psycopg.connect(pg_scene.url, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {role} LOGIN PASSWORD 'secret'")
        owner.execute(f"GRANT USAGE ON SCHEMA backwave TO {role}")
        owner.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA backwave TO {role}")
        try:
            url = url_with(pg_scene.url, user=role, password="secret")
            parent = pg_scene.worker("--processes", 2, url=url)
            assert parent.wait(60) == 1
        finally:
            owner.execute(f"DROP OWNED BY {role}; DROP ROLE {role}")

    [sentence] = parent.output.splitlines()
    assert "lacks a right" in sentence


def outdate(scene):
    """As a much later release's migration would."""
    change = "INSERT INTO backwave.schema_version (version, serves_from) VALUES (99, 99)"
    if scene.url.startswith("sqlite"):
        with closing(sqlite3.connect(scene.url.removeprefix("sqlite:///"), timeout=60)) as file:
            file.executescript(change.replace(".", "_"))
    else:
        with psycopg.connect(scene.url) as connection:
            connection.execute(change)


def test_a_schema_that_is_migrated_past_the_children_ends_the_supervisor(scene):
    parent = scene.worker("--processes", 1, "--lease", 1)
    said(parent, "Supervising")

    outdate(scene)

    assert parent.wait(60) == 1
    assert re.search("The supervisor stops.*version 99", parent.output)
    assert "Another starts" not in parent.output


def test_a_replacement_that_meets_such_a_schema_ends_it_after_the_running_jobs(file_scene):
    job = file_scene.jobs.ahold.enqueue("a")
    parent = started(file_scene.worker("--processes", 2, "--lease", 600, "--health-port", 0), 2)
    [holder] = file_scene.marked("a")
    [idle] = set(children(parent)) - {holder}
    outdate(file_scene)

    os.kill(idle, signal.SIGKILL)

    wait_until(lambda: re.search("The supervisor stops.*version 99", parent.output))
    assert probe(health_port(parent), "/live") == 503
    file_scene.release("a")
    assert parent.wait(60) == 1
    assert file_scene.story(job) == ["pending", "leased", "succeeded"]


def test_replacements_that_keep_failing_to_start_end_the_supervisor(file_scene, processes):
    module = processes.folder / "deployed.py"
    module.write_text("from tests.faults.subject import app")
    arguments = ("worker", "deployed:app", "--processes", 1)
    parent = processes.python("-c", IMPATIENT, *arguments, DATABASE_URL=file_scene.url)
    said(parent, "Supervising")
    module.write_text("raise RuntimeError('a bad deploy')")

    os.kill(*children(parent), signal.SIGKILL)

    assert parent.wait(60) == 1
    assert re.search("The supervisor stops.*RuntimeError: a bad deploy", parent.output)
    assert "which makes 2 in a row" in parent.output


def test_replacements_that_cannot_reach_the_database_are_tried_until_it_is_back(
    pg_scene, pg_server, processes
):
    parent = processes.python(
        "-c", IMPATIENT, "worker", APP, "--processes", 1, DATABASE_URL=pg_scene.url
    )
    said(parent, "Supervising")
    allow = f"ALTER DATABASE {pg_scene.url.rpartition('/')[2].partition('?')[0]} ALLOW_CONNECTIONS"
    with psycopg.connect(pg_server, autocommit=True) as server:
        server.execute(f"{allow} false")
        os.kill(*children(parent), signal.SIGKILL)
        said(parent, "exited with status 1. Another starts", times=2)
        server.execute(f"{allow} true")

    pg_scene.succeeded(pg_scene.jobs.quick.enqueue("a"))
    assert parent.poll() is None


def test_replacements_whose_login_is_refused_end_the_supervisor(pg_scene, processes):
    role = f"worker_{uuid.uuid4().hex}"
    url = url_with(pg_scene.url, user=role, password="secret")
    with psycopg.connect(pg_scene.url, autocommit=True) as owner:
        owner.execute(f"CREATE ROLE {role} SUPERUSER LOGIN PASSWORD 'secret'")
        try:
            arguments = ("worker", APP, "--processes", 1)
            parent = processes.python("-c", IMPATIENT, *arguments, DATABASE_URL=url)
            said(parent, "Supervising")
            owner.execute(f"ALTER ROLE {role} NOLOGIN")
            os.kill(*children(parent), signal.SIGKILL)
            assert parent.wait(60) == 1
        finally:
            owner.execute(f"DROP ROLE {role}")

    assert re.search("The supervisor stops.*not permitted to log in", parent.output)


def test_a_size_that_cannot_be_read_is_a_usage_error(processes):
    worker = processes.worker(APP, "--max-memory", "lots")

    assert worker.wait(60) == 2
    assert "such as 512M" in worker.output
