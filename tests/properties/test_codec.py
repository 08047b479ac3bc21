import json
import math
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from backwave import InvalidArguments
from backwave.core.codec import Codec, encode_plain
from backwave.core.weighing import weigh


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


@dataclass
class Line:
    price: Decimal
    colour: Colour
    sizes: frozenset[int]


class Customer(pydantic.BaseModel):
    name: str
    since: date


class Reading(pydantic.BaseModel):
    values: list[float]


class Order(msgspec.Struct):
    id: UUID
    lines: list[Line]
    placed: datetime
    customer: Customer | None
    notes: dict[int, tuple[bytes, float]]


def place(order: Order, *rest: str, rush: bool = False) -> Order: ...


def anything(value): ...


def exact(number: int, text: str): ...


finite = st.floats(allow_nan=False, allow_infinity=False)
moments = st.datetimes(
    datetime(1980, 1, 1),
    datetime(2200, 1, 1),
    timezones=st.sampled_from([UTC, ZoneInfo("Europe/Berlin"), ZoneInfo("Australia/Lord_Howe")]),
)
prices = st.decimals(allow_nan=False)
orders = st.builds(
    Order,
    st.uuids(),
    st.lists(
        st.builds(Line, prices, st.sampled_from(Colour), st.frozensets(st.integers(), max_size=2)),
        max_size=2,
    ),
    moments.map(lambda moment: moment.astimezone(UTC)),
    st.none() | st.builds(Customer, name=st.text(), since=st.dates()),
    st.dictionaries(st.integers(-9, 9), st.tuples(st.binary(), finite), max_size=2),
)
scalars = st.none() | st.booleans() | st.integers() | finite | st.text()
plain = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12
)
awkward = st.recursive(
    scalars
    | st.sampled_from([math.nan, math.inf, "\ud800", 1j, b"x", Colour.RED, object(), 10**30])
    | moments
    | prices,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.tuples(inner)
        | st.dictionaries(st.text() | st.integers() | st.none(), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=30)
@given(orders, st.lists(st.text(), max_size=2), st.booleans())
def test_annotated_values_arrive_as_they_were_given(order, rest, rush):
    codec = Codec("place", place)
    assert codec.decode(codec.encode((order, *rest), {"rush": rush})) == (
        (order, *rest),
        {"rush": rush},
    )
    assert codec.decode_output(encode_plain(order, "It")) == order


@given(moments)
def test_an_aware_datetime_keeps_its_instant(moment):
    def remind(at: datetime): ...

    codec = Codec("remind", remind)
    assert codec.decode(codec.encode((moment,), {}))[1]["at"].timestamp() == moment.timestamp()


@given(plain)
def test_plain_data_becomes_one_line_that_any_json_parser_reads_back(value):
    payload = Codec("anything", anything).encode((value,), {})
    assert json.loads(payload) == {"value": value}
    assert json.loads(encode_plain(value, "It")) == value
    assert not {"\n", "\0"} & set(payload)


@given(awkward, awkward)
def test_any_argument_arrives_equal_or_is_refused(first, second):
    for function, arguments in ((anything, (first,)), (exact, (first, second))):
        codec = Codec("job", function)
        try:
            payload = codec.encode(arguments, {})
        except InvalidArguments as refusal:
            assert "'job'" in str(refusal)
        else:
            assert tuple(codec.decode(payload)[1].values()) == arguments


@given(plain, st.sampled_from([math.nan, math.inf, -math.inf]))
def test_a_number_that_json_lacks_is_refused_wherever_it_hides(beside, number):
    for value in ([beside, {"deep": [number]}], Reading(values=[number])):
        with pytest.raises(InvalidArguments, match="NaN"):
            Codec("anything", anything).encode((value,), {})
        with pytest.raises(InvalidArguments, match="NaN"):
            encode_plain(value, "It")


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_finite_key_beside_a_null_is_not_taken_for_nan(key):
    [(text, value)] = json.loads(encode_plain({key: None}, "It")).items()
    assert (float(text), value) == (key, None)


@given(st.text() | plain.map(json.dumps) | plain.map(lambda x: json.dumps({"number": x})))
def test_a_payload_that_does_not_fit_is_refused_in_one_way(payload):
    with pytest.raises(InvalidArguments, match="does not fit job 'exact'"):
        Codec("exact", exact).decode(payload)


@given(st.integers(55, 75), st.text('[]{}"\\', max_size=80), st.booleans())
def test_only_real_nesting_counts_towards_the_depth(depth, text, as_dicts):
    value = text
    for _ in range(depth):
        value = {text: value} if as_dicts else [value]
    if depth <= 64:
        assert json.loads(encode_plain(value, "It")) == value
    else:
        with pytest.raises(InvalidArguments, match="more than 64 deep"):
            encode_plain(value, "It")


@given(plain | orders, st.integers(1, 3))
def test_weighing_never_overstates_so_nothing_that_fits_is_refused(value, copies):
    for each in (value, [value] * copies):
        assert weigh([each]) <= len(encode_plain(each, "It").encode())
