"""The JSON form of the types that msgspec does not know, and of unions that it cannot read."""

import dataclasses
import sys
from collections.abc import Iterable
from pathlib import PurePath
from types import NoneType, UnionType
from typing import (
    Annotated,
    Any,
    ForwardRef,
    Literal,
    TypedDict,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import msgspec

from backwave.core import models

ERRORS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)


class LazyList:
    """An iterable of ours that is stored as the list of its items."""


def evaluated(value: Any) -> Any:
    """What a lazy string or list, or a query set, stands for. Any other value is itself."""
    if isinstance(value, LazyList):
        return list(cast(Iterable[object], value))
    if isinstance(value, getattr(sys.modules.get("django.utils.functional"), "Promise", ())):
        return str.__str__(str(value))
    if isinstance(value, getattr(sys.modules.get("django.db.models"), "QuerySet", ())):
        return list(cast(Iterable[object], value))
    return value


def to_builtin(value: object) -> object:
    if models.is_model(type(value)):
        return models.dump(value)
    if isinstance(value, PurePath) or models.is_url(value):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    if (plain := evaluated(value)) is not value:
        return plain
    raise TypeError(f"the type {type(value).__name__} has no JSON form")


def _to_stored(value: object) -> object:
    return models.write(value) if models.is_model(type(value)) else to_builtin(value)


encode = msgspec.json.Encoder(enc_hook=_to_stored).encode


class Reader:
    """Reads JSON as one type. Raises `TypeError` if no JSON could be read as that type."""

    def __init__(self, kind: Any) -> None:
        self.decode = msgspec.json.Decoder(kind, dec_hook=self._from_builtin).decode
        self.met_models = False
        """Until this is true, no value that was read needs `models.restore_unset`."""

    def _from_builtin(self, kind: Any, value: object) -> object:
        if isinstance(kind, _StandIn):
            self.met_models = True
            return kind.read(value)
        if models.is_model(kind):
            self.met_models = True
            return models.read(kind, value)
        if kind is object:
            return value
        if isinstance(kind, type) and issubclass(kind, PurePath | str) and isinstance(value, str):
            return kind(value)
        expected = getattr(kind, "__name__", kind)
        raise TypeError(f"Expected `{expected}`, got `{type(value).__name__}`")


class _StandIn(type):
    """Takes the place of an annotation that msgspec cannot read, so that its hook is asked."""

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks what its hook returns.

    def read(cls, data: object) -> object:
        raise NotImplementedError


class _Validated(_StandIn):
    """Stands for one of pydantic's own types, such as `EmailStr`."""

    adapter: Any

    def read(cls, data: object) -> object:
        try:
            return cls.adapter.validate_json(encode(data))
        except ValueError:  # Its text would quote the value.
            raise ValueError(f"Expected a valid `{cls.__name__}`") from None


class _Assembled(_StandIn):
    """Stands for a dataclass that has a field which needs a stand-in."""

    kind: type
    fields: Reader

    def read(cls, data: object) -> object:
        try:
            given = msgspec.structs.asdict(cls.fields.decode(encode(data)))
        except msgspec.ValidationError as error:  # msgspec adds the outer path only to a new one.
            raise ValueError(str(error).replace(" - at `$.", " in `")) from None
        return cls.kind(**{name: it for name, it in given.items() if it is not msgspec.UNSET})


class _OneOf(_StandIn):
    """Stands for a union. It reads a value as the one member that would write the same JSON."""

    readers: list[Reader]

    def read(cls, data: object) -> object:
        text, fitting = encode(data), []
        for reader in cls.readers:
            try:
                fitting.append(reader.decode(text))
            except msgspec.ValidationError:
                continue
        if len(fitting) > 1:
            fitting = [it for it in fitting if msgspec.json.decode(encode(it)) == data] or fitting
        if not fitting:
            raise ValueError(f"Expected `{cls.__name__}`, got a value that fits none of them")
        if len(fitting) > 1:
            names = " and ".join(type(it).__name__ for it in fitting)
            raise ValueError(
                f"{names} look alike as JSON (give each class a `Literal` field of its own)"
            )
        return fitting[0]


def readable(kind: Any, aliases: tuple[str, ...] = ()) -> Any:
    """The annotation, with a stand-in for each part that msgspec would refuse.

    `aliases` names the aliases and classes that it is inside. Where an alias recurs, the value
    stays plain JSON data.
    """
    if isinstance(kind, ForwardRef | str) and getattr(kind, "__forward_arg__", kind) in aliases:
        return Any
    if type(kind).__name__ == "TypeAliasType":  # Of `typing`, or of `typing_extensions`.
        name = kind.__name__
        return Any if name in aliases else readable(kind.__value__, (*aliases, name))
    origin, args = get_origin(kind), get_args(kind)
    if models.is_own_type(kind):
        return _Validated(kind.__name__, (), {"adapter": models.adapter(kind)})
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return _readable_dataclass(kind, aliases)
    if is_typeddict(kind) and kind.__name__ not in aliases and not _is_supported(kind):
        return _readable_dict(kind, (*aliases, kind.__name__))
    if not args or origin is Literal or (_is_supported(kind) and not _names_own_type(kind)):
        return kind
    if origin is Annotated:
        return Annotated[(readable(args[0], aliases), *args[1:])]
    args = tuple(readable(arg, aliases) for arg in args)
    if origin not in (Union, UnionType):
        return origin[args if len(args) > 1 else args[0]]
    members = [arg for arg in args if _is_record(arg)]
    others = tuple(arg for arg in args if arg not in members)
    if not members:
        return Union[others]  # noqa: UP007
    name = " | ".join("None" if arg is NoneType else getattr(arg, "__name__", "?") for arg in args)
    union = _OneOf(name, (), {})
    if others:
        members.append(Union[others])  # noqa: UP007
    union.readers = [Reader(member) for member in members]
    return union


def _readable_dataclass(kind: type, aliases: tuple[str, ...]) -> Any:
    fields = dataclasses.fields(kind)
    if kind.__name__ in aliases or not all(field.init for field in fields) or _is_supported(kind):
        return kind
    hints, inside = get_type_hints(kind, include_extras=True), (*aliases, kind.__name__)
    twins: list[Any] = []
    for field in fields:
        is_required = field.default is field.default_factory is dataclasses.MISSING
        twin = field.name, readable(hints[field.name], inside)
        twins.append(twin if is_required else (*twin, msgspec.UNSET))
    reader = Reader(msgspec.defstruct(kind.__name__, twins, kw_only=True))
    return _Assembled(kind.__name__, (), {"kind": kind, "fields": reader})


def _readable_dict(kind: Any, aliases: tuple[str, ...]) -> Any:
    hints = get_type_hints(kind, include_extras=True)
    twins = {name: readable(hint, aliases) for name, hint in hints.items()}
    twin = cast(Any, TypedDict)(kind.__name__, twins)
    twin.__required_keys__, twin.__optional_keys__ = kind.__required_keys__, kind.__optional_keys__
    return twin


def _names_own_type(kind: Any) -> bool:
    return models.is_own_type(kind) or any(map(_names_own_type, get_args(kind)))


def _is_supported(kind: Any) -> bool:
    try:
        Reader(kind)
    except (TypeError, RecursionError):  # msgspec follows a recursive alias without end.
        return False
    return True


def _is_record(kind: Any) -> bool:
    if get_origin(kind) is Annotated:
        return _is_record(get_args(kind)[0])
    kind = get_origin(kind) or kind
    return (
        isinstance(kind, _StandIn)
        or models.is_model(kind)
        or dataclasses.is_dataclass(kind)
        or hasattr(kind, "__struct_fields__")
        or hasattr(kind, "__attrs_attrs__")
    )
