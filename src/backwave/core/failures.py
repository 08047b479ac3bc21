"""Turning whatever a handler raised into text that any store can keep."""

import traceback

_GAP = b"\n[...]\n"
_MAX_HEADLINE = 200


def storable(text: str) -> str:
    """Escape NUL and lone surrogates, which PostgreSQL and UTF-8 refuse."""
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def describe(error: BaseException) -> str:
    """The exception's own line, then its traceback."""
    try:
        line = f"{type(error).__name__}: {error}".removesuffix(": ")
    except BaseException:
        line = f"{type(error).__name__}: <unprintable>"
    if error.__traceback__ is None:
        return line
    try:
        return f"{line}\n\n{''.join(traceback.format_exception(error)).rstrip()}"
    except BaseException:
        return line


def truncate(detail: str, max_bytes: int) -> str:
    """Fit `detail`, keeping its first line and, in what room is left, the innermost frames."""
    data = storable(detail).encode()
    if len(data) <= max_bytes:
        return data.decode()
    line = data.partition(b"\n")[0][:max_bytes]
    room = max_bytes - len(line) - len(_GAP)
    return (line + _GAP + data[-room:] if room > 0 else line).decode(errors="ignore")


def headline(detail: str) -> str:
    """The line under which dead letters are grouped."""
    return detail.partition("\n")[0][:_MAX_HEADLINE]
