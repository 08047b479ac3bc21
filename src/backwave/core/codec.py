"""Arguments and outputs to JSON and back, as the types that a handler's signature gives them."""

import contextlib
import inspect
import itertools
import json
import re
from collections.abc import Callable, Container
from typing import Any, Optional

import msgspec
from msgspec import UNSET
from msgspec.structs import asdict

from backwave.core import models, named_calls, signatures
from backwave.core.conversion import ERRORS, Reader, encode, readable, to_builtin
from backwave.core.decorated_calls import DecoratedCalls
from backwave.core.differences import Misfit, difference, fault, type_at, untyped_difference
from backwave.core.errors import ConfigurationError, InvalidArguments
from backwave.core.weighing import CEILING, MAX_DEPTH, TOO_DEEP, weigh

_CHEAP_TO_CHECK = 2**16
"""Checking costs a hundred times more than encoding, so a larger payload must first fit."""

_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_P = inspect.Parameter


class TooLarge(InvalidArguments):
    """A value's JSON takes `size` bytes. Past `CEILING`, that is only as far as it was counted."""

    size: int


class Oversized(str):
    """Replaces a payload that is too large. Every store refuses it because of its length."""

    def __len__(self) -> int:
        return CEILING + 1


def _check_depth(encoded: bytes) -> None:
    if encoded.count(b"[") + encoded.count(b"{") > MAX_DEPTH:
        brackets = _STRINGS.sub(b"", encoded).translate(None, _NOT_BRACKETS)
        steps = (1 if bracket in b"[{" else -1 for bracket in brackets)
        if any(depth > MAX_DEPTH for depth in itertools.accumulate(steps)):
            raise ValueError(TOO_DEEP)


def encode_plain(value: object, what: str, limit: int = CEILING) -> str:
    """JSON, of at most `limit` bytes, for a value that will come back as plain JSON data."""
    try:
        if (size := weigh((value,))) <= CEILING and (
            size := len(encoded := encode(value))
        ) <= limit:
            if size > MAX_DEPTH:
                _check_depth(encoded)
            if b"null" in encoded:
                plain = msgspec.to_builtins(value, str_keys=True, enc_hook=to_builtin)
                try:
                    json.dumps(plain, allow_nan=False)
                except ValueError:
                    raise ValueError("JSON has no NaN or infinity") from None
            return _one_line(encoded)
    except ERRORS as error:
        raise InvalidArguments(f"{what} cannot be stored as JSON: {error}.") from None
    refusal = TooLarge(f"{what} is over {limit} bytes as JSON: store a reference to the data.")
    refusal.size = size
    raise refusal


def _one_line(encoded: bytes) -> str:
    # Only a `msgspec.Raw` can contain a line break, and there it is just white space.
    return encoded.decode().replace("\n", " ")


class Codec:
    """The JSON form of one handler's arguments and output.

    `limit` gives the store's `max_payload_bytes`, and is called only for a large payload.
    `nearby` holds the local names where the handler was declared, which annotations may use.
    `options` are the keywords of `using`, which a caller may pass to `enqueue` by mistake.
    Raises `NameError` while an annotation names something that is not defined yet.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., object],
        limit: Callable[[], int] = lambda: CEILING,
        nearby: dict[str, Any] | None = None,
        options: Container[str] = (),
    ) -> None:
        self._name = name
        self._options = options
        self._limit = limit
        try:
            self._signature = inspect.signature(function, eval_str=True, locals=nearby)
        except (ValueError, TypeError, SyntaxError, AttributeError) as error:
            raise ConfigurationError(
                f"The signature of job {name!r} cannot be read ({error}): "
                "make it a Python function whose annotations are types."
            ) from None
        self._wrappers = signatures.wrappers(function)
        self._is_method = signatures.is_unbound_method(function, self._signature)
        parameters = signatures.with_extras(self._signature, self._wrappers)
        self._parameters = {p.name: p for p in parameters}
        self._positional = [p.name for p in parameters if p.kind in signatures.POSITIONAL]
        self._by_keyword = all(p.kind in signatures.BY_KEYWORD for p in parameters)
        self._simple = self._by_keyword and not self._wrappers and not self._is_method
        self._passes_through = self._by_keyword and self._wrappers[:1] == [signatures.ANYTHING]
        self._always_whole = self._simple and all(p.default is p.empty for p in parameters)
        self._all_by_position = "}" + "\t" * len(parameters)
        self._untyped = {p.name for p in parameters if p.annotation in (p.empty, Any)}
        self._required = signatures.required(parameters)
        try:
            kinds = {p.name: signatures.resolve(p.annotation, function, nearby) for p in parameters}
            self._payload = msgspec.defstruct(
                "Arguments",
                [_field(p, kinds[p.name], bool(self._wrappers)) for p in parameters],
                kw_only=True,
                forbid_unknown_fields=True,
            )
            self._reader = Reader(self._payload)
            self._decode = self._reader.decode
        except TypeError as error:
            raise ConfigurationError(
                f"The arguments of job {name!r} cannot be read back from JSON, "
                f"so change their annotations: {error}."
            ) from None
        self._decorated = DecoratedCalls(parameters, kinds)
        try:
            output = signatures.resolve(self._signature.return_annotation, function, nearby)
            self._output_reader = Reader(readable(output))
        except TypeError as error:
            raise ConfigurationError(
                f"The output of job {name!r} cannot be read back from JSON, "
                f"so change its annotation: {error}."
            ) from None

    def encode(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """Encode a call.

        Omitted arguments are not stored, so they take the default when the job runs.
        """
        try:
            if weigh((*args, *kwargs.values()) if kwargs else args) > CEILING:
                return Oversized()
            if self._simple and len(args) <= len(self._positional):
                named = dict(zip(self._positional, args))  # noqa: B905
                given = self._payload(**named, **kwargs) if kwargs else self._payload(**named)
            elif self._is_method:
                raise Misfit(
                    "it is a method, and a worker has no instance to call it on: make it a "
                    "function or a static method, or declare a bound one with "
                    "`app.job(name)(instance.method)`"
                )
            elif self._wrappers:
                return self._encode_decorated(args, kwargs)
            else:
                given = self._payload(**self._signature.bind(*args, **kwargs).arguments)
            return self._checked(given)
        except ERRORS as error:
            raise InvalidArguments(
                f"The arguments do not fit job {self._name!r}{self._shape()}: "
                f"{self._diagnose(error, args, kwargs)}."
            ) from None

    def decode(self, payload: str) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and keyword arguments with which to call the handler."""
        try:
            arguments = self._decode(payload)
            if self._reader.met_models:
                models.restore_unset(arguments, payload)
        except ERRORS as error:
            return self._decode_rearranged(payload, error)
        values = asdict(arguments)
        if self._always_whole:
            return (), values
        if self._passes_through and payload.endswith(self._all_by_position):
            return tuple(values.values()), {}
        given = {name: value for name, value in values.items() if value is not UNSET}
        if self._wrappers and (payload.endswith("\t") or not self._required <= given.keys()):
            return self._decorated.as_called(given, len(payload) - len(payload.rstrip("\t")))
        if self._by_keyword:
            return (), given
        extras = {name: given.pop(name) for name in given.keys() - self._signature.parameters}
        bound = inspect.BoundArguments(self._signature, given)
        bound.apply_defaults()
        return bound.args, bound.kwargs | extras

    def decode_output(self, output: str) -> Any:
        """The output as its annotated type, or as plain JSON data if it does not fit that."""
        try:
            value = self._output_reader.decode(output)
            if self._output_reader.met_models:
                models.restore_unset(value, output)
        except Exception:  # A dataclass's `__post_init__` may raise anything.
            return msgspec.json.decode(output)
        return value

    def _decode_rearranged(
        self, payload: str, error: Exception
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        refusals = []
        try:
            choices = named_calls.rearranged(payload, self._parameters, bool(self._wrappers))
        except Misfit as misfit:
            choices, error = [], misfit
        except ERRORS:
            choices = []
        for choice in choices:
            try:
                return self.decode(choice)
            except InvalidArguments as refusal:
                refusals.append(refusal)
        own = f"The payload does not fit job {self._name!r}{self._shape()}: {error}."
        raise (refusals[0] if refusals else InvalidArguments(own)) from None

    def _checked(self, given: msgspec.Struct) -> str:
        try:
            encoded = encode(given)
            if (size := len(encoded)) > MAX_DEPTH:
                if size > _CHEAP_TO_CHECK and size > self._limit():
                    return Oversized()
                _check_depth(encoded)
            back = self._decode(encoded)
        except ERRORS as error:
            raise Misfit(_explain(error, given)) from None
        # Only decoding validates, and only comparing notices a NaN that became null.
        # A model's `==` is not enough, since it overlooks which fields are set.
        if self._reader.met_models or back != given:
            models.restore_unset(back, encoded.decode())
            self._compare(given, back)
        return encoded.decode().replace("\n", " ")  # `_one_line`, without the cost of a call.

    def _encode_decorated(self, args: tuple[object, ...], kwargs: dict[str, object]) -> str:
        """A decorator may supply any parameter, so the call is stored to be repeated as it is.

        The payload ends with a tab for each of its fields that was passed by position. A worker
        of 0.1 reads that as white space.
        """
        whole = dict(zip(self._positional, args, strict=False))
        if self._passes_through and len(whole) == len(args):
            try:
                if self._required <= (whole.keys() | kwargs.keys() if kwargs else whole.keys()):
                    return _marked(self._checked(self._payload(**whole, **kwargs)), len(args))
            except (TypeError, Misfit):
                pass  # The search below finds another placement, or says what is wrong.
        named = self._decorated.by_name(kwargs)
        if self._wrappers[0] is not signatures.ANYTHING:
            try:
                self._wrappers[0].bind(*args, **kwargs)
            except TypeError:
                if not args or any(
                    p.kind is not _P.VAR_KEYWORD and p.kind is not _P.KEYWORD_ONLY
                    for p in self._wrappers[0].parameters.values()
                ):
                    raise
                # The decorator takes only keywords, so the arguments go by their names.
                whole = self._signature.bind(*args, **kwargs).arguments
                return self._checked(self._payload(**whole))
        refusals = []
        for placed in self._decorated.placements(args, named.keys()):
            try:
                payload = self._checked(self._payload(**placed, **named))
            except Misfit as refusal:
                refusals.append(refusal)
            else:
                return _marked(payload, len(placed))
        raise refusals[0]

    def _compare(self, given: msgspec.Struct, back: msgspec.Struct) -> None:
        for name in given.__struct_fields__:
            compare = untyped_difference if name in self._untyped else difference
            if found := compare(getattr(given, name), getattr(back, name), name):
                raise Misfit(found)

    def _diagnose(self, error: Exception, args: tuple[object, ...], kwargs: dict[str, Any]) -> str:
        """Name the argument at fault, for an error that came before any was encoded."""
        if isinstance(error, Misfit):
            return str(error)
        try:
            signature = self._signature.bind_partial if self._wrappers else self._signature.bind
            arguments = signature(*args, **kwargs).arguments
        except TypeError as misfit:
            for name in kwargs:
                if name in self._options and name not in self._parameters:
                    return f"{misfit}. It is an option, so write job.using({name}=...).enqueue(...)"
            return str(misfit)
        for name, value in arguments.items():
            try:
                weigh((value,))
            except ERRORS as cause:
                return f"`{name}` cannot be stored as JSON ({cause})"
        return str(error)

    def _shape(self) -> str:
        return f"({', '.join(self._parameters)})"


def _marked(payload: str, by_position: int) -> str:
    return payload if isinstance(payload, Oversized) else payload + "\t" * by_position


def _explain(error: Exception, given: msgspec.Struct) -> str:
    """Improve the error: the encoder's names no argument, and the decoder's names no fix."""
    for name in given.__struct_fields__:
        if (value := getattr(given, name)) is not UNSET:
            with contextlib.suppress(RecursionError):
                if found := fault(value, name):
                    return found
    if isinstance(error, msgspec.ValidationError):
        reason, _, path = str(error).partition(" - at `$.")
        if path := path.removesuffix("`"):
            kind = type_at(given, "." + path)
            reason = f"`{path}`{f' ({kind.__name__})' if kind else ''} does not fit ({reason})"
        return f"{reason}: pass the annotated type, or change the annotation"
    return str(error)


def _field(parameter: inspect.Parameter, kind: Any, may_be_supplied: bool) -> Any:
    kind = readable(Optional[kind] if parameter.default is None else kind)  # noqa: UP045
    if parameter.kind is _P.VAR_POSITIONAL:
        return parameter.name, tuple[kind, ...], UNSET
    if parameter.kind is _P.VAR_KEYWORD:
        return parameter.name, dict[str, kind], UNSET
    if parameter.default is parameter.empty and not may_be_supplied:
        return parameter.name, kind
    return parameter.name, kind, UNSET
