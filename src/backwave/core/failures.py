"""Turning whatever a handler raised into text that any store can keep."""

import re
import traceback
from types import TracebackType

from backwave.core.attempts import Stack

UNREADABLE = "[The rest of this exception cannot be read.]"

MAX_HEADLINE, KEPT_OF_CUT_LINE = 200, 100
WILDCARD = "<*>"
VARYING = "[A-Za-z0-9_-]*[0-9](?:[A-Za-z0-9_-]|[.,:][0-9])*"
"""A number, or a word with a digit in it. PostgreSQL reads the same expression."""

_GAP = b"\n[...]\n"
_varying = re.compile(f"(?<![A-Za-z0-9_-]){VARYING}")


def storable(text: str) -> str:
    """Escape NUL and lone surrogates, which PostgreSQL and UTF-8 refuse."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> str:
    """The exception's own line, then its traceback. Any code of its own may raise."""
    name = type.__dict__["__name__"].__get__(type(error))
    try:
        line = f"{name}: {f'{error}'.lstrip()}".removesuffix(": ")
    except BaseException:
        line = f"{name}: <unprintable>"
    if (frames := traceback_of(error)) is None:
        return line
    try:
        return f"{line}\n\n{''.join(traceback.format_exception(error)).rstrip()}"
    except BaseException:
        pass
    try:
        return f"{line}\n\n{''.join(traceback.format_tb(frames))}{UNREADABLE}"
    except BaseException:  # Even a module's loader runs, to give the source.
        return f"{line}\n\n{UNREADABLE}"


def traceback_of(error: BaseException) -> TracebackType | None:
    """Read it without running any attribute lookup that the exception defines."""
    frames: TracebackType | None = vars(BaseException)["__traceback__"].__get__(error)
    return frames


def describe_stack(stack: Stack | None) -> str:
    """To append to a sentence about a handler."""
    if not stack:
        return ""
    return (
        f"\n\nIt was at (most recent call last):\n{''.join(traceback.format_list(stack)).rstrip()}"
    )


def truncate(detail: str, max_bytes: int) -> str:
    """Fit `detail`, keeping its first line and, in what room is left, the innermost frames."""
    data = storable(detail).encode()
    if len(data) <= max_bytes:
        return data.decode()
    line = data.partition(b"\n")[0][:max_bytes]
    room = max_bytes - len(line) - len(_GAP)
    return (line + _GAP + data[-room:] if room > 0 else line).decode(errors="ignore")


def headline(detail: str) -> str:
    """A job's `error`."""
    return detail.partition("\n")[0].rstrip()[:MAX_HEADLINE]


def error_pattern(error: str | None) -> str | None:
    """What the errors of one group share. The first word, which is the exception's class, stays.

    A line that was cut ends wherever the length of its ids made it end, so only its start counts.
    """
    if error is None:
        return None
    first, space, rest = error.partition(" ")
    pattern = first + space + _varying.sub(WILDCARD, rest)
    return pattern if len(error) < MAX_HEADLINE else pattern[:KEPT_OF_CUT_LINE] + WILDCARD
