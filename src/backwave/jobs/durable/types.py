"""The type through which a step's result, or a signal, comes back from JSON."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from types import FunctionType, MethodType
from typing import Any, get_args, get_origin
from weakref import WeakKeyDictionary

from backwave.core import models, signatures
from backwave.core.conversion import Reader, readable
from backwave.jobs.durable.errors import CheckpointError

_readers: WeakKeyDictionary[FunctionType, Reader] = WeakKeyDictionary()


def result_reader(key: str, function: Callable[..., object]) -> Reader:
    plain = function.__func__ if type(function) is MethodType else function
    if type(plain) is FunctionType and (reader := _readers.get(plain)):
        return reader
    if not callable(function):
        raise CheckpointError(
            f"Checkpoint {key!r} needs a function, not {type(function).__name__}: write "
            "checkpoint(key, fn, argument), not checkpoint(key, fn(argument))."
        )
    try:
        reader = reader_of(_returned_by(function))
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise CheckpointError(
            f"The result of checkpoint {key!r} could not be read back from JSON ({error}): "
            "pass a function whose return annotation names types that its module defines."
        ) from None
    if type(plain) is FunctionType:
        _readers[plain] = reader
    return reader


def _returned_by(function: Callable[..., object]) -> Any:
    if isinstance(function, type):
        return function
    try:
        annotation = inspect.signature(function).return_annotation
    except ValueError:  # Many functions that are written in C have no signature.
        return Any
    kind = signatures.resolve(annotation, function, None)
    return get_args(kind)[-1] if get_origin(kind) in (Awaitable, Coroutine) else kind


def reader_of(kind: Any) -> Reader:
    """Raises `TypeError` if no JSON could be read as that type."""
    try:
        return _cached_reader(kind)
    except TypeError:  # Some annotations cannot be hashed.
        return Reader(readable(kind))


@functools.lru_cache(1_024, typed=True)
def _cached_reader(kind: Any) -> Reader:
    return Reader(readable(kind))


def read(reader: Reader, stored: str) -> Any:
    """Raises whatever the type's own validation does."""
    value = reader.decode(stored)
    if reader.met_models:
        models.restore_unset(value, stored)
    return value
