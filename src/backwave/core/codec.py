"""Arguments and outputs to JSON and back, as the types that a handler's signature gives them."""

import dataclasses
import inspect
import itertools
import json
import re
import typing
from collections.abc import Callable, Mapping, Sequence, Set
from datetime import datetime
from enum import Enum
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import UNSET

from backwave.core.errors import ConfigurationError, InvalidArguments
from backwave.core.weighing import CEILING, MAX_DEPTH, TOO_DEEP, weigh

_CHEAP_TO_CHECK = 2**16
"""Checking costs a hundred times what encoding does, so a larger payload must first fit."""

_CODEC_ERRORS = (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError)
_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_P = inspect.Parameter


class TooLarge(InvalidArguments):
    """A value's JSON takes `size` bytes. Past `CEILING`, that is only as far as it was counted."""

    size: int


class _Oversized(str):
    """In place of a payload that is too large. By its length, every store refuses it."""

    def __len__(self) -> int:
        return CEILING + 1


def _to_builtin(value: object) -> object:
    if hasattr(value, "__pydantic_serializer__") and hasattr(value, "model_dump"):
        # Not as JSON text, in which a NaN would already have become null.
        return value.model_dump(mode="json", by_alias=True, round_trip=True)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, int):
        return int(value)
    raise TypeError(f"a {type(value).__name__} has no JSON form")


def _from_builtin(kind: Any, value: object) -> object:
    if hasattr(kind, "model_validate_json"):
        try:
            return kind.model_validate_json(msgspec.json.encode(value))
        except ValueError as error:  # pydantic's own text has several lines, and quotes the data.
            first = error.errors()[0]  # type: ignore[attr-defined]
            raise ValueError(f"`{'.'.join(map(str, first['loc']))}`: {first['msg']}") from None
    if kind is object:
        return value
    if isinstance(kind, type) and issubclass(kind, PurePath | str) and isinstance(value, str):
        return kind(value)
    raise TypeError(f"Expected `{getattr(kind, '__name__', kind)}`, got `{type(value).__name__}`")


_encode = msgspec.json.Encoder(enc_hook=_to_builtin).encode


def _check_depth(encoded: bytes) -> None:
    if encoded.count(b"[") + encoded.count(b"{") > MAX_DEPTH:
        brackets = _STRINGS.sub(b"", encoded).translate(None, _NOT_BRACKETS)
        steps = (1 if bracket in b"[{" else -1 for bracket in brackets)
        if any(depth > MAX_DEPTH for depth in itertools.accumulate(steps)):
            raise ValueError(TOO_DEEP)


def _same(given: Any, back: Any) -> bool:
    """Equality that overlooks the kind of container, and classes that define no `==`."""
    if given == back:
        return True
    if isinstance(given, datetime) and isinstance(back, datetime):
        return not given - back  # In a repeated hour, `==` is false across time zones.
    if isinstance(given, str | bytes | Enum) or isinstance(back, str | bytes | Enum):
        return False
    if isinstance(given, Mapping) and isinstance(back, Mapping):
        return given.keys() == back.keys() and all(_same(given[key], back[key]) for key in given)
    if isinstance(given, Sequence | Set) and isinstance(back, Sequence):
        return len(given) == len(back) and all(map(_same, given, back))
    if type(given) is not type(back):
        return False
    if dataclasses.is_dataclass(given):
        names: Any = [field.name for field in dataclasses.fields(given)]
    else:
        names = getattr(given, "__struct_fields__", None) or getattr(
            type(given), "model_fields", ()
        )
    return bool(names) and all(_same(getattr(given, name), getattr(back, name)) for name in names)


def encode_plain(value: object, what: str, limit: int = CEILING) -> str:
    """JSON, of at most `limit` bytes, for a value that will come back as plain JSON data."""
    try:
        if (size := weigh((value,))) <= CEILING and (
            size := len(encoded := _encode(value))
        ) <= limit:
            if size > MAX_DEPTH:
                _check_depth(encoded)
            if b"null" in encoded:
                plain = msgspec.to_builtins(value, str_keys=True, enc_hook=_to_builtin)
                try:
                    json.dumps(plain, allow_nan=False)
                except ValueError:
                    raise ValueError("JSON has no NaN or infinity") from None
            return _one_line(encoded)
    except _CODEC_ERRORS as error:
        raise InvalidArguments(f"{what} cannot be stored as JSON: {error}.") from None
    refusal = TooLarge(f"{what} is over {limit} bytes as JSON: store a reference to the data.")
    refusal.size = size
    raise refusal


def _one_line(encoded: bytes) -> str:
    # Only a `msgspec.Raw` can bring a line break, and there it is mere white space.
    return encoded.decode().replace("\n", " ")


class Codec:
    """The JSON form of one handler's arguments and output.

    `limit` gives the store's `max_payload_bytes`, and is called only for a large payload.
    `nearby` holds the local names where the handler was declared, which annotations may use.
    Raises `NameError` while an annotation names something that is not defined yet.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        limit: Callable[[], int] = lambda: CEILING,
        nearby: dict[str, Any] | None = None,
    ) -> None:
        self._name = name
        self._limit = limit
        try:
            self._signature = inspect.signature(function, eval_str=True, locals=nearby)
        except (ValueError, TypeError, SyntaxError, AttributeError) as error:
            raise ConfigurationError(
                f"The signature of job {name!r} cannot be read ({error}): "
                "make it a Python function whose annotations are types."
            ) from None
        parameters = list(self._signature.parameters.values())
        self._positional = [p.name for p in parameters if p.kind is _P.POSITIONAL_OR_KEYWORD]
        self._by_keyword = all(
            p.kind in (_P.POSITIONAL_OR_KEYWORD, _P.KEYWORD_ONLY) for p in parameters
        )
        self._has_defaults = any(p.default is not p.empty for p in parameters)
        self._untyped = {p.name for p in parameters if p.annotation in (p.empty, Any)}
        try:
            self._payload = msgspec.defstruct(
                "Arguments",
                [_field(p, function, nearby) for p in parameters],
                kw_only=True,
                forbid_unknown_fields=True,
            )
            self._decode = msgspec.json.Decoder(self._payload, dec_hook=_from_builtin).decode
        except TypeError as error:
            raise ConfigurationError(
                f"The arguments of job {name!r} cannot be read back from JSON, "
                f"so change their annotations: {error}."
            ) from None
        try:
            output = _resolve(self._signature.return_annotation, function, nearby)
            self._decode_output = msgspec.json.Decoder(output, dec_hook=_from_builtin).decode
        except TypeError as error:
            raise ConfigurationError(
                f"The output of job {name!r} cannot be read back from JSON, "
                f"so change its annotation: {error}."
            ) from None

    def encode(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """The payload of a call. Omitted arguments stay out, and take the default of the day."""
        try:
            if weigh((*args, *kwargs.values()) if kwargs else args) > CEILING:
                return _Oversized()
            if not self._by_keyword or len(args) > len(self._positional):
                given = self._payload(**self._signature.bind(*args, **kwargs).arguments)
            else:
                given = self._payload(**dict(zip(self._positional, args)), **kwargs)  # noqa: B905
            encoded = _encode(given)
            if len(encoded) > MAX_DEPTH:
                if len(encoded) > _CHEAP_TO_CHECK and len(encoded) > self._limit():
                    return _Oversized()
                _check_depth(encoded)
            # Only decoding validates, and only comparing notices a NaN that became null.
            if (back := self._decode(encoded)) != given:
                self._compare(given, back)
        except _CODEC_ERRORS as error:
            raise InvalidArguments(
                f"The arguments do not fit job {self._name!r}{self._shape()}: "
                f"{self._diagnose(error, args, kwargs)}."
            ) from None
        return _one_line(encoded)

    def decode(self, payload: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and keyword arguments with which to call the handler."""
        try:
            values = msgspec.structs.asdict(self._decode(payload))
        except _CODEC_ERRORS as error:
            raise InvalidArguments(
                f"The payload does not fit job {self._name!r}{self._shape()}: {error}."
            ) from None
        if self._by_keyword and not self._has_defaults:
            return (), values
        given = {name: value for name, value in values.items() if value is not UNSET}
        if self._by_keyword:
            return (), given
        bound = inspect.BoundArguments(self._signature, given)
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def decode_output(self, output: str) -> Any:
        """The output as its annotated type, or as plain JSON data if it does not fit that."""
        try:
            return self._decode_output(output)
        except Exception:  # A model's validator may raise anything.
            return msgspec.json.decode(output)

    def _compare(self, given: msgspec.Struct, back: msgspec.Struct) -> None:
        for name in given.__struct_fields__:
            sent, received = getattr(given, name), getattr(back, name)
            if not (sent == received if name in self._untyped else _same(sent, received)):
                fix = "annotate the parameter" if name in self._untyped else "check its annotation"
                raise ValueError(
                    f"`{name}` would not arrive as it was given "
                    f"({fix}, and note that JSON has no NaN or infinity)"
                )

    def _diagnose(self, error: Exception, args: tuple[object, ...], kwargs: dict[str, Any]) -> str:
        """Name the argument at fault, which the encoder's own errors do not."""
        try:
            arguments = self._signature.bind(*args, **kwargs).arguments
        except TypeError as misfit:
            return str(misfit)
        for name, value in arguments.items():
            try:
                if weigh((value,)) <= CEILING:
                    _encode(value)
            except _CODEC_ERRORS as cause:
                return f"`{name}` cannot be stored as JSON ({cause})"
        return str(error)

    def _shape(self) -> str:
        return f"({', '.join(self._signature.parameters)})"


def _resolve(
    annotation: Any, function: Callable[..., object], nearby: dict[str, Any] | None
) -> Any:
    """Evaluate the names quoted inside an annotation, as in `list["Order"]`."""
    if annotation is _P.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    names = getattr(inspect.unwrap(function), "__globals__", {})
    resolved = typing.get_type_hints(holder, names, nearby or {}, include_extras=True)["it"]
    return None if resolved in (typing.NoReturn, typing.Never) else resolved


def _field(
    parameter: inspect.Parameter, function: Callable[..., object], nearby: dict[str, Any] | None
) -> Any:
    kind = _resolve(parameter.annotation, function, nearby)
    if parameter.kind is _P.VAR_POSITIONAL:
        return parameter.name, tuple[kind, ...], UNSET  # type: ignore[valid-type]
    if parameter.kind is _P.VAR_KEYWORD:
        return parameter.name, dict[str, kind], UNSET  # type: ignore[valid-type]
    if parameter.default is parameter.empty:
        return parameter.name, kind
    return parameter.name, kind, UNSET
