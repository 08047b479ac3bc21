"""Which parameters a call's arguments are stored under, when a decorator may supply others."""

import inspect
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import msgspec

from backwave.core import models, signatures
from backwave.core.conversion import readable
from backwave.core.differences import Misfit

_P = inspect.Parameter


class DecoratedCalls:
    """The calls of one decorated handler. `kinds` holds its parameters' resolved annotations."""

    def __init__(self, parameters: list[inspect.Parameter], kinds: dict[str, Any]) -> None:
        self._parameters = {p.name: p for p in parameters}
        self._kinds = kinds
        self._positional = [p.name for p in parameters if p.kind in signatures.POSITIONAL]
        self._untyped = {name for name, kind in kinds.items() if kind is Any}
        self._required = signatures.required(parameters)

    def by_name(self, kwargs: dict[str, object]) -> dict[str, object]:
        named: dict[str, Any] = {}
        for key, value in kwargs.items():
            if key in self._parameters and self._parameters[key].kind in signatures.BY_KEYWORD:
                named[key] = value
            elif more := self._variadic(_P.VAR_KEYWORD):
                named.setdefault(more, {})[key] = value
            else:
                raise Misfit(f"neither it nor its decorators have a parameter named {key!r}")
        return named

    def placements(
        self, args: tuple[object, ...], named: Collection[str]
    ) -> Iterator[dict[str, object]]:
        """The parameters that positional arguments may be meant for, the likeliest first."""
        free = list(itertools.takewhile(lambda name: name not in named, self._positional))
        rest = self._variadic(_P.VAR_POSITIONAL)
        if len(args) > len(free):
            if len(free) < len(self._positional):
                raise Misfit(f"multiple values for argument {self._positional[len(free)]!r}")
            if not rest:
                raise Misfit("too many positional arguments")
            yield from self._overflowing(free, rest, args)
            return
        choices: Iterable[list[str]] = signatures.placements(free, len(args))
        if self._required <= {*free[: len(args)], *named}:
            yield dict(zip(free, args, strict=False))
            # The call is whole as it is, so only what no caller could store may be skipped.
            choices = [
                names
                for names in choices
                if all(map(self._is_resource, set(free[: len(args)]) - set(names)))
            ]
        for names in sorted(choices, key=lambda names: len(self._untyped.intersection(names))):
            yield dict(zip(names, args, strict=True))
        if rest and free == self._positional:
            yield from self._overflowing(free, rest, args)

    def _overflowing(
        self, names: list[str], rest: str, args: tuple[object, ...]
    ) -> Iterator[dict[str, object]]:
        """The placements that leave some arguments for `*rest`."""
        while True:
            if len(args) > len(names):
                yield dict(zip(names, args, strict=False)) | {rest: args[len(names) :]}
            if not names or not self._is_resource(names[0]):
                return
            names = names[1:]

    def _is_resource(self, name: str) -> bool:
        kind = self._kinds[name]
        return name in self._untyped or (
            not models.is_model(kind)
            and isinstance(msgspec.inspect.type_info(readable(kind)), msgspec.inspect.CustomType)
        )

    def as_called(
        self, given: dict[str, Any], count: int
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for index, (name, value) in enumerate(given.items()):
            kind = self._parameters[name].kind
            if kind is _P.VAR_POSITIONAL:
                args.extend(value)
            elif kind is _P.VAR_KEYWORD:
                kwargs.update(value)
            elif index < count and kind is not _P.KEYWORD_ONLY:
                args.append(value)
            else:
                kwargs[name] = value
        return tuple(args), kwargs

    def _variadic(self, kind: object) -> str | None:
        return next((p.name for p in self._parameters.values() if p.kind is kind), None)
