"""Finding where a value would arrive changed, and how to fix that.

The messages name paths and types. They never quote a value, which may be a secret.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence, Set
from datetime import datetime
from enum import Enum
from typing import Any

from backwave.core import models
from backwave.core.conversion import ERRORS, encode, evaluated

_CHECK_ANNOTATION = "pass the annotated type, or change the annotation"
_CHECK_MODEL = (
    "give the field an exact type, and validators and serializers that keep a valid value as it is"
)
_SECRET = "is a secret, which is never stored: pass an id by which the handler looks it up"
_ATOMS = (str, bytes, Enum)


class Misfit(ValueError):
    """A refusal that already names the argument and the fix."""


def difference(given: Any, back: Any, path: str, fix: str = _CHECK_ANNOTATION) -> str | None:
    """The first difference, overlooking the kind of container and classes that define no `==`."""
    given = evaluated(given)
    kind = type(given)
    if models.is_model(kind):
        if _origin(kind) is _origin(type(back)):
            return _model_difference(given, back, path)
    elif isinstance(given, Set) and isinstance(back, Set) and given == back:
        twins = {part: part for part in back}
        fix = "use a list, since a set has no order to match its members by"
        found = (difference(part, twins[part], f"{path}[...]") for part in given)
        return _changed(given, back, path, fix) if any(found) else None
    elif _same_shape(given, back):
        pairs = zip(_parts(given, path), _counterparts(given, back), strict=True)
        found = (difference(part, twin, place, fix) for (place, part), twin in pairs)
        first = next(filter(None, found), None)
        # A class's own `==` may overlook a field, such as a cache.
        overlooked = first and models.attribute_names(given) and given == back
        return None if overlooked and not _holds_model(given) else first
    elif given == back:
        return None
    elif isinstance(given, datetime) and isinstance(back, datetime) and not given - back:
        return None  # In a repeated hour, `==` is false across time zones.
    return _changed(given, back, path, fix)


def untyped_difference(given: Any, back: Any, path: str) -> str | None:
    """For a parameter with no annotation, which takes only what is equal to plain JSON data."""
    if given == back:
        return None
    fix = "annotate the parameter with its type, or pass plain JSON data"
    return difference(given, back, path, fix) or _changed(given, back, path, fix)


def fault(value: Any, path: str) -> str | None:
    """The part of a value that has no faithful JSON form, whatever it is read back as."""
    value = evaluated(value)
    if hasattr(type(value), "get_secret_value"):
        return f"`{path}` ({type(value).__name__}) {_SECRET}"
    if isinstance(value, float) and not math.isfinite(value):
        return f"`{path}` (float) is NaN or infinite, which JSON lacks: pass None or a string"
    for place, part in _parts(value, path):
        # A model has forms of its own for types that the encoder does not know.
        if (found := fault(part, place)) and not (
            models.is_model(type(value)) and "cannot be stored" in found and _encodes(value)
        ):
            return found
    try:
        encode(value)
    except ERRORS as error:
        reason = "it is not valid Unicode" if isinstance(error, UnicodeError) else error
        return (
            f"`{path}` ({type(value).__name__}) cannot be stored as JSON ({reason}): "
            "pass an id, or convert it to plain data, a dataclass or a model"
        )
    return None


def type_at(value: Any, path: str, here: str = "") -> type | None:
    """The type of the part that a path such as `.lines[0].price` leads to."""
    if here == path:
        return type(value)
    inside = ((at, part) for at, part in _parts(evaluated(value), here) if path.startswith(at))
    return next(filter(None, (type_at(part, path, at) for at, part in inside)), None)


def _encodes(value: object) -> bool:
    try:
        encode(value)
    except ERRORS:
        return False
    return True


def _changed(given: Any, back: Any, path: str, fix: str) -> str:
    if type(given) is not type(back) or hasattr(type(given), "get_secret_value"):
        with contextlib.suppress(RecursionError):
            if found := fault(given, path):
                return found
    how = "changed" if type(given) is type(back) else f"as {type(back).__name__}"
    return f"`{path}` ({type(given).__name__}) would arrive {how}: {fix}"


def _origin(kind: type) -> type:
    """`Page[int]` and `Page` are one model."""
    return getattr(kind, "__pydantic_generic_metadata__", {}).get("origin") or kind


def _holds_model(value: object) -> bool:
    return models.is_model(type(value)) or any(_holds_model(it) for _, it in _parts(value, ""))


def _model_difference(given: Any, back: Any, path: str) -> str | None:
    fields, received = models.fields(type(given)), dict(_model_items(back))
    for name, part in _model_items(given):
        excluded = getattr(fields.get(name), "exclude", False)
        fix = "the model excludes it, so pass it as an argument" if excluded else _CHECK_MODEL
        if found := difference(part, received.get(name), f"{path}.{name}", fix):
            return found
    received = models.private_attributes(back)
    for name, part in models.private_attributes(given).items():
        kind = type(part)
        if kind is type(received.get(name)) and not _defines_equality(kind):
            continue  # Each instance makes its own lock or client, and no two are equal.
        fix = "private attributes are not stored, so make it a field or an argument"
        if found := difference(part, received.get(name), f"{path}.{name}", fix):
            return found
    for name in sorted(models.fields_set(given) ^ models.fields_set(back)):
        if name in ("root", "__root__"):
            continue
        return (
            f"`{path}.{name}` of {type(given).__name__} would arrive "
            + ("unset" if name in models.fields_set(given) else "set")
            + ": have the model write and read this field under its own name"
        )
    return None


def _defines_equality(kind: type) -> bool:
    return any("__eq__" in vars(base) for base in kind.__mro__[:-1])


def _model_items(model: Any) -> list[tuple[str, Any]]:
    """Fields and extras. A `RootModel` often iterates over its root, and a cache is no field."""
    if hasattr(model, "model_extra"):
        own = [(name, getattr(model, name, None)) for name in models.fields(type(model))]
        return own + list((model.model_extra or {}).items())
    return list(vars(model).items())


def _same_shape(given: Any, back: Any) -> bool:
    if isinstance(given, _ATOMS) or isinstance(back, _ATOMS):
        return False
    if isinstance(given, Mapping) and isinstance(back, Mapping):
        return given.keys() == back.keys()
    if isinstance(given, Sequence | Set) and isinstance(back, Sequence):
        return len(given) == len(back) and not isinstance(given, bytearray | memoryview)
    return type(given) is type(back) and bool(models.attribute_names(given))


def _counterparts(given: Any, back: Any) -> Iterator[Any]:
    if isinstance(given, Mapping):
        return (back[key] for key in given)
    return (part for _, part in _parts(back, ""))


def _parts(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, (*_ATOMS, bytearray, memoryview, range)):
        return
    if models.is_model(type(value)):
        yield from ((f"{path}.{name}", part) for name, part in _model_items(value))
    elif isinstance(value, Mapping):
        yield from ((f"{path}[{key!r:.40}]", part) for key, part in value.items())
    elif isinstance(value, Sequence | Set):
        yield from ((f"{path}[{index}]", part) for index, part in enumerate(value))
    else:
        for name in models.attribute_names(value):
            yield f"{path}.{name}", getattr(value, name, None)
