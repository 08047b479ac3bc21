"""Mistakes in set-up are named at once, and importing an app costs nothing."""

import asyncio
import socket
import sqlite3
import subprocess
import sys
import traceback
from datetime import datetime
from functools import partial

import psycopg
import pytest

import backwave
from backwave import (
    App,
    BackwaveError,
    Bounds,
    ConfigurationError,
    Jobs,
    PostgresStore,
    Retention,
    Retry,
    SQLiteStore,
    StoreUnavailable,
    Strict,
    Weighted,
    WorkerGroup,
)
from support.postgres import free_port, url_with
from support.waiting import wait_until
from tests.engine.stories import echo_job, stored

MEMORY = "sqlite:///:memory:"
GROUP = WorkerGroup("twin", Strict("default"))
PASSWORD = "hunter2"

MISTAKES = {
    "App needs a store": lambda: App(),
    "App needs a store: pass": lambda: App(""),
    "not a database URL": lambda: App("jobs.db"),
    "three slashes": lambda: App("sqlite://jobs.db"),
    "cannot use mode=ro": lambda: App("sqlite:///file:jobs.db?mode=ro&uri=true"),
    "needs a store: pass a URL": lambda: App(sqlite3.connect(":memory:")),
    "returned str": lambda: App(lambda: MEMORY).store,
    "has no jobs": lambda: App(MEMORY).run(),
    "Two groups are named 'twin'": lambda: App(MEMORY, groups=[GROUP, GROUP]),
    "Two jobs are named 'echo'": lambda: [echo_job(app) for app in [App(MEMORY)] * 2],
    "needs a wire name": lambda: App(MEMORY).job(print),
    "app.include": lambda: echo_job(Jobs()).enqueue(),
    "naive datetime": lambda: echo_job(App(MEMORY, clock=datetime.now)).enqueue(),
    r"must be a Retry, not int: write retry=Retry\(max": lambda: echo_job(App(MEMORY), retry=3),
    "timeout must be more than zero": lambda: echo_job(App(MEMORY), timeout=0),
    "max_attempts must be at least 1": lambda: Retry(max_attempts=0),
    "at least one queue": lambda: Strict(),
    "must be a string": lambda: Strict(["a", "b"]),
    "weight of queue 'a'": lambda: Weighted({"a": 0}),
    "must be Strict": lambda: WorkerGroup("g", ["a"]),
    "concurrency must be at least 1": lambda: WorkerGroup("g", Strict("a"), concurrency=0),
    "must be a HistoryPolicy": lambda: SQLiteStore(":memory:", history="off"),
    "did you mean 'groups'": lambda: App(MEMORY, group=[]),
    "did you mean 'timeout'": lambda: echo_job(App(MEMORY), timeuot=1),
    "did you mean 'delay'": lambda: echo_job(App(MEMORY)).using(dealy=1),
    "did you mean 'max_attempts'": lambda: Retry(attempts=1),
    "did you mean 'auto_migrate'": lambda: PostgresStore("dbname=x", automigrate=True),
    "did you mean 'concurrency'": lambda: WorkerGroup("g", Strict("a"), concurency=1),
    "did you mean 'max_parents'": lambda: Bounds(max_parent=1),
    "did you mean 'succeeded'": lambda: Retention(succeded=1),
}


@pytest.mark.parametrize("says", MISTAKES)
def test_a_mistake_in_set_up_names_its_fix(says):
    with pytest.raises(ConfigurationError, match=says) as raised:
        MISTAKES[says]()
    assert "\n" not in str(raised.value)


def test_an_option_that_is_passed_as_an_argument_is_pointed_to_using():
    @App(MEMORY).job("remind")
    def remind(delay: int) -> None: ...

    with pytest.raises(backwave.InvalidArguments, match=r"job\.using\(tx=\.\.\.\)"):
        remind.enqueue(delay=1, tx=None)
    with pytest.raises(backwave.InvalidArguments, match=r"argument 'text'\.$"):
        remind.enqueue(delay=1, text="")


def test_every_exported_error_is_a_backwave_error():
    exported = [getattr(backwave, name) for name in backwave.__all__]
    errors = [each for each in exported if isinstance(each, type) and issubclass(each, Exception)]
    others = {error.__name__ for error in errors if not issubclass(error, BackwaveError)}
    assert others == {"PermanentFailure", "RetryAfter", "Snooze"}


@pytest.mark.parametrize(
    "dsn",
    [
        f"postgresql://me:{PASSWORD}@127.0.0.1:port/db",
        f"postgresql://me:a@{PASSWORD}@127.0.0.1/db",
        f"postgresql://me:{PASSWORD}/a@127.0.0.1/db",
        f"postgresql://me:12/{PASSWORD}@127.0.0.1/db",
        f"postgresql://me:a@{PASSWORD}/b@127.0.0.1/db",
        f"postgresql://me:{PASSWORD}%zz@127.0.0.1/db",
        f"postgresql://me:{PASSWORD}@127.0.0.1/db?sslmod=require",
        f"host=127.0.0.1 password=a {PASSWORD}",
        f"mysql://me:{PASSWORD}@127.0.0.1/db",
    ],
)
def test_a_malformed_dsn_is_refused_before_any_connection_and_never_quoted(dsn):
    with pytest.raises(ConfigurationError, match="postgresql://USER@HOST") as raised:
        App(dsn)
    assert PASSWORD not in "".join(traceback.format_exception(raised.value))


def test_a_server_that_cannot_be_used_gives_one_sentence_without_the_password(pg_server, caplog):
    def enqueue_on_a_loop(job):
        asyncio.run(job.aenqueue())

    for says, wrong in {
        "refused": {"host": "127.0.0.1", "port": free_port()},
        "nobody_here": {"user": "nobody_here"},
    }.items():
        app = App(url_with(pg_server, password=PASSWORD, **wrong))
        echo = echo_job(app)
        for use in (echo.enqueue, app.monitor.counts, app.run, partial(enqueue_on_a_loop, echo)):
            with pytest.raises(StoreUnavailable, match=f"{says}.*check the DSN") as raised:
                use()
            assert "\n" not in str(raised.value)
            shown = [*traceback.format_exception(raised.value), repr(app.store), caplog.text]
            assert PASSWORD not in "".join(shown)


def test_a_dsn_may_be_a_url_pairs_or_a_sqlalchemy_url(pg_app, pg_dsn):
    echo_job(pg_app).enqueue()
    pairs = psycopg.conninfo.make_conninfo(**psycopg.conninfo.conninfo_to_dict(pg_dsn))
    for scheme in ("postgres", "postgresql+asyncpg", None):
        app = App(pg_dsn.replace("postgresql", scheme, 1) if scheme else pairs)
        assert stored(app) == 1
        app.close()


def test_jobs_declared_apart_are_adopted_even_after_the_include(memory_app):
    jobs = Jobs()
    early = echo_job(jobs, "early")
    memory_app.include(jobs)
    late = echo_job(jobs, "late")
    early.enqueue(1)
    late.enqueue(2)
    memory_app.run(burst=True)
    assert early.ran + late.ran == [1, 2]
    echo_job(rival := Jobs(), "early")
    with pytest.raises(ConfigurationError, match="Two jobs"):
        memory_app.include(rival)


def test_importing_an_app_opens_nothing_and_loads_no_command_line_web_or_framework_package(
    tmp_path,
):
    script = """
import sys, threading
from backwave import App, PostgresStore

for store in (sys.argv[1], PostgresStore(sys.argv[1], auto_migrate=True), "sqlite:///jobs.db"):
    app = App(store)
    job = app.job("job")(lambda: None)
    app.schedule("nightly", "0 2 * * *", job.prepare())
    app.observer("watch")(print)
assert threading.active_count() == 1
print(*sys.modules)
"""
    with socket.create_server(("127.0.0.1", 0)) as server:
        dsn = f"postgresql://127.0.0.1:{server.getsockname()[1]}/jobs"
        loaded = subprocess.check_output([sys.executable, "-c", script, dsn], cwd=tmp_path).split()
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert list(tmp_path.iterdir()) == []
    assert b"backwave" in loaded
    assert not set(map(bytes.decode, loaded)) & {
        *("typer", "click", "rich", "backwave.cli"),
        *("starlette", "fastapi", "uvicorn", "jinja2", "backwave.dashboard"),
        *("django", "sqlalchemy", "pydantic", "asyncpg", "psycopg2", "pytest"),
    }


def test_whoever_built_the_store_closes_it(pg_dsn):
    async def use_and_close(store):
        async with store:
            await App(store).monitor.acounts()

    with psycopg.connect(pg_dsn, autocommit=True) as connection:

        def sessions():
            ours = "datname = current_catalog AND application_name = 'backwave'"
            return connection.execute(f"SELECT pid FROM pg_stat_activity WHERE {ours}").fetchall()

        with PostgresStore(pg_dsn, auto_migrate=True) as store:
            stored(borrower := App(store))
            before = wait_until(lambda: len(found := sessions()) == 1 and found)
            borrower.close()
            stored(borrower)
            assert sessions() == before
        wait_until(lambda: not sessions())
        asyncio.run(use_and_close(store))
        wait_until(lambda: not sessions())
        stored(owner := App(pg_dsn))
        owner.close()
        wait_until(lambda: not sessions())


TYPED = """
from typing import Any, assert_type

from backwave import App, Call, ChildFailed, EnqueueResult, current_job

app = App("sqlite:///jobs.db")

@app.job("send")
async def send(order_id: int, note: str = "") -> str:
    return note

async def use() -> None:
    result: EnqueueResult = send.enqueue(7, note="x")
    result = await send.using(delay=3).using(tags=["a"]).aenqueue(order_id=7)
    text: str = await send(7)
    app.enqueue_many([send.prepare(7)])
    send.enqueue("7")  # wrong
    send.enqueue()  # wrong
    send.prepare(7, nte="x")  # wrong
    await send.using(delay=3).aenqueue(7, note=8)  # wrong
    send.using(dealy=3)  # wrong
    number: int = await send(7)  # wrong

@app.job("count")
def count(text: str) -> int:
    return len(text)

async def fetch(number: int) -> bytes:
    return b""

async def durable(bare: Call) -> None:
    job = current_job()
    assert_type(job.checkpoint("a", count, "x"), int)
    assert_type(job.checkpoint_in(object(), "a", count, text="x"), int)
    assert_type(await job.acheckpoint("a", fetch, 1), bytes)
    assert_type(await job.acheckpoint("a", count, "x"), int)
    assert_type(job.receive("a", bool, timeout=3), bool)
    assert_type(await job.areceive("a", list[int]), list[int])
    assert_type(job.receive("a"), Any)
    assert_type(job.gather("a", [count.prepare("x")])[0], int)
    assert_type(list(job.gather("a", [send.prepare(7)])), list[str])
    assert_type(job.gather("a", [count.prepare("x")], return_exceptions=True)[0], int | ChildFailed)
    async for output in await job.agather("a", (send.prepare(n) for n in range(3))):
        assert_type(output, str)
    assert_type(bare, Call[Any])
    mixed: list[Call] = [bare, count.prepare("x"), send.prepare(7)]
    job.gather("a", mixed)
    job.checkpoint("a", count, 7)  # wrong
    await job.acheckpoint("a", fetch)  # wrong
    job.gather("a", [count])  # wrong
    job.sleep("a", "an hour")  # wrong
"""


def test_mypy_knows_the_types_of_enqueues_steps_and_waits(tmp_path):
    (tmp_path / "typed.py").write_text(TYPED)
    # The driver's types play no part here, and reading them would double the time.
    (tmp_path / "mypy.ini").write_text("[mypy]\n[mypy-psycopg.*]\nfollow_imports = skip\n")
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "typed.py"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    flagged = {int(line.split(":")[1]) for line in output.splitlines() if ": error:" in line}
    assert flagged == {n for n, line in enumerate(TYPED.split("\n"), 1) if "# wrong" in line}, (
        output
    )
