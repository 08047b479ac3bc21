"""The catalogue example, run as a user runs it."""

import csv
import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.postgres import free_port

ROOT = Path(__file__).parent.parent
CHECKS = "ok: every file was catalogued\nok: the rolled-back job never ran\n"


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "[bold]files[red]"
    folder.mkdir()
    return folder


def demo(folder, database_url=""):
    return subprocess.run(
        [sys.executable, "-m", "examples.catalogue", folder, "--report", folder.parent / "out.csv"],
        cwd=ROOT,
        env=os.environ | {"DATABASE_URL": database_url},
        capture_output=True,
        text=True,
    )


def catalogued(folder, database_url=""):
    done = demo(folder, database_url)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith(CHECKS)
    with open(folder.parent / "out.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))[1:]
    return done.stdout, {os.path.relpath(path, folder): tuple(rest) for path, *rest in rows}


def test_it_catalogues_more_files_than_a_job_may_have_parents_whatever_their_names(
    folder, database_url
):
    awkward = ["two\nlines", "[/red]", 'a,"b"', "?%s'; --", "é日本", "deep/er/file"]
    expected = {}
    for number, name in enumerate([*awkward, *map(str, range(1_000))]):
        content = b"\xff\x00line\n" * (number % 3)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        expected[name] = (hashlib.sha256(content).hexdigest(), str(number % 3), "")
    (folder / os.fsdecode(b"bad\xff")).touch()
    expected["bad\\xff"] = (hashlib.sha256().hexdigest(), "0", "")
    (folder / "loop").symlink_to(folder)
    (folder / "dangling").symlink_to("nowhere")
    expected["loop"] = expected["dangling"] = ("", "0", "Symbolic link")
    os.mkfifo(folder / "pipe")
    expected["pipe"] = ("", "0", "Not a regular file")

    output, rows = catalogued(folder, database_url)

    assert rows == expected
    assert "Killed worker" in output
    assert "1,010 files hold 1,005 lines; 3 were not read." in output


def test_a_second_run_on_one_database_reports_only_its_own_files_even_if_there_are_none(
    folder, pg_dsn
):
    (folder / "first").touch()
    assert list(catalogued(folder, pg_dsn)[1]) == ["first"]
    (folder / "first").unlink()
    assert catalogued(folder, pg_dsn)[1] == {}


def test_what_cannot_be_opened_is_listed_with_the_reason(folder):
    # Root can open any file, but nobody can open a path that is longer than the system allows.
    parent = os.open(folder, os.O_RDONLY)
    for _ in range(20):
        os.close(os.open("f" * 255, os.O_CREAT, dir_fd=parent))
        os.mkdir("d" * 255, dir_fd=parent)
        parent, above = os.open("d" * 255, os.O_RDONLY, dir_fd=parent), parent
        os.close(above)
    os.close(parent)
    problems = {name[-1]: row[2] for name, row in catalogued(folder)[1].items() if row[2]}
    assert problems == {"f": "File name too long", "d": "File name too long"}


def test_a_missing_folder_is_refused(folder):
    done = demo(folder / "missing")
    assert done.returncode == 2
    assert "missing' is not a folder that you can read" in done.stderr


def test_an_unreachable_server_is_reported_without_a_traceback_or_the_password(folder):
    port = free_port()
    done = demo(folder, f"postgresql://me:hunter2@127.0.0.1:{port}/jobs")
    assert done.returncode == 1
    assert str(port) in done.stderr
    assert "Traceback" not in done.stderr
    assert "hunter2" not in done.stdout + done.stderr
