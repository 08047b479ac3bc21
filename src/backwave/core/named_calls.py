"""The payload of a caller who does not know the handler's signature, and so cannot follow it.

Its positional arguments are an array under `"*"`, and every keyword is a field of its own.
"""

import inspect
import itertools
from collections.abc import Mapping
from typing import Any

from msgspec import Raw, json

from backwave.core import signatures
from backwave.core.differences import Misfit

BY_POSITION = "*"

_P = inspect.Parameter
_fields = json.Decoder(dict[str, Raw]).decode  # Raw, so that a decimal keeps its digits.
_values = json.Decoder(list[Raw]).decode


def rearranged(payload: str, parameters: Mapping[str, _P], is_decorated: bool) -> list[str]:
    """The payloads that the handler's own codec might have written for it, the likeliest first.

    There are none if it is in that form already.
    """
    named: dict[str, Any] = _fields(payload)
    variadic = {each.kind: name for name, each in parameters.items()}
    more = variadic.get(_P.VAR_KEYWORD)
    if BY_POSITION not in named and not (more and named.keys() - parameters.keys()):
        return []
    values = _values(named.pop(BY_POSITION, b"[]"))
    if more and (others := [name for name in named if name not in parameters]):
        if more in named:
            others.append(more)
        named[more] = {name: named.pop(name) for name in others}

    positional = [name for name, each in parameters.items() if each.kind in signatures.POSITIONAL]
    free = list(itertools.takewhile(lambda name: name not in named, positional))
    choices: list[dict[str, Any]]
    if len(values) <= len(free):
        count = len(values)
        names = _choices(free, count, parameters, named) if is_decorated else [free[:count]]
        choices = [dict(zip(each, values, strict=True)) for each in names]
    elif len(free) < len(positional):
        raise Misfit(f"multiple values for argument {positional[len(free)]!r}")
    elif rest := variadic.get(_P.VAR_POSITIONAL):
        choices = [dict(zip(free, values, strict=False)) | {rest: values[len(free) :]}]
    else:
        raise Misfit("too many positional arguments")
    return [json.encode(placed | named).decode() + "\t" * len(placed) for placed in choices]


def _choices(
    free: list[str], count: int, parameters: Mapping[str, _P], named: Mapping[str, object]
) -> list[list[str]]:
    """A decorator may supply any parameter. One with no type is most likely the one."""
    choices = list(signatures.placements(free, count))
    if not signatures.required([*parameters.values()]) <= {*choices[0], *named}:
        untyped = {name for name in free if parameters[name].annotation in (_P.empty, Any, "Any")}
        choices.sort(key=lambda chosen: len(untyped.intersection(chosen)))
    return choices
