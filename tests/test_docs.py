"""Runs the examples of the README and of each page in docs/, in an empty folder.

| a block's info string   | what happens |
| ---                     | --- |
| `python`                | consecutive ones are joined, and run as one script |
| `python title="a/b.py"` | it is written to that file; any language may have a title |
| `sh title="run"`        | it runs in `sh -e` |
| `sql title="run"`       | it runs on that database |

`DATABASE_URL` names a migrated PostgreSQL database of the page's own.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import psycopg
import pytest

from backwave.postgres import migrate

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w+)(?: title="([^"]+)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!\w+:)([^)#]*)(?:#([^)]*))?\)")


def examples(page):
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    return [block for block in blocks if block[0] == "python" or block[1]]


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_the_examples_run(page, pg_dsn, tmp_path):
    migrate(pg_dsn)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"DATABASE_URL": pg_dsn, "PATH": path}
    script = []

    def run(*command):
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=150
        )
        assert done.returncode == 0, done.stdout + done.stderr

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
                run("sh", "-ec", code)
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
        assert not anchor or anchor in anchors(linked), (target, anchor)


def test_the_readme_lists_every_page():
    linked = {ROOT / target for target, _ in LINK.findall(PAGES[0].read_text(encoding="utf-8"))}
    assert set(PAGES[1:]) <= linked
