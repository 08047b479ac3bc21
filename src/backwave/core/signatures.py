"""What a handler takes, seen through its decorators, `functools.partial` and `__call__`."""

import functools
import inspect
import typing
from collections.abc import Callable, Iterator
from types import MethodType
from typing import Any

_P = inspect.Parameter
POSITIONAL = (_P.POSITIONAL_ONLY, _P.POSITIONAL_OR_KEYWORD)
BY_KEYWORD = (_P.POSITIONAL_OR_KEYWORD, _P.KEYWORD_ONLY)
VARIADIC = (_P.VAR_POSITIONAL, _P.VAR_KEYWORD)
ANYTHING = inspect.Signature([_P("args", _P.VAR_POSITIONAL), _P("kwargs", _P.VAR_KEYWORD)])


def wrappers(function: Any) -> list[inspect.Signature]:
    """The own signatures of the decorators around a handler, outermost first."""
    if isinstance(function, functools.partial) and not hasattr(function, "__wrapped__"):
        return [ANYTHING] if wrappers(function.func) else []
    found = []
    while hasattr(function, "__wrapped__") and not hasattr(function, "__signature__"):
        try:
            own = inspect.signature(function, follow_wrapped=False)
        except ValueError:  # A wrapper written in C, such as that of `functools.cache`.
            own = ANYTHING
        found.append(
            ANYTHING if tuple(p.kind for p in own.parameters.values()) == VARIADIC else own
        )
        inner = function.__wrapped__
        function = MethodType(inner, function.__self__) if inspect.ismethod(function) else inner
    return found


def with_extras(inner: inspect.Signature, outer: list[inspect.Signature]) -> list[_P]:
    """The handler's parameters, and those that only its decorators take."""
    parameters = list(inner.parameters.values())
    for signature in reversed(outer):
        known = {p.name for p in parameters}
        own = list(signature.parameters.values())
        last_known = max((i for i, p in enumerate(own) if p.name in known), default=len(own))
        extras = [(i, p) for i, p in enumerate(own) if p.name not in known]
        leading = [p for i, p in extras if p.kind in POSITIONAL and i < last_known]
        trailing = [p for _, p in extras if p.kind not in VARIADIC and p not in leading]
        parameters = sorted([*leading, *parameters, *trailing], key=_rank)
    return parameters


def required(parameters: list[_P]) -> set[str]:
    return {p.name for p in parameters if p.default is p.empty and p.kind not in VARIADIC}


def _rank(parameter: _P) -> int:
    return max(parameter.kind, _P.POSITIONAL_OR_KEYWORD)


def placements(names: list[str], count: int) -> Iterator[list[str]]:
    """The parameters that `count` arguments may reach, if a decorator supplies a run of them."""
    yield names[:count]
    for start in range(count):
        for gap in range(1, len(names) - count + 1):
            yield names[:start] + names[start + gap : count + gap]


def is_unbound_method(function: Any, signature: inspect.Signature) -> bool:
    first = next(iter(signature.parameters.values()), None)
    owner = getattr(function, "__qualname__", "").rpartition(".")[0]
    return (
        first is not None
        and first.name in ("self", "cls")
        and first.annotation is _P.empty
        and owner != ""
        and not owner.endswith("<locals>")
    )


def resolve(annotation: Any, function: Callable[..., object], nearby: dict[str, Any] | None) -> Any:
    """Evaluate the names quoted inside an annotation, as in `list["Order"]`."""
    if annotation is _P.empty:
        return Any
    holder = type("Holder", (), {"__annotations__": {"it": annotation}})
    hints = typing.get_type_hints(holder, _globals(function), nearby or {}, include_extras=True)
    return None if hints["it"] in (typing.NoReturn, typing.Never) else hints["it"]


def _globals(function: Any) -> dict[str, Any]:
    function = inspect.unwrap(function)
    if isinstance(function, functools.partial):
        return _globals(function.func)
    if not hasattr(function, "__globals__"):
        function = inspect.unwrap(type(function).__call__)
    return getattr(function, "__globals__", {})
