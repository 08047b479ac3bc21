"""The phrases that only the pages use."""

import re
from datetime import UTC, datetime, timedelta

import msgspec
from markupsafe import Markup, escape

from backwave.core.codec import encode_plain
from backwave.core.phrases import harmless, instant, length
from backwave.core.views import JobInfo
from backwave.monitor.listed import start_of_arguments

_INSTANT = re.compile(r"([0-9]{4}-[0-9]{2}-[0-9]{2}) ([0-9]{2}:[0-9]{2}:[0-9]{2}) UTC")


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


def arguments(job: JobInfo) -> str:
    """As much of them as a list has read."""
    return start_of_arguments(job) or as_json(job.arguments, 0)


def moment(at: datetime) -> Markup:
    """In UTC, which the page's script changes to the viewer's zone."""
    return Markup('<time class="moment" datetime="{}">{}</time>').format(
        at.isoformat(), instant(at)
    )


def with_moments(sentence: str) -> Markup:
    """A sentence from the monitor, with each instant in it as a `moment`."""
    text = str(escape(harmless(sentence, keep="\t\n")))
    return Markup(_INSTANT.sub(r'<time class="moment" datetime="\1T\2Z">\g<0></time>', text))
