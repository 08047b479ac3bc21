"""Pydantic models to JSON data and back. Pydantic is optional, so it is never imported here.

Every field is stored, so that no default is made anew. One that the caller left unset has a tab
before its colon. To any other reader of the JSON that is white space, whereas a key of our own
would show in plain outputs, and break a model that forbids extra keys on a worker of 0.1.
"""

import dataclasses
import math
import sys
import uuid
from collections import deque
from collections.abc import Iterator, Mapping
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import msgspec

_UNSET = uuid.uuid4().hex
"""Ends the key of an unset field while the JSON is held as data, which has no white space."""


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and (_is_v2(kind) or hasattr(kind, "__fields_set__"))


def is_own_type(kind: object) -> bool:
    """Whether it is a type of pydantic's that only pydantic can read, such as `AwareDatetime`."""
    return (
        isinstance(kind, type)
        and kind.__module__ in ("pydantic.networks", "pydantic.types")
        and hasattr(kind, "__get_pydantic_core_schema__")
        and not hasattr(kind, "get_secret_value")
    )


def adapter(kind: type) -> Any:
    try:
        return sys.modules["pydantic"].TypeAdapter(kind)
    except ImportError as error:  # `EmailStr` needs another package.
        raise TypeError(str(error)) from None


def is_url(value: object) -> bool:
    return is_own_type(type(value)) and hasattr(value, "unicode_string")


def _is_v2(kind: type) -> bool:
    return hasattr(kind, "model_validate_json")


def fields(kind: Any) -> dict[str, Any]:
    return kind.model_fields if _is_v2(kind) else kind.__fields__  # type: ignore[no-any-return]


def fields_set(model: Any) -> set[str]:
    names: set[str] = model.model_fields_set if _is_v2(type(model)) else model.__fields_set__
    return names


def private_attributes(model: Any) -> dict[str, Any]:
    if _is_v2(type(model)):
        return model.__pydantic_private__ or {}
    return {name: getattr(model, name, None) for name in model.__private_attributes__}


def dump(model: Any) -> Any:
    """The model as JSON data. Not by way of JSON text, in which a NaN would become null."""
    if _is_v2(type(model)):
        return model.model_dump(mode="json", by_alias=True, round_trip=True)
    return msgspec.json.decode(model.json(by_alias=True, allow_nan=False))


def write(model: Any) -> msgspec.Raw:
    data = dump(model)
    for owner, name, stored, key in list(_stored_fields(model, data)):
        if name not in fields_set(owner):
            marked = {k + _UNSET if k == key else k: part for k, part in stored.items()}
            stored.clear()
            stored.update(marked)
    return msgspec.Raw(msgspec.json.encode(data).replace(f'{_UNSET}":'.encode(), b'"\t:'))


def restore_unset(value: object, text: str) -> None:
    """Unset the fields that are marked in `text`, in the models that were read from it."""
    if '"\t:' in text:
        data = msgspec.json.decode(text.replace('"\t:', f'{_UNSET}":'))
        for owner, name, _, key in _stored_fields(value, data):
            if key.endswith(_UNSET):
                fields_set(owner).discard(name)


def read(kind: Any, data: object) -> object:
    try:
        try:
            return _validate(kind, _as_input(kind, data, keep_nulls=True))
        except ValueError:  # The default of `count: int = None` is not valid as input.
            return _validate(kind, _as_input(kind, data, keep_nulls=False))
    except Exception as error:  # A validator may raise anything, and its text may quote the data.
        if not hasattr(error, "errors"):
            raise ValueError(f"{kind.__name__} raised {type(error).__name__}") from None
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"])) or kind.__name__
        raise ValueError(f"`{place}`: {first['msg']}") from None


def _validate(kind: Any, data: object) -> object:
    text = msgspec.json.encode(data)
    return kind.model_validate_json(text) if _is_v2(kind) else kind.parse_raw(text)


def _stored_key(name: str, field: Any) -> str:
    return getattr(field, "serialization_alias", None) or field.alias or name


def _root(kind: type) -> str | None:
    if getattr(kind, "__pydantic_root_model__", False):
        return "root"
    return "__root__" if "__root__" in fields(kind) else None


def _stored_fields(value: Any, data: Any) -> Iterator[tuple[Any, str, dict[str, Any], str]]:
    """Each field of each model in `value`, with the object and the key that hold it in `data`."""
    kind = type(value)
    if data is None and kind is float and not math.isfinite(value):
        raise ValueError("JSON has no NaN or infinity")
    pairs: Any = ()
    if is_model(kind):
        if root := _root(kind):
            pairs = [(getattr(value, root), data)]
        elif isinstance(data, dict):
            pairs = []
            for name, field in fields(kind).items():
                stored = _stored_key(name, field)
                if (key := stored if stored in data else stored + _UNSET) in data:
                    yield value, name, data, key
                    pairs.append((getattr(value, name, None), data[key]))
    elif isinstance(data, list):
        if isinstance(value, msgspec.Struct):
            tagged = value.__struct_config__.tag is not None
            pairs = zip(msgspec.structs.astuple(value), data[tagged:], strict=False)
        elif isinstance(value, list | tuple | deque):
            pairs = zip(value, data, strict=False)
        elif isinstance(value, set | frozenset):  # It has no order, so members match by content.
            by_text = {_unmarked(part): part for part in data}
            members = ((it, _unmarked(dump(it))) for it in value if is_model(type(it)))
            pairs = ((it, by_text[text]) for it, text in members if text in by_text)
    elif isinstance(data, dict):
        if isinstance(value, Mapping):
            if value.keys() <= data.keys():
                pairs = ((value[key], data[key]) for key in value)
            else:
                pairs = zip(value.values(), data.values(), strict=False)
        else:
            names = attribute_names(value)
            keys = zip(names, getattr(value, "__struct_encode_fields__", names), strict=True)
            pairs = ((getattr(value, name), data[key]) for name, key in keys if key in data)
    for part, stored_part in pairs:
        if type(part) not in (str, int, bool):
            yield from _stored_fields(part, stored_part)


def _unmarked(data: object) -> bytes:
    return msgspec.json.encode(data).replace(_UNSET.encode(), b"")


def attribute_names(value: Any) -> list[str]:
    """The fields of a struct, a dataclass or an attrs class. Anything else has none."""
    kind = type(value)
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if hasattr(kind, "__attrs_attrs__"):
        return [field.name for field in kind.__attrs_attrs__]
    return list(getattr(kind, "__struct_fields__", ()))


def _as_input(kind: Any, data: Any, keep_nulls: bool) -> Any:
    """The data with each field under the alias that validation reads, not the one it wrote."""
    if not isinstance(data, dict | list):
        return data
    if is_model(kind):
        if not _is_v2(kind):
            return data
        if root := _root(kind):
            return _as_input(fields(kind)[root].annotation, data, keep_nulls)
        return _model_input(kind, data, keep_nulls) if isinstance(data, dict) else data
    origin, args = get_origin(kind), get_args(kind)
    if origin in (Annotated, Union, UnionType):
        members = [arg for arg in args[: 1 if origin is Annotated else None] if get_args(arg)]
        members += [arg for arg in args if is_model(arg) and _could_write(arg, data)]
        return _as_input(members[-1], data, keep_nulls) if len(members) == 1 else data
    if not args:
        return data
    if isinstance(data, dict):
        return {key: _as_input(args[-1], part, keep_nulls) for key, part in data.items()}
    if origin is tuple and len(args) == len(data) and args[-1] is not ...:
        return [_as_input(arg, part, keep_nulls) for arg, part in zip(args, data, strict=True)]
    return [_as_input(args[0], part, keep_nulls) for part in data]


def _could_write(kind: Any, data: Any) -> bool:
    stored = (_stored_key(*item) for item in fields(kind).items() if not _is_excluded(item[1]))
    return bool(_root(kind)) or all(key in data for key in stored)


def _is_excluded(field: Any) -> bool:
    return bool(getattr(field, "exclude", False))


def _model_input(kind: Any, data: dict[str, Any], keep_nulls: bool) -> dict[str, Any]:
    result = dict(data)
    for name, field in fields(kind).items():
        if (key := _stored_key(name, field)) not in data:
            continue
        if data[key] is None and field.default is None and not keep_nulls:
            del result[key]
            continue
        result[key] = _as_input(field.annotation, data[key], keep_nulls)
        alias = field.validation_alias if kind.model_config.get("validate_by_alias", True) else None
        paths = [
            getattr(each, "path", [each]) for each in getattr(alias, "choices", [alias or name])
        ]
        if not any(path[0] in data for path in paths):
            _put(result, paths[0], result.pop(key))
    return result


def _put(into: Any, path: list[str | int], value: object) -> None:
    step, *rest = path
    if isinstance(step, int):
        into.extend([None] * (max(step + 1, -step) - len(into)))
    if not rest:
        into[step] = value
        return
    if (into[step] if isinstance(step, int) else into.get(step)) is None:
        into[step] = [] if isinstance(rest[0], int) else {}
    _put(into[step], rest, value)
