"""backwave.exe, as pip installs it from the wheel."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx

from backwave import App
from support.waiting import wait_until

SHOP = """
import os
from backwave import App

app = App(os.environ["DATABASE_URL"])

@app.job("greet", queue="郵便")
def greet(name: str) -> str:
    return f"Grüße, {name}"
"""


def test_a_job_goes_from_the_command_line_to_the_dashboard(database_url, processes):
    (processes.folder / "shop.py").write_text(SHOP, encoding="utf-8")

    def backwave(*arguments):
        command = [Path(sys.executable).with_name("backwave.exe"), *arguments]
        options = {"cwd": processes.folder, "env": os.environ | {"DATABASE_URL": database_url}}
        done = subprocess.run(command, capture_output=True, encoding="cp1252", **options)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    backwave("migrate", database_url)
    backwave("enqueue", "shop:app", "greet", '["世界"]')
    backwave("worker", "shop:app", "--burst", "--processes", "2")
    assert json.loads(backwave("jobs", "list", database_url, "--json"))[0]["state"] == "succeeded"
    # A pipe has the system's code page, which lacks most characters.
    assert r"Grüße, \u4e16\u754c" in backwave("jobs", "show", database_url, "1")
    assert r"\u90f5\u4fbf" in backwave("status", database_url)

    server = processes.python("-m", "backwave", "dashboard", database_url, "--port", 0)
    url = wait_until(lambda: re.search(r"http://\S+", server.output))[0]
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as browser:
        assert "Grüße, 世界" in browser.get("jobs/1").text
        assert browser.get("static/frame.css").status_code == 200
        assert "郵便" in browser.get("metrics").text
    server.press_ctrl_c()
    assert server.wait(60) == 0
    assert "Traceback" not in server.output


def test_a_sqlite_url_takes_a_drive_in_each_of_its_spellings(tmp_path):
    file = tmp_path / "my jobs.db"
    urls = [
        f"sqlite:///{file}",
        f"sqlite:///{file.as_posix()}",
        f"sqlite:///{file.as_uri()}?uri=true",
    ]
    for count, url in enumerate(urls, 1):
        app = App(url)
        assert app.job("nothing")(lambda: None).enqueue().job_id == count
        app.close()
    file.unlink()  # Windows refuses while a connection is open.
