"""The phrases that only the pages use."""

from datetime import UTC, datetime, timedelta

import msgspec

from backwave.core.codec import encode_plain
from backwave.core.phrases import counted, length
from backwave.core.views import BulkResult


def number(value: float) -> str:
    return f"{int(value):,}" if value == int(value) else f"{value:,.2f}"


def ago(at: datetime) -> str:
    seconds = round((datetime.now(UTC) - at).total_seconds())
    if not seconds:
        return "just now"
    shown = length(timedelta(seconds=seconds))
    return f"{shown} ago" if seconds > 0 else f"in {shown}"


def is_past(at: datetime | None) -> bool:
    return at is not None and at <= datetime.now(UTC)


def as_json(value: object, indent: int = 2) -> str:
    return msgspec.json.format(encode_plain(value, "A job's output"), indent=indent)


def outcome(result: BulkResult, verb: str) -> str:
    if not result.matched:
        return "No job matched, so nothing was changed."
    done = f"{verb} {counted(result.changed, 'job')}."
    if not result.refused:
        return done
    return f"{done} {len(result.refused):,} refused, such as: {next(iter(result.refused.values()))}"
