"""A service in Node.js enqueues and signals through node-postgres."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from backwave import App, PostgresStore, current_job
from tests.test_docs import ROOT, examples

NODE = Path(__file__).parent / "node"


@pytest.fixture
def app(pg_dsn):
    with PostgresStore(pg_dsn) as store:
        app = App(store)

        @app.job("send-receipt")
        def send_receipt(order_id: int) -> int:
            return order_id

        yield app


@pytest.fixture
def node(pg_dsn):
    assert (NODE / "node_modules").exists(), "These tests need node-postgres: run make test-extra."

    def run(*arguments):
        environment = os.environ | {"DATABASE_URL": pg_dsn}
        command = ["node", *map(str, arguments)]
        return json.loads(subprocess.check_output(command, cwd=NODE, env=environment, timeout=60))

    return run


def test_the_example_in_the_docs_enqueues_once(app, node):
    page = examples(ROOT / "docs" / "other-languages.md")
    [code] = [code for language, _, code in page if language == "js"]
    first, second = (node("--input-type=module", "--eval", code) for _ in range(2))
    app.run(burst=True)
    assert [(job.id, job.output) for job in app.monitor.jobs()] == [(first, 7)]
    assert second == first


def test_the_drivers_own_values_serve_as_parameters(app, node):
    @app.job("review", queue="mail")
    def review() -> str:
        return current_job().receive("review", dict[str, str])["note"]

    waiting = review.enqueue().job_id
    app.run(burst=True)
    answers = node("transactions.mjs", waiting)
    app.run(burst=True)

    job = app.monitor.job(int(answers["object"]))
    assert (job.queue, job.priority, job.tags) == ("mail", -3, ("é", 'a"b'))
    assert (job.due_at.timestamp(), job.cost) == (1e9, {"tokens": 5})
    assert (answers["signal"], answers["refusal"]) == ("ok", "22P02")
    outputs = {job.id: job.output for job in app.monitor.jobs()}
    assert outputs == {waiting: "a\nb\0", job.id: 2, int(answers["pretty"]): 3}
