from __future__ import annotations

import asyncio
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import pydantic
import pytest

from backwave import (
    App,
    ConfigurationError,
    InvalidArguments,
    PermanentFailure,
    Retry,
    RetryAfter,
    Snooze,
)

FORKING = """
import multiprocessing, os, time
from backwave import App

app = App(os.environ["URL"])

@app.job("fork")
def fork():
    context = multiprocessing.get_context("fork")
    started = context.Event()
    child = context.Process(target=lambda: (started.set(), time.sleep(600)))
    child.start()
    started.wait()
    child.terminate()
    child.join()
    return child.exitcode

job = fork.enqueue()
app.run(burst=True)
print("exit code", app.monitor.job(job).output)
"""


def test_a_handler_can_terminate_a_process_that_it_forked(processes, tmp_path):
    process = processes.python("-c", FORKING, URL=f"sqlite:///{tmp_path}/jobs.db")
    assert process.wait(120) == 0
    assert "exit code -15" in process.output


def test_a_task_factory_that_starts_tasks_eagerly_loses_no_outcome(app):
    @app.job("quick")
    async def quick():
        pass

    made = []

    def factory(loop, coroutine, **options):
        made.append(coroutine.__qualname__)
        eagerly = {"eager_start": True} if hasattr(asyncio, "eager_task_factory") else {}
        return asyncio.Task(coroutine, loop=loop, **{**options, **eagerly})

    async def main():
        asyncio.get_running_loop().set_task_factory(factory)
        await app.arun(burst=True)

    job = quick.enqueue()
    asyncio.run(main())
    assert app.monitor.job(job).state == "succeeded"
    assert not [name for name in made if "Handlers" in name]


@pytest.mark.parametrize("signal", [RetryAfter, Snooze])
def test_a_signal_that_has_no_delay_is_an_ordinary_failure(app, signal):
    class Throttled(signal):
        def __init__(self):
            pass

    @app.job("job", retry=Retry(max_attempts=1))
    def job():
        raise Throttled

    result = job.enqueue()
    app.run(burst=True)
    assert app.monitor.job(result).error == "Throttled"


def test_a_signal_counts_when_a_task_group_has_wrapped_it(app):
    async def refuse():
        raise PermanentFailure("no")

    @app.job("job")
    async def job():
        async with asyncio.TaskGroup() as group:
            group.create_task(refuse())

    result = job.enqueue()
    app.run(burst=True)
    assert app.monitor.job(result).error == "PermanentFailure: no"


def test_an_async_hook_around_a_plain_handler_is_entered_and_left_by_one_task(app):
    value, seen = ContextVar("value"), []

    @app.around_job
    @asynccontextmanager
    async def hook(job):
        token = value.set(1)
        try:
            yield
        except ZeroDivisionError as error:
            seen.append(error)
        finally:
            value.reset(token)

    @app.job("divide", retry=Retry(max_attempts=1))
    def divide(by: int):
        return 1 / by

    good, bad = divide.enqueue(1), divide.enqueue(0)
    app.run(burst=True)
    assert app.monitor.job(good).output == 1
    assert app.monitor.job(bad).error == f"ZeroDivisionError: {seen[0]}"


def test_a_postponed_annotation_may_name_a_class_of_the_enclosing_function(app):
    @dataclass
    class Order:
        id: int

    @app.job("echo")
    def echo(orders: list[Order]) -> Order:
        return orders[0]

    result = echo.enqueue([Order(7)])
    app.run(burst=True)
    assert app.monitor.job(result).output == Order(7)


def test_a_handler_whose_signature_cannot_be_read_is_refused_by_name():
    with pytest.raises(ConfigurationError, match="signature of job 'largest'"):
        App("sqlite://").job("largest")(max)


def test_pydantic_faults_are_one_line_without_the_data_and_break_no_listing(app):
    class Account(pydantic.BaseModel):
        number: int

        @pydantic.field_validator("number")
        @classmethod
        def known(cls, number):
            return {1: 1}[number]

    @app.job("open")
    def open_account(like: Account, site=None) -> Account:
        return Account.model_construct(number=2)

    with pytest.raises(InvalidArguments, match="`number`") as refusal:
        open_account.enqueue({"number": "secret"})
    assert "secret" not in str(refusal.value)
    with pytest.raises(InvalidArguments, match="`site`"):
        open_account.enqueue(Account(number=1), pydantic.HttpUrl("https://example.com"))

    open_account.enqueue(Account(number=1))
    app.run(burst=True)
    assert [job.output for job in app.monitor.jobs()] == [{"number": 2}]
