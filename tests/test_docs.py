"""Runs the examples of the README and of each page in docs/, in an empty folder.

| a block's info string   | what happens |
| ---                     | --- |
| `python`                | consecutive ones are joined, and run as one script |
| `python title="a/b.py"` | it is written to that file; any language may have a title |
| `sh title="run"`        | it runs in `sh -e` |
| `text title="output"`   | the last run must have printed these lines; `...` stands for anything |
| `sh title="serve"`      | it starts on a free port, and must answer at the URL it prints |
| `sql title="run"`       | it runs on that database |

`DATABASE_URL` names a new PostgreSQL database, which is migrated for every page but the tutorial.
"""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import psycopg
import pytest

from support.postgres import scratch_database

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted({*ROOT.glob("C*.md"), *ROOT.glob("docs/*.md")})]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[0] == "python" or block[1]]


def shows(printed, sample):
    pattern = ".*".join(map(re.escape, re.split(r"(?m)^\.\.\.\n|\.\.\.", sample)))
    return re.search(f"^{pattern}", printed, re.MULTILINE | re.DOTALL) is not None


def test_an_output_must_match_in_whole_lines_and_in_order():
    assert shows("a\nb 1\nc\nd\n", "b ...\n...\nd\n")
    assert not any(shows("a\nb 1\nc\n", sample) for sample in ("b\n", "1\n", "a\nc\n", "c\na\n"))


def check_serves(command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, **pipes, **options) as server:
        try:
            url = next(url for line in server.stdout for url in re.findall(r"http://\S+/", line))
            with urllib.request.urlopen(url, timeout=60) as reply:
                assert b"backwave" in reply.read()
        finally:
            server.kill()


@pytest.fixture
def pg_dsn(page, pg_server, pg_template):
    with scratch_database(pg_server, None if page.name == "tutorial.md" else pg_template) as dsn:
        yield dsn


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, pg_dsn, tmp_path):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"DATABASE_URL": pg_dsn, "PATH": path}
    script, printed = [], ""

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=150
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def run_script():
        if script:
            (tmp_path / "example.py").write_text("\n".join(script), encoding="utf-8")
            script.clear()
            run(sys.executable, "example.py")

    for language, title, code in examples(page):
        if not title:
            script.append(code)
        elif title == "run":
            run_script()
            if language == "sql":
                with psycopg.connect(pg_dsn, autocommit=True) as connection:
                    connection.execute(code)
            else:
                printed = run("sh", "-ec", code)
        elif title == "output":
            assert shows(printed, code), printed
        elif title == "serve":
            check_serves([*code.split(), "--port", "0"], cwd=tmp_path, env=environment)
        else:
            (tmp_path / title).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / title).write_text(code, encoding="utf-8")
    run_script()


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in LINK.findall(BLOCK.sub("", page.read_text(encoding="utf-8"))):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if not anchor.startswith("backwave."):  # `make docs` makes these, and checks them.
            assert not anchor or anchor in anchors(linked), (target, anchor)


def test_the_readme_lists_every_page():
    linked = {ROOT / target for target, _ in LINK.findall(PAGES[0].read_text(encoding="utf-8"))}
    assert set(PAGES[1:]) <= linked
