"""Pydantic models, unions and decorated handlers get what a direct call would pass them."""

import dataclasses
import functools
import json
import math
import threading
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, Generic, Literal, TypeVar
from uuid import UUID, uuid4

import pydantic
import pytest
from django.utils.functional import lazystr
from pydantic import AliasChoices, AliasPath, BaseModel, Field, PrivateAttr, SecretStr, v1

from backwave import InvalidArguments
from backwave.core.codec import Codec, encode_plain

T = TypeVar("T")


class Changes(BaseModel, extra="forbid"):
    name: str | None = None
    email: str | None = None
    id: UUID = Field(default_factory=uuid4)


class Page(BaseModel, Generic[T]):
    items: list[T] = []
    by_id: dict[int, T] = {}


class Aliased(BaseModel, extra="forbid"):
    both: int = Field(0, alias="Both")
    written: int = Field(0, serialization_alias="Written")
    read: int = Field(0, validation_alias=AliasChoices("a", "b"))
    deep: int = Field(0, validation_alias=AliasPath("outer", 1))


class Loose(BaseModel, extra="allow", strict=True):
    at: datetime = None
    count: Annotated[int, Field(gt=0)] = 1

    @pydantic.computed_field
    def double(self) -> int:
        return 2 * self.count


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Kitten(Cat):
    age: int = 0


class Old(v1.BaseModel):
    name: str = ""
    id: UUID = v1.Field(default_factory=uuid4, alias="ID")


@pydantic.dataclasses.dataclass
class Parcel:
    changes: Changes
    weight: Annotated[int, Field(gt=0)] = 1


@dataclasses.dataclass
class Card:
    number: str


@dataclasses.dataclass
class Voucher:
    number: str


@dataclasses.dataclass
class Cash:
    amount: Decimal


class Awkward(BaseModel):
    token: SecretStr | None = None
    hidden: str = Field("", exclude=True)
    growing: Annotated[str, pydantic.AfterValidator(lambda text: text and text + "!")] = ""
    rounded: Annotated[float, pydantic.PlainSerializer(lambda number: round(number))] = 0
    anything: Any = None
    _lock: object = PrivateAttr(default_factory=threading.Lock)
    _note: str = PrivateAttr("")

    def noted(self):
        self._note = "hunter2"
        return self


def echo(kind):
    def handler(value):
        return value

    handler.__annotations__ = {"value": kind, "return": kind}
    return handler


def described(value):
    """Unlike `==`, this tells classes apart and shows which fields are set."""
    if isinstance(value, BaseModel | v1.BaseModel):
        given = value.model_fields_set if isinstance(value, BaseModel) else value.__fields_set__
        return type(value), given, described(dict(value))
    if isinstance(value, dict):
        return {key: described(part) for key, part in value.items()}
    if dataclasses.is_dataclass(value):
        return type(value), described(vars(value))
    return list(map(described, value)) if isinstance(value, list) else value


ARRIVING = [
    (Changes, Changes(name="new")),
    (Changes | None, Changes(email=None)),
    (Page[Changes], Page[Changes](by_id={3: Changes(name='"\t:')})),
    (
        Page[Aliased],
        Page[Aliased](items=[Aliased(Both=1, written=2, b=3, outer=[0, 4]), Aliased()]),
    ),
    (pydantic.RootModel[list[Changes]], pydantic.RootModel[list[Changes]]([Changes()])),
    (Loose, Loose(more=[1])),
    (Cat | Dog, Dog()),
    (Cat | Kitten | None, Kitten()),
    (list[Annotated[Cat | Dog, Field(discriminator="kind")]], [Dog(), Cat(kind="cat")]),
    (dict[str, Cat | Dog | int | None], {"a": Dog(), "b": 1, "c": None}),
    (Page[Cat | Dog], Page[Cat | Dog](items=[Dog()])),
    (list[Card | Cash] | None, [Cash(Decimal("1.10")), Card("4")]),
    (Parcel, Parcel(Changes(name="new"))),
    (Old, Old(name="new")),
    (Awkward, Awkward(anything={"a": 1})),
]


def test_models_and_unions_arrive_as_given_as_arguments_and_as_outputs(app):
    jobs = [app.job(f"kind-{n}")(echo(kind)).enqueue(it) for n, (kind, it) in enumerate(ARRIVING)]
    app.run(burst=True)
    for job, (_, value) in zip(jobs, ARRIVING, strict=True):
        assert described(app.monitor.job(job).output) == described(value)


def test_models_in_a_set_keep_their_unset_fields():
    class Point(BaseModel, frozen=True):
        x: int = 0
        y: int = 0

    codec = Codec("job", echo(set[Point]))
    back = codec.decode(codec.encode(({Point(x=1), Point(y=2)},), {}))[1]["value"]
    assert {(it.x, *it.model_fields_set) for it in back} == {(1, "x"), (0, "y")}


def test_the_stored_json_is_the_whole_model_to_any_other_reader():
    value, codec = Changes(name="new"), Codec("job", echo(Changes))
    whole = value.model_dump(mode="json")
    assert json.loads(codec.encode((value,), {})) == {"value": whole}
    assert json.loads(encode_plain(value, "It")) == whole
    assert codec.decode_output(json.dumps(whole)).model_fields_set == {"name", "email", "id"}


@pytest.mark.parametrize(
    ("kind", "value", "says"),
    [
        (Awkward, Awkward(token="hunter2"), "`value.token` (SecretStr) is a secret"),
        (SecretStr, SecretStr("hunter2"), "`value` (SecretStr) is a secret"),
        (Awkward, Awkward(hidden="hunter2"), "`value.hidden` (str) would arrive changed: the mod"),
        (Awkward, Awkward(growing="hunter2"), "`value.growing` (str) would arrive changed"),
        (Awkward, Awkward(rounded=1.5), "`value.rounded` (float) would arrive changed"),
        (Awkward, Awkward(anything=[math.nan]), "`value.anything[0]` (float) is NaN"),
        (Awkward, Awkward().noted(), "`value._note` (str) would arrive changed: private"),
        (Loose, Loose(more=Decimal(1)), "`value.more` (Decimal) would arrive as str"),
        (list[Cat], [Kitten()], "`value[0]` (Kitten) would arrive as Cat"),
        (Card | Voucher, Voucher("hunter2"), "Card and Voucher look alike"),
        (Any, {"a": Decimal(1)}, "`value['a']` (Decimal) would arrive as str: annotate"),
        (Any, [1, object()], "`value[1]` (object) cannot be stored"),
        (list[int], ["hunter2"], "`value[0]` (str) does not fit (Expected `int`"),
    ],
)
def test_what_would_not_arrive_is_refused_by_its_path_and_type(kind, value, says):
    with pytest.raises(InvalidArguments) as raised:
        Codec("job", echo(kind)).encode((value,), {})
    assert says in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_an_implied_none_and_a_lazy_string_are_accepted():
    def handler(words: list[str], count: int = None): ...  # noqa: RUF013

    codec = Codec("job", handler)
    payload = codec.encode(([lazystr("hello")], None), {})
    assert codec.decode(payload) == ((), {"words": ["hello"], "count": None})


class Session:
    def charge(self, cash: "Cash"):
        return str(cash.amount)

    __call__ = charge


def session_first(function):
    return functools.wraps(function)(lambda *args, **kwargs: function(Session(), *args, **kwargs))


def session_by_keyword(function):
    return functools.wraps(function)(lambda *args, **kw: function(*args, session=Session(), **kw))


def for_tenant(function):
    @functools.wraps(function)
    def wrapper(tenant, *args, loud=False, **kwargs):
        return [tenant, loud, function(*args, **kwargs)]

    return wrapper


def test_a_decorated_handler_is_called_as_it_was_enqueued(app):
    def first(session: Session, cash: Cash = None, *rest: int):
        return [session.charge(cash), list(rest)]

    def last(cash: Cash, session):
        return session.charge(cash)

    async def awaited(session, cash: Cash):
        return session.charge(cash)

    cash = Cash(Decimal("1.10"))
    calls = [
        (session_first(first), (cash,), {}, ["1.10", []]),
        (session_first(first), (cash, 1, 2), {}, ["1.10", [1, 2]]),
        (session_first(first), (), {"cash": cash}, ["1.10", []]),
        (session_by_keyword(last), (cash,), {}, "1.10"),
        (session_first(awaited), (cash,), {}, "1.10"),
        (for_tenant(session_by_keyword(last)), ("a", cash), {"loud": True}, ["a", True, "1.10"]),
        (functools.partial(last, session=Session()), (cash,), {}, "1.10"),
        (Session(), (cash,), {}, "1.10"),
        (Session().charge, (cash,), {}, "1.10"),
    ]
    jobs = [
        app.job(f"call-{n}")(handler).enqueue(*args, **kwargs)
        for n, (handler, args, kwargs, _) in enumerate(calls)
    ]
    app.run(burst=True)
    assert [app.monitor.job(job).output for job in jobs] == [call[-1] for call in calls]


def test_a_decorated_handler_still_refuses_what_cannot_fit():
    def handler(number: int, note: str = ""): ...

    codec = Codec("job", functools.cache(handler))
    for args, kwargs, says in [(("7",), {}, "number"), ((7,), {"nte": ""}, "nte")]:
        with pytest.raises(InvalidArguments, match=f": .*{says}"):
            codec.encode(args, kwargs)
    assert codec.decode('{"number":7}') == ((), {"number": 7})


def test_a_method_without_an_instance_is_refused_as_one():
    with pytest.raises(InvalidArguments, match="it is a method"):
        Codec("job", Session.charge).encode((Cash(Decimal(1)),), {})
