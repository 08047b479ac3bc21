"""Annotations that msgspec cannot read alone serve for arguments and outputs."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, NotRequired, TypedDict

import pytest
from pydantic import AwareDatetime, BaseModel, HttpUrl, JsonValue
from typing_extensions import TypeAliasType

from backwave import App, InvalidArguments
from backwave.testing import Harness

NOON = datetime(2027, 1, 1, 12, tzinfo=UTC)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    name: str | None = None


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


@dataclass(frozen=True)
class Home:
    pet: "Cat | Dog"
    guests: list[Cat | Dog] = field(default_factory=list)


class Record(TypedDict):
    pet: Cat | Dog
    former: NotRequired[Cat | Dog]


def echo_of(kind):
    app, seen = App("sqlite:///unused.db"), []

    @app.job("echo")
    def echo(value: kind) -> kind:
        seen.append(value)
        return value

    return app, echo, seen


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Home, Home(Dog(), [Cat(name="Tom")])),
        (list[Home | None], [Home(Cat()), None]),
        (Record, {"pet": Dog()}),
        (TypeAliasType("Pet", Cat | Dog), Dog()),
        (JsonValue, {"a": [1, None]}),
        (AwareDatetime, NOON),
        (dict[str, AwareDatetime | None], {"from": NOON, "to": None}),
        (list[HttpUrl], [HttpUrl("https://example.org/a")]),
    ],
)
def test_a_value_arrives_and_returns_as_it_was(kind, value):
    app, echo, seen = echo_of(kind)
    with Harness(app) as h:
        job = echo.enqueue(value)
        h.run()
        assert seen == [value] == [app.wait(job).output]


def test_a_model_in_such_a_dataclass_keeps_its_unset_fields():
    app, echo, seen = echo_of(Home)
    with Harness(app) as h:
        echo.enqueue(Home(Cat(name=None)))
        h.run()
    assert seen[0].pet.model_fields_set == {"name"}


@pytest.mark.parametrize(
    ("kind", "value"),
    [(AwareDatetime, NOON.replace(tzinfo=None)), (Home, Home(3)), (Record, {"former": Dog()})],
)
def test_a_value_that_does_not_fit_is_refused_by_name(kind, value):
    app, echo, _ = echo_of(kind)
    with Harness(app), pytest.raises(InvalidArguments, match="`value"):
        echo.enqueue(value)
