"""The type through which a step's result, or a signal, comes back from JSON."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from types import FunctionType, MethodType, UnionType
from typing import Any, Self, Union, get_args, get_origin
from weakref import WeakKeyDictionary

from backwave.core import models, signatures
from backwave.core.codec import encode_plain
from backwave.core.conversion import Reader, readable
from backwave.core.differences import fault
from backwave.core.errors import InvalidArguments
from backwave.jobs.durable.errors import CheckpointError

_MASK = "**********"

_readers: WeakKeyDictionary[FunctionType, Reader] = WeakKeyDictionary()


def result_reader(key: str, function: Callable[..., object]) -> Reader:
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is FunctionType and (reader := _readers.get(plain)):
        return reader
    if not callable(function):
        if callable(key):
            raise CheckpointError("A checkpoint needs a key first: write checkpoint(key, fn, ...).")
        raise CheckpointError(
            f"Checkpoint {key!r} needs a function, not {type(function).__name__}: write "
            "checkpoint(key, fn, argument), not checkpoint(key, fn(argument))."
        )
    try:
        annotated = kind = _returned_by(function)
        if isinstance(function, MethodType):
            owner = function.__self__
            kind = _with_self(annotated, owner if isinstance(owner, type) else type(owner))
        reader = reader_of(kind)
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise CheckpointError(
            f"The result of checkpoint {key!r} could not be read back from JSON ({error}): "
            "pass a function whose return annotation names types that its module defines."
        ) from None
    if type(plain) is FunctionType and kind is annotated:  # `Self` differs between subclasses.
        _readers[plain] = reader
    return reader


def _returned_by(function: Callable[..., object]) -> Any:
    if isinstance(function, type):
        return function
    try:
        annotation = inspect.signature(function).return_annotation
    except ValueError:  # Many functions that are written in C have no signature.
        return Any
    kind = signatures.resolve(annotation, function, _enclosing_names(function))
    return get_args(kind)[-1] if get_origin(kind) in (Awaitable, Coroutine) else kind


def _enclosing_names(function: Callable[..., object]) -> dict[str, Any]:
    """A quoted annotation may name a local class, which the function has if its body uses it."""
    inner, names = inspect.unwrap(function), {}
    if cells := getattr(inner, "__closure__", None):
        for name, cell in zip(inner.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # The variable has no value yet.
                names[name] = cell.cell_contents
    return names


def _with_self(kind: Any, owner: type) -> Any:
    """The annotation with `owner` for each `Self`, or the same object if it has none."""
    if kind is Self:
        return owner
    origin, args = get_origin(kind), get_args(kind)
    replaced = tuple(_with_self(arg, owner) for arg in args)
    if all(new is old for new, old in zip(replaced, args, strict=True)):
        return kind
    return (Union if origin is UnionType else origin)[replaced]


def reader_of(kind: Any) -> Reader:
    """Raises `TypeError` if no JSON could be read as that type."""
    try:
        return _cached_reader(kind)
    except TypeError:  # Some annotations cannot be hashed.
        return Reader(readable(kind))


@functools.lru_cache(1_024, typed=True)
def _cached_reader(kind: Any) -> Reader:
    return Reader(readable(kind))


def encode_value(value: object, what: str, limit: int) -> str:
    """JSON for a result or a signal. A model would write asterisks in place of a secret."""
    stored = encode_plain(value, what, limit)
    if _MASK in stored and (found := fault(value, type(value).__name__)):
        raise InvalidArguments(f"{what} cannot be stored: {found}.")
    return stored


def read(reader: Reader, stored: str) -> Any:
    """Raises whatever the type's own validation does."""
    value = reader.decode(stored)
    if reader.met_models:
        models.restore_unset(value, stored)
    return value
