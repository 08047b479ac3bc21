"""Refusing a bad name, number or option where it is given, with a sentence that names the fix."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from backwave.core.errors import BackwaveError, ConfigurationError, InvalidArguments, UnknownOption

MAX_NAME_BYTES = 255
MAX_KEY_BYTES = 1_024
MAX_COUNT = 2**31 - 1

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_DIGITS = re.compile(r"\d+")

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C", bound=type)


def check_text(
    value: object,
    what: str,
    max_bytes: int | None = MAX_NAME_BYTES,
    error: type[BackwaveError] = InvalidArguments,
) -> str:
    """Return `value` as a plain string that both stores keep exactly."""
    if not isinstance(value, str):
        raise error(f"{what} must be a string, not {type(value).__name__}.")
    if not value:
        raise error(f"{what} must not be empty.")
    if _UNSTORABLE.search(value):
        raise error(f"{what} holds a NUL or a lone surrogate, which cannot be stored: remove it.")
    if max_bytes is not None and (size := len(value.encode())) > max_bytes:
        raise error(f"{what} is {size} bytes long: shorten it to at most {max_bytes}.")
    return str.__str__(value)


def check_count(value: object, what: str, least: int = 1, most: int = MAX_COUNT) -> int:
    if not isinstance(value, int) or isinstance(value, bool):
        raise ConfigurationError(f"{what} must be a whole number, not {type(value).__name__}.")
    if value < least:
        raise ConfigurationError(f"{what} must be at least {least}.")
    if value > most:
        raise ConfigurationError(f"{what} must be at most {most:,}.")
    return value


def check_choice(
    value: object, what: str, choices: Iterable[str], error: type[BackwaveError] = InvalidArguments
) -> None:
    if value not in (allowed := list(choices)):
        listed = ", ".join(repr(str(choice)) for choice in allowed)
        raise error(f"{what} must be one of {listed}, not {value!r}.")


def check_type(value: object, what: str, kind: type) -> None:
    if not isinstance(value, kind):
        raise ConfigurationError(f"{what} must be a {kind.__name__}, not {type(value).__name__}.")


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about a mistyped `word`: the likely one, or else the choices."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"did you mean {close[0]!r}?"
    if not names:
        return "there are none."
    return f"choose from {', '.join(map(repr, names[:20]))}{', ...' if names[20:] else '.'}"


def misspelling_of(word: str, known: Iterable[str]) -> str | None:
    """The name that a valid `word` was probably meant to be. Numbered names do not count."""
    alike = [
        name
        for name in known
        if abs(len(name) - len(word)) <= 1 and _DIGITS.sub("", name) != _DIGITS.sub("", word)
    ]
    return next(iter(difflib.get_close_matches(word, alike, n=1, cutoff=0.8)), None)


def reject_unknown_kwargs(function: F) -> F:
    """Make a mistyped keyword argument name the nearest right one."""
    known = inspect.signature(function).parameters.keys() - {"self"}
    owner = function.__qualname__.removesuffix(".__init__")

    @functools.wraps(function)
    def checked(*args: Any, **options: Any) -> Any:
        for option in options:
            if option not in known:
                raise UnknownOption(f"{owner} has no option {option!r}: {nearest(option, known)}")
        return function(*args, **options)

    return cast(F, checked)


def reject_unknown_fields(cls: C) -> C:
    """`reject_unknown_kwargs` for a dataclass."""
    cls.__init__ = reject_unknown_kwargs(cls.__init__)  # type: ignore[misc]
    return cls
