"""Arguments and outputs arrive as they were given, or are refused before any SQL."""

import dataclasses
import enum
import math
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import msgspec
import pydantic
import pytest

from backwave import App, ConfigurationError, InvalidArguments, Job
from tests.engine.stories import echo_job, standing


class Size(enum.Enum):
    LARGE = "large"


@dataclasses.dataclass
class Line:
    price: Decimal
    size: Size


class Address(msgspec.Struct):
    id: UUID


class Customer(pydantic.BaseModel):
    since: datetime


class Reading(pydantic.BaseModel):
    value: float


@pytest.fixture
def unreachable(tmp_path):
    """Any SQL would fail with another error: the store's folder does not exist."""
    return App(f"sqlite:///{tmp_path}/missing/jobs.db")


def returning(app, name, kind) -> Job:
    def handler(value):
        handler.got = value
        return value

    handler.__annotations__ = {"value": kind, "return": kind}
    return app.job(name)(handler)


def test_arguments_and_outputs_arrive_as_their_annotated_types(app):
    moment = datetime(2027, 3, 4, 5, 6, 7, 8, tzinfo=UTC)
    values = [
        (list[Line], [Line(Decimal("0.10"), Size.LARGE)]),
        (Address | None, Address(UUID(int=7))),
        (Customer, Customer(since=moment)),
        (dict[int, datetime], {3: moment}),
        (tuple[bytes, Path], (b"\0\xff", Path("a/b"))),
        (frozenset[str], frozenset("ab")),
        (int, 2**70),
        (float, 0.1 + 0.2),
        (str, "NUL \0, two\nlines \u2028 😀 %s ? '; -- \\u0000 backwave.jobs"),
    ]
    handlers = [returning(app, f"kind-{n}", kind) for n, (kind, _) in enumerate(values)]
    jobs = [handler.enqueue(value) for handler, (_, value) in zip(handlers, values, strict=True)]
    app.run(burst=True)

    for handler, job, (_, value) in zip(handlers, jobs, values, strict=True):
        for arrived in (handler.__wrapped__.got, app.monitor.job(job).output):
            assert (type(arrived), arrived) == (type(value), value)


def test_every_kind_of_parameter_is_passed_and_a_job_is_still_a_function(memory_app):
    @memory_app.job("all")
    def every(a: int, /, b: int = 2, *rest: int, c: int, d: int = 4, **more: str):
        """Its own words."""
        return [a, b, list(rest), c, d, more]

    short, long = every.enqueue(1, c=3), every.enqueue(1, 5, 6, 7, c=3, self="x")
    memory_app.run(burst=True)
    assert memory_app.monitor.job(short).output == every(1, c=3) == [1, 2, [], 3, 4, {}]
    assert memory_app.monitor.job(long).output == [1, 5, [6, 7], 3, 4, {"self": "x"}]
    assert every.__doc__ == "Its own words."


@pytest.mark.parametrize(
    ("args", "kwargs", "named"),
    [
        ((), {}, "order"),
        (("7",), {}, "order"),
        ((True,), {}, "order"),
        ((7,), {"order": 7}, "order"),
        ((7,), {"nte": ""}, "nte"),
        ((7, "", 1.0, None, 5), {}, "too many"),
        ((7, None), {}, "note"),
        ((7, "\ud800"), {}, "note"),
        ((7,), {"weight": math.nan}, "weight"),
        ((7,), {"weight": math.inf}, "weight"),
        ((7,), {"extra": [math.nan]}, "extra"),
        ((7,), {"extra": object()}, "extra"),
        ((7,), {"extra": Decimal(1)}, "extra"),
        ((7,), {"extra": {1: 2}}, "extra"),
    ],
)
def test_arguments_that_do_not_fit_raise_one_sentence_that_names_them(
    unreachable, args, kwargs, named
):
    @unreachable.job("ship")
    def ship(order: int, note: str = "", weight: float | None = None, extra=None): ...

    with pytest.raises(InvalidArguments) as raised:
        ship.enqueue(*args, **kwargs)
    shape, _, reason = str(raised.value).partition(": ")
    assert "'ship'" in shape
    assert named in reason
    assert "\n" not in reason


def test_a_payload_may_nest_64_deep_and_may_not_hold_itself(memory_app):
    echo, value, loop = echo_job(memory_app), "[[[ not brackets", []
    for _ in range(63):
        value = [value]
    loop.append(loop)
    assert echo.enqueue(value)
    with pytest.raises(InvalidArguments, match="more than 64 deep"):
        echo.enqueue([value])
    with pytest.raises(InvalidArguments, match="`value`"):
        echo.enqueue(loop)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"tags": ["a\0"]}, "NUL"),
        ({"tags": ["\udc80"]}, "surrogate"),
        ({"tags": [math.nan]}, "must be a string"),
        ({"tags": "vip"}, "list of strings"),
        ({"tags": ["é" * 128]}, "at most 255"),
        ({"tags": map(str, range(65))}, "at most 64"),
        ({"queue": "q" * 256}, "at most 255"),
        ({"queue": ""}, "empty"),
        ({"idempotency_key": "k" * 1025}, "at most 1024"),
        ({"unique_key": 7}, "must be a string"),
        ({"delay": -1}, "between zero and 100 years"),
        ({"delay": math.nan}, "between zero and 100 years"),
        ({"delay": "5"}, "number of seconds"),
        ({"due_at": datetime(2027, 1, 1)}, "naive datetime, which means a different instant"),
        ({"due_at": datetime.now(UTC), "delay": 1}, "not both"),
        ({"after": ["7"]}, "job id"),
        ({"on_parent_failure": "skip"}, "'cancel', 'run'"),
    ],
)
def test_an_option_that_cannot_be_kept_is_refused(unreachable, options, says):
    with pytest.raises(InvalidArguments, match=re.escape(says)):
        echo_job(unreachable).using(**options)


def test_an_output_with_no_json_form_dead_letters_only_its_own_job(app):
    outputs = ["a\0b", "\ud800", math.nan, {"deep": [math.inf]}, Reading(value=math.nan), print]
    give = app.job("give")(lambda index: outputs[index])
    kept, *refused = app.enqueue_many(give.prepare(index) for index in range(len(outputs)))
    app.run(burst=True)

    assert app.monitor.job(kept).output == "a\0b"
    for job in refused:
        assert standing(app, job) == ("dead_lettered", 1, 1)
        assert "cannot be stored as JSON" in app.monitor.job(job).error


def test_a_handler_that_could_never_run_is_refused_where_it_is_declared(unreachable):
    def ambiguous(key: str | UUID): ...

    def generator():
        yield

    for handler, says in [(ambiguous, "change their annotations"), (generator, "`yield`")]:
        with pytest.raises(ConfigurationError, match=says):
            unreachable.job("never")(handler)
