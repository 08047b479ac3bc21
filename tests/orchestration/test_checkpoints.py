"""A step that is stored does not run again, whatever becomes of the attempt or of the code."""

import asyncio
import functools
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Literal, Self

import pydantic
import pytest
from typing_extensions import TypeAliasType

from backwave import (
    App,
    Bounds,
    CheckpointError,
    InvalidArguments,
    NoOpenTransaction,
    NotFound,
    OperationRefused,
    Retry,
    StaleLease,
    StoreUnavailable,
    current_job,
)
from backwave.store.base import engine_of
from backwave.testing import Harness
from support.apps import working
from support.waiting import wait_until

ONCE = Retry(max_attempts=1)
DAY = timedelta(days=1)


@dataclass
class Price:
    amount: Decimal
    at: datetime


class Draft(pydantic.BaseModel):
    title: str
    note: str | None = None


def failing_at_first():
    if current_job().attempt == 1:
        raise ConnectionError


def error_of(app, h, handler):
    """Why a job was dead-lettered at its first attempt."""
    job = app.job("wrong")(handler).enqueue()
    h.run()
    info = app.monitor.job(job)
    assert (info.state, info.attempt) == ("dead_lettered", 1)
    return info.error


def test_a_later_attempt_gets_what_the_first_got_without_the_call(app, h):
    calls, seen = [], []
    price = Price(Decimal("1.50"), datetime(2027, 1, 1, tzinfo=UTC))

    def quote(key, *, fn) -> Price:
        calls.append((key, fn))
        return price

    def draft() -> "list[Draft]":
        return [Draft(title='é\0"')]

    @app.job("order")
    def order():
        job = current_job()
        seen.append(
            [
                job.checkpoint("quote", quote, key=1, fn=2),
                job.checkpoint("partial", functools.partial(quote, 3), fn=4),
                job.checkpoint("draft", draft),
                job.checkpoint("nothing", calls.append, "once"),
                job.checkpoint("untyped", lambda: (1, Decimal(2))),
                job.checkpoint("class", Decimal, "3.0"),
                job.checkpoint("large", lambda: "x" * 100_000),
            ]
        )
        failing_at_first()

    job = order.enqueue()
    h.advance(DAY)
    assert app.monitor.job(job).state == "succeeded"
    assert calls == [(1, 2), (3, 4), "once"]
    assert seen == [[price, price, draft(), None, [1, "2"], Decimal(3), "x" * 100_000]] * 2
    assert seen[0][0] is not price
    assert seen[1][2][0].model_fields_set == {"title"}


class Tagged(Draft):
    kind: Literal["tagged"] = "tagged"

    def twice(self) -> list[Self | None]:
        return [self, None]


def test_a_result_may_be_annotated_with_self_an_alias_or_a_local_class(app, h):
    @dataclass
    class Local:
        n: int

    def local() -> "Local":
        return Local(1)

    def aliased(value) -> list[TypeAliasType("Either", Tagged | Price)]:
        return [value]

    def data(value) -> pydantic.JsonValue:
        return value

    tagged, nested, seen = Tagged(title="t"), {"a": [1, 1.5, {"b": [None, True, "c"]}]}, []

    @app.job("typed")
    def typed():
        step = current_job().checkpoint
        seen.append(step("base", Draft.model_validate, {"title": "t"}))
        seen.append(step("sub", Tagged.model_validate, {"title": "t"}))
        seen.extend([step("twice", tagged.twice), step("local", local)])
        seen.extend([step("alias", aliased, tagged), step("data", data, nested)])

    typed.enqueue()
    h.run()
    assert seen == [Draft(title="t"), tagged, [tagged, None], Local(1), [tagged], nested]


def test_a_secret_is_refused_and_not_replaced_by_asterisks():
    class Grant(pydantic.BaseModel):
        token: pydantic.SecretStr

    def handler():
        job = current_job()
        job.checkpoint("stars", Draft, title="*" * 20)
        with pytest.raises(InvalidArguments, match=r"`Grant\.token` .* is a secret"):
            app.signal(job.id, "grant", Grant(token="hunter2"))
        job.checkpoint("grant", Grant, token="hunter2")

    with Harness(app := App("sqlite:///unused.db"), raise_errors=False) as h:
        assert "'grant' has a result, but it cannot be stored: `Grant.token`" in error_of(
            app, h, handler
        )


def test_a_step_on_a_bare_thread_has_the_current_job(app, h):
    @app.job("threads")
    def threads():
        job = current_job()
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(job.checkpoint, "id", lambda: current_job().checkpoint_id).result()

    job = threads.enqueue()
    h.run()
    assert uuid.UUID(app.monitor.job(job).output).version == 5


def test_a_deploy_may_add_drop_and_reorder_steps(app, h):
    ran = []

    @app.job("steps")
    def steps():
        job = current_job()
        keys = "abc" if job.attempt == 1 else "dca"
        got = [job.checkpoint(key, lambda key=key: ran.append(key) or key * 2) for key in keys]
        failing_at_first()
        return got

    job = steps.enqueue()
    h.advance(DAY)
    assert (ran, app.monitor.job(job).output) == (list("abcd"), ["dd", "cc", "aa"])


def test_an_exception_is_not_stored_and_the_id_stays(app, h):
    ids = []

    def charge():
        ids.append(current_job().checkpoint_id)
        if len(ids) < 3:
            raise ConnectionError

    @app.job("pay")
    def pay():
        job = current_job()
        try:
            job.checkpoint("charge", charge)
        except ConnectionError:
            job.checkpoint("charge", charge)
        job.checkpoint("other", charge)

    pay.enqueue()
    h.advance(DAY)
    pay.enqueue()
    h.run()
    assert ids[0] == ids[1] == ids[2] == str(uuid.UUID(ids[0]))
    assert len({*ids}) == len(ids[2:]) == 4


async def nothing():
    pass


def wrong_type() -> int:
    return "seven"


def unresolved() -> "Nowhere":  # noqa: F821
    raise AssertionError("It must not be called.")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda job: [job.checkpoint("a", int) for _ in "12"], "'a' was used twice"),
        (lambda job: job.checkpoint("a", job.sleep, "b", 1), "'b' is inside checkpoint 'a'"),
        (lambda job: job.checkpoint("k" * 256, int), "at most 255"),
        (lambda job: job.checkpoint(7, int), "must be a string"),
        (lambda job: job.checkpoint("a", 7), "needs a function, not int"),
        (lambda job: job.checkpoint(abs, 7), "needs a key first"),
        (lambda job: job.receive("a", DAY), "write timeout="),
        (lambda job: job.gather("a", 7), "The calls must be a list"),
        (lambda job: job.checkpoint("a", nothing), "use `acheckpoint`"),
        (lambda job: job.checkpoint("a", wrong_type), "does not fit its function's return"),
        (lambda job: job.checkpoint("a", unresolved), "'Nowhere' is not defined"),
        (lambda job: job.checkpoint("a", lambda: object()), "cannot be stored as JSON"),
        (lambda job: job.checkpoint("a", lambda: "x" * 2**20), "max_checkpoint_bytes is 1048576"),
        (lambda job: job.checkpoint_in(None, "a", int), "needs a transaction"),
        (lambda job: job.checkpoint_id, "only inside a checkpoint"),
        (lambda job: job.sleep("a", -1), "between zero and"),
        (lambda job: job.sleep("a", datetime(2030, 1, 1)), "naive datetime"),
    ],
)
def test_a_mistake_dead_letters_the_job_and_names_the_fix(steps, message):
    app = App("sqlite:///:memory:")
    with Harness(app, raise_errors=False) as h:
        assert message in error_of(app, h, lambda: steps(current_job()))


def test_the_number_of_checkpoints_is_bounded_across_attempts(make_store):
    app = App(make_store(bounds=Bounds(max_checkpoints_per_job=3)))
    ran = []

    @app.job("many")
    def many():
        job = current_job()
        for key in "ab" if job.attempt == 1 else "acd":
            job.checkpoint(key, ran.append, key)
        failing_at_first()

    with Harness(app, store=app.store, raise_errors=False) as h:
        job = many.enqueue()
        h.advance(DAY)
        assert "max_checkpoints_per_job" in app.monitor.job(job).error
    assert ran == list("abc")


@pytest.mark.parametrize(
    ("later", "message"),
    [
        (lambda job: job.sleep("a", 1), "as a checkpoint, and it is now a sleep"),
        (lambda job: job.checkpoint("a", wrong_type), "retry the job from that checkpoint"),
    ],
)
def test_a_key_that_changes_its_meaning_is_refused(app, h, later, message):
    @app.job("changed")
    def changed():
        job = current_job()
        if job.attempt > 1:
            return later(job)
        job.checkpoint("a", str)
        raise ConnectionError

    job = changed.enqueue()
    h.advance(DAY)
    info = app.monitor.job(job)
    assert (info.state, info.attempt, message in info.error) == ("dead_lettered", 2, True)


def test_an_operators_retry_resumes_or_starts_over(app, h):
    ran = []

    @app.job("stuck", retry=ONCE)
    def stuck():
        for key in "abc":
            current_job().checkpoint(key, ran.append, key)
        raise ConnectionError

    job = stuck.enqueue()
    h.run()
    app.admin.retry(job)
    with pytest.raises(OperationRefused, match="is pending"):
        app.admin.retry(job, from_checkpoint="a")
    h.run()
    assert ran == list("abc")
    with pytest.raises(NotFound, match="has no checkpoint 'x': choose from 'a', 'b', 'c'"):
        app.admin.retry(job, from_checkpoint="x")
    app.admin.retry(job, from_checkpoint="b")
    h.run()
    assert ran == list("abcbc")


@pytest.mark.parametrize("is_async", [False, True])
def test_concurrent_steps_share_commits(make_app, monkeypatch, is_async):
    app = make_app()
    backend, commits, done = engine_of(app.store).raw_backend, [], []
    save = backend.save_checkpoints

    def slow_save(now, steps):
        wait_until(lambda: len(done) == 20)
        commits.append(len(steps))
        return save(now, steps)

    monkeypatch.setattr(backend, "save_checkpoints", slow_save)

    def square(n) -> int:
        done.append(n)
        return n * n

    def on_threads():
        step = current_job().checkpoint
        with ThreadPoolExecutor(20) as pool:
            steps = [pool.submit(copy_context().run, step, f"{n}", square, n) for n in range(20)]
        return [step.result() for step in steps]

    async def on_tasks():
        step = current_job().acheckpoint
        return await asyncio.gather(*(step(f"{n}", square, n) for n in range(20)))

    job = app.job("squares")(on_tasks if is_async else on_threads).enqueue()
    with working(app):
        assert app.wait(job, 60).output == [n * n for n in range(20)]
    assert sum(commits) == 20
    assert len(commits) < 10


@pytest.mark.parametrize("is_async", [False, True])
def test_a_result_outlasts_an_outage(app, h, monkeypatch, is_async):
    backend, ran = engine_of(app.store).raw_backend, []
    save, outages = backend.save_checkpoints, [StoreUnavailable()] * 2

    def lose_the_reply(now, steps):
        refused = save(now, steps)
        if outages:
            raise outages.pop()
        return refused

    monkeypatch.setattr(backend, "save_checkpoints", lose_the_reply)

    async def on_the_loop():
        await current_job().acheckpoint("a", ran.append, 1)

    handler = on_the_loop if is_async else lambda: current_job().checkpoint("a", ran.append, 1)
    job = app.job("paid", retry=ONCE)(handler).enqueue()
    h.run()
    assert (app.monitor.job(job).state, ran, outages) == ("succeeded", [1], [])


def test_an_attempt_that_lost_its_lease_stores_and_starts_nothing(make_app, clock):
    app = make_app(clock=clock)
    child, raised, ran = app.job("child")(lambda: None), [], []

    def outlive_the_lease():
        ran.append(current_job().attempt)
        if ran == [1]:
            clock.advance(hours=1)
            wait_until(lambda: app.monitor.job(job).state == "succeeded")
        return current_job().attempt

    @app.job("slow")
    def slow():
        job = current_job()
        try:
            return job.checkpoint("a", outlive_the_lease)
        except StaleLease as error:
            with pytest.raises(StaleLease):
                job.gather("children", [child.prepare()])
            raised.append(error)

    job = slow.enqueue()
    with working(app):
        wait_until(lambda: raised)
    assert (app.monitor.job(job).output, ran) == (2, [1, 2])
    assert [row.value for row in engine_of(app.store).backend.checkpoints(job.job_id)] == ["2"]
    assert not app.monitor.jobs(name="child")


def test_a_step_that_was_told_to_stop_is_not_stored_and_no_other_starts(make_app):
    app = make_app()
    began, ran = threading.Event(), []

    def until_cancelled():
        began.set()
        wait_until(lambda: current_job().cancelled)
        return "half"

    @app.job("long", timeout=0.2, retry=ONCE)
    def long():
        try:
            current_job().checkpoint("a", until_cancelled)
        finally:
            current_job().checkpoint("b", ran.append, "b")

    job = long.enqueue()
    with working(app):
        assert "timed out" in app.wait(job, 60).error
    assert (engine_of(app.store).backend.checkpoints(job.job_id), ran) == ([], [])


@pytest.mark.parametrize("commits", [True, False])
def test_checkpoint_in_commits_with_the_effect_or_not_at_all(app, h, tx, commits):
    tx.execute("CREATE TABLE paid (attempt integer)")
    tx.commit()

    def pay() -> int:
        tx.execute(f"INSERT INTO paid VALUES ({current_job().attempt})")
        return current_job().attempt

    @app.job("pay")
    def once():
        paid_in = current_job().checkpoint_in(tx, "pay", pay)
        if commits or current_job().attempt > 1:
            tx.commit()
        tx.rollback()
        failing_at_first()
        return paid_in

    job = once.enqueue()
    h.advance(DAY)
    expected = 1 if commits else 2
    assert app.monitor.job(job).output == expected
    assert tx.execute("SELECT * FROM paid").fetchall() == [(expected,)]


def test_checkpoint_in_refuses_autocommit_before_the_effect(app, h, tx):
    setattr(tx, *(("autocommit", True) if hasattr(tx, "pgconn") else ("isolation_level", None)))
    ran = []

    @app.job("pay")
    def pay():
        with pytest.raises(NoOpenTransaction):
            current_job().checkpoint_in(tx, "pay", ran.append, 1)

    job = pay.enqueue()
    h.run()
    assert (app.monitor.job(job).state, ran) == ("succeeded", [])


def test_nothing_comes_after_complete_in(app, h, tx):
    @app.job("done")
    def done():
        current_job().complete_in(tx, "kept")
        with pytest.raises(CheckpointError, match="after complete_in"):
            current_job().sleep("late", 1)
        tx.commit()

    job = done.enqueue()
    h.run()
    assert app.monitor.job(job).output == "kept"
