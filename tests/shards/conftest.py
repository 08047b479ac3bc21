import sqlite3
from contextlib import ExitStack, closing
from types import SimpleNamespace

import psycopg
import pytest

from backwave import App, current_job
from support.postgres import scratch_database


@pytest.fixture
def exits():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def new_database(pg_server, pg_template, exits):
    """Gives the URL of another copy of one migrated template."""
    return lambda: exits.enter_context(scratch_database(pg_server, pg_template))


@pytest.fixture(params=["postgres", "sqlite"])
def urls(request, tmp_path):
    if request.param == "sqlite":
        return {name: f"sqlite:///{tmp_path / name}.db" for name in ("eu", "us")}
    new_database = request.getfixturevalue("new_database")
    return {"eu": new_database(), "us": new_database()}


@pytest.fixture
def connect(exits):
    def connect(url):
        if url.startswith("sqlite:///"):
            link = sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)
        else:
            link = psycopg.connect(url)
        return exits.enter_context(closing(link))

    return connect


@pytest.fixture
def build(exits):
    """An app on these stores, with a job `note` that records where it ran."""

    def build(stores, **options):
        app, ran = App(stores, **options), []
        exits.callback(app.close)

        @app.job("note")
        async def note(value: int = 0) -> int:
            ran.append((current_job().shard, value))
            return value

        def stored():
            return {
                name: [job.arguments.get("value", 0) for job in app.shard(name).monitor.jobs()][
                    ::-1
                ]
                for name in app.shards
            }

        return SimpleNamespace(app=app, note=note, ran=ran, stored=stored)

    return build


@pytest.fixture
def two(build, urls):
    return build(urls)
