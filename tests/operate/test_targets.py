"""Finding the app or the database, migrating it, and failing in a sentence."""

import re
import sqlite3
import sys
from contextlib import closing

import psycopg
import pytest

from support.postgres import free_port

MODULE = """
from backwave import App

app = App("sqlite:///jobs.db")
number = 7

@app.job("greet")
def greet(name: str) -> None: ...
"""


@pytest.fixture
def project(tmp_path):
    (tmp_path / "billing").mkdir()
    (tmp_path / "billing" / "tasks.py").write_text(MODULE)
    (tmp_path / "billing" / "broken.py").write_text("import missing_library\n")
    yield
    for name in [name for name in sys.modules if name.startswith("billing")]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("biling.tasks:app", "There is no module 'biling': did you mean 'billing'?"),
        ("billing.task:app", "did you mean 'billing.tasks'?"),
        ("elsewhere:app", "can be imported from"),
        ("billing.tasks:ap", "did you mean 'app'?"),
        ("billing:app", "build one there"),
        ("billing.tasks:number", "not a backwave App"),
        ("billing.tasks", "write billing.tasks:app."),
        ("./billing/tasks.py:app", "write billing.tasks:app."),
        ("tasks.py:app", "write tasks:app."),
        ("jobs.db", "write sqlite:///jobs.db."),
        ("sqlite:jobs.db", "sqlite:///"),
        ("sqlite://jobs.db", "three slashes"),
        ("mysql://localhost/shop", "not a database URL that backwave knows"),
        ("", "neither module:attribute nor a URL"),
    ],
)
def test_a_mistyped_target_gives_one_sentence(project, cli, target, message):
    ran = cli("status", target, status=1)
    assert message in ran.err
    assert (ran.out, ran.err.count("\n")) == ("", 1)


def test_an_error_inside_the_users_module_keeps_its_traceback(project, processes):
    process = processes.python("-m", "backwave", "status", "billing.broken:app")
    assert process.wait() == 1
    assert 'broken.py", line 1' in process.output
    assert "No module named 'missing_library'" in process.output


def test_the_program_exits_with_the_commands_status(project, processes):
    run = [
        ["enqueue", "billing.tasks:app", "greet", '["Ada"]'],
        ["status", "nowhere:app"],
        ["stauts"],
    ]
    done, failed, wrong = [processes.python("-m", "backwave", *arguments) for arguments in run]
    assert (done.wait(), failed.wait(), wrong.wait()) == (0, 1, 2)
    assert done.output == "Enqueued job 1.\n"
    assert "Traceback" not in failed.output
    assert "'status'" in wrong.output


def test_the_shell_completes_commands(cli, monkeypatch, capsys):
    monkeypatch.setenv("_BACKWAVE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "backwave jobs re")
    monkeypatch.setenv("COMP_CWORD", "2")
    with pytest.raises(SystemExit):
        cli()
    assert capsys.readouterr().out == "retry\n"


def test_a_host_program_can_fill_in_the_app(project, cli):
    host = {"app": "billing.tasks:app", "name": "manage.py backwave"}
    cli("enqueue", "greet", '["Ada"]', **host)
    assert cli("jobs", "show", 1, "--json", **host).json["arguments"] == {"name": "Ada"}
    usage = cli("jobs", "show", "--help", **host).out
    assert (
        usage.startswith("Usage: manage.py backwave jobs show")
        and "TARGET" not in usage.split("\n")[0]
    )
    assert "TARGET" in cli("jobs", "show", "--help").out.split("\n")[0]


def test_no_failure_shows_a_password(cli):
    url = f"postgresql://ada:hunter2@127.0.0.1:{free_port()}/shop"
    for arguments, status in (
        (["status", url], 1),
        (["doctor", url], 1),
        (["migrate", url.replace("hunter2", "hun@ter/hunter2")], 1),
        (["status", url.partition("//")[2]], 1),
        (["status", f"host=127.0.0.1 port={free_port()} password=hunter2"], 1),
        (["worker", url], 1),
        ([url], 2),
        (["jobs", url], 2),
        (["status", "shop:app", url], 2),
        (["status", f"--dsn={url}"], 2),
        (["jobs", "show", 7, url], 2),
        (["jobs", "list", "shop:app", f"--limit={url}"], 2),
    ):
        ran = cli(*arguments, status=status)
        assert ran.out + ran.err and "hunter2" not in ran.out + ran.err


def test_a_mistyped_sqlite_path_creates_no_file(cli, tmp_path):
    for command in (["status"], ["doctor"], ["jobs", "list"], ["migrate", "--check"]):
        assert "typo.db" in cli(*command, "sqlite:///typo.db", status=1).err
    cli("queues", "pause", "sqlite:///typo.db", "emails", status=1)
    cli("migrate", "--sql", "sqlite:///typo.db")
    assert list(tmp_path.iterdir()) == []


def test_another_programs_sqlite_file_is_left_as_it_is(cli, tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE notes (text)")
    (tmp_path / "empty.txt").touch()
    for file in (tmp_path / "other.db", tmp_path / "empty.txt"):
        before = file.read_bytes()
        assert "backwave migrate" in cli("status", f"sqlite:///{file}", status=1).err
        assert "backwave migrate" in cli("doctor", f"sqlite:///{file}", status=1).out
        assert file.read_bytes() == before


def test_migrate_installs_the_schema_and_check_only_looks(cli, database_url):
    for _ in range(2):
        assert "backwave migrate" in cli("migrate", database_url, "--check", status=1).err
    for _ in range(2):
        assert "up to date" in cli("migrate", database_url).out
    cli("migrate", database_url, "--check")
    cli("migrate", database_url, "--check", "--sql", status=2)


def test_the_printed_sql_needs_no_connection_and_installs_the_schema(cli, pg_dsn, tmp_path):
    nowhere = f"postgresql://127.0.0.1:{free_port()}/none"
    with psycopg.connect(pg_dsn) as connection:
        connection.execute(cli("migrate", nowhere, "--sql", "--schema", "jobs").out)
    cli("migrate", pg_dsn, "--check", "--schema", "jobs")
    cli("status", pg_dsn, "--schema", "jobs")
    cli("status", pg_dsn, status=1)

    with closing(sqlite3.connect(tmp_path / "piped.db")) as file:
        file.executescript(cli("migrate", "sqlite:///piped.db", "--sql").out)
    cli("migrate", "sqlite:///piped.db", "--check")
    assert "no schemas" in cli("status", "sqlite:///piped.db", "--schema", "jobs", status=1).err


def test_wrong_usage_points_to_what_was_meant(cli):
    assert "'jobs show' says why" in cli("why", "shop:app", 1, status=2).err
    assert "'jobs show' says why" in cli("jobs", "why", "shop:app", 1, status=2).err
    assert re.search(r"Usage: .*TARGET.*ID", cli("jobs", "show", 1, status=2).err)
