"""Numbers, instants and stored values as a person reads them."""

import re
from datetime import UTC, datetime, timedelta

import msgspec

from backwave.core.codec import encode_plain
from backwave.core.views import BulkResult

# Control characters but for tabs and line feeds, the marks that reorder text, and lone surrogates.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60))


def visible(text: str) -> str:
    return _UNSEEN.sub(lambda found: ascii(found[0])[1:-1], text)


def number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else f"{value:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def length(span: timedelta) -> str:
    seconds = abs(span.total_seconds())
    for unit, size in _UNITS:
        if seconds >= 2 * size or (seconds and not seconds % size):
            return f"{seconds // size:,.0f} {unit}"
    if seconds < 0.9995:
        return f"{seconds * 1_000:.0f} ms"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"


def ago(at: datetime) -> str:
    seconds = round((datetime.now(UTC) - at).total_seconds())
    if not seconds:
        return "just now"
    shown = length(timedelta(seconds=seconds))
    return f"{shown} ago" if seconds > 0 else f"in {shown}"


def instant(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"


def as_json(value: object, indent: int = 2) -> str:
    return msgspec.json.format(encode_plain(value, "A job's output"), indent=indent)


def outcome(result: BulkResult, verb: str) -> str:
    if not result.matched:
        return "No job matched, so nothing was changed."
    done = f"{verb} {counted(result.changed, 'job')}."
    if not result.refused:
        return done
    return f"{done} {len(result.refused):,} refused, such as: {next(iter(result.refused.values()))}"
