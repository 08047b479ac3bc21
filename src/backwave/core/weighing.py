"""Estimating a value's size before it is encoded, since its JSON may be far larger than it is.

A list that holds another twice, sixty times over, takes a few kilobytes and would encode for ever.
"""

import dataclasses
from collections.abc import Collection, Iterable
from itertools import chain
from typing import Any

from msgspec import Raw, Struct
from msgspec.structs import astuple

MAX_DEPTH = 64
TOO_DEEP = f"it is nested more than {MAX_DEPTH} deep, or contains itself"

CEILING = 16 * 2**20
"""The most bytes that `Bounds` can allow a payload or an output."""

_ATOMS = frozenset({int, float, bool, type(None)})


def weigh(values: Collection[object]) -> int:
    """A size that the values' JSON would reach or pass. Raises `ValueError` if they nest too deep.

    Counting may stop once it is past `CEILING`.
    """
    size = 0
    for value in values:
        if type(value) is str:
            size += len(value) + 2
        elif type(value) not in _ATOMS:
            return _weigh_parts(values, 0, {}) - 1
    return size


def _weigh_parts(parts: Iterable[Any], depth: int, known: dict[int, int]) -> int:
    """Count each part with the separator after it. A shared part is visited only once."""
    size = 0
    for part in parts:
        kind = type(part)
        if kind is str:
            size += len(part) + 3
        elif kind in _ATOMS:
            size += 2
        elif weight := known.get(id(part)):
            size += weight
        else:
            if kind is dict:
                weight = 2 + _descend(chain(part, part.values()), depth, known)
            elif kind is list or kind is tuple:
                weight = 2 + _descend(part, depth, known)
            else:
                weight = _weigh_other(part, depth, known)
            size += weight
            known[id(part)] = weight
        if size > CEILING:
            break
    return size


def _descend(parts: Iterable[Any], depth: int, known: dict[int, int]) -> int:
    if depth == MAX_DEPTH:
        raise ValueError(TOO_DEEP)
    return _weigh_parts(parts, depth + 1, known)


def _weigh_other(value: Any, depth: int, known: dict[int, int]) -> int:
    kind = type(value)
    parts: Iterable[Any]
    if isinstance(value, (str, bytes, bytearray, memoryview, Raw)):
        return len(value) + 1
    if isinstance(value, Struct):
        parts = astuple(value)
    elif isinstance(value, dict):
        parts = chain(value, value.values())
    elif isinstance(value, (list, tuple, set, frozenset)):
        parts = value
    elif hasattr(kind, "__dataclass_fields__"):
        parts = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = (field.name for field in kind.__attrs_attrs__)
        parts = [getattr(value, name, None) for name in names if not name.startswith("_")]
    elif hasattr(kind, "model_fields"):
        fields = kind.model_fields
        parts = [part for name, part in value if not (name in fields and fields[name].exclude)]
    else:
        return 2
    return 2 + _descend(parts, depth, known)
