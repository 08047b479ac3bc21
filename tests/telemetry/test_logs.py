"""Log records that carry their job."""

import asyncio
import logging

import pytest

from backwave import App, JobLogFilter, Retry, current_job

APPLICATION = """
import logging, os
from backwave import App

if layout := os.environ["LAYOUT"]:
    logging.basicConfig(format=layout)

app = App("sqlite:///jobs.db")

@app.job("greet")
def greet() -> None:
    logging.getLogger("shop").warning("hello")

greet.enqueue()
"""


@pytest.fixture
def logged(caplog):
    caplog.handler.addFilter(stamp := JobLogFilter())
    yield lambda: {(x.getMessage(), x.job_id, x.job_name, x.job_attempt) for x in caplog.records}
    caplog.handler.removeFilter(stamp)


def test_records_carry_the_job_that_logged_them(logged):
    app, log = App("sqlite:///:memory:"), logging.getLogger("shop").warning
    together = asyncio.Barrier(2)

    @app.job("plain", retry=Retry(backoff=0))
    def plain() -> None:
        log("plain")
        if current_job().attempt == 1:
            raise ValueError

    @app.job("async")
    async def awaited(word: str) -> None:
        await together.wait()
        log(word)
        await asyncio.to_thread(log, f"{word} in a thread")

    async def work():
        async with app.worker():
            for result in results:
                await app.await_job(result, 60)

    results = [plain.enqueue(), awaited.enqueue("a"), awaited.enqueue("b")]
    asyncio.run(work())
    app.close()
    log("outside")
    log("their own", extra={"job_id": "theirs"})
    assert logged() == {
        ("plain", 1, "plain", 1),
        ("Attempt 1 at job 1 ('plain') failed, and runs again in 0 s.", 1, "plain", 1),
        ("plain", 1, "plain", 2),
        ("a", 2, "async", 1),
        ("a in a thread", 2, "async", 1),
        ("b", 3, "async", 1),
        ("b in a thread", 3, "async", 1),
        ("outside", None, None, None),
        ("their own", "theirs", None, None),
    }


@pytest.mark.parametrize(
    ("layout", "line"),
    [
        ("", "[job 1 'greet', attempt 1] hello"),
        ("%(job_name)s/%(job_id)s/%(job_attempt)s %(message)s", "greet/1/1 hello"),
    ],
)
def test_the_worker_command_needs_no_set_up(processes, tmp_path, layout, line):
    (tmp_path / "shop.py").write_text(APPLICATION)
    process = processes.worker("shop:app", "--burst", LAYOUT=layout)
    assert process.wait(60) == 0
    assert line in process.output
    assert "Logging error" not in process.output


def test_a_handlers_line_names_its_shard(processes, tmp_path):
    sharded = APPLICATION.replace('"sqlite:///jobs.db"', '{x: f"sqlite:///{x}.db" for x in "ab"}')
    (tmp_path / "shop.py").write_text(sharded.replace(".enqueue", ".using(shard='b').enqueue"))
    process = processes.worker("shop:app", "--burst", LAYOUT="")
    assert process.wait(60) == 0
    assert "[job 1 'greet' of shard 'b', attempt 1] hello" in process.output
