"""Numbers, times and stored text as a person reads them, on a page or in a terminal."""

import re
from datetime import datetime, timedelta
from itertools import pairwise

from backwave.core.views import Override

# Control characters, the marks that reorder or break a line, and lone surrogates.
_UNSEEN = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_UNITS = (("d", 86_400), ("h", 3_600), ("min", 60), ("s", 1))


def harmless(text: str, keep: str = "") -> str:
    """Escapes all that could steer a terminal or mislead the eye, but for what is in `keep`."""
    return _UNSEEN.sub(lambda found: found[0] if found[0] in keep else ascii(found[0])[1:-1], text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def length(span: timedelta) -> str:
    """Rounded, so not for a setting. Below ten of a unit, the next smaller one is given too."""
    seconds = abs(span.total_seconds())
    for (unit, size), (lesser, step) in pairwise(_UNITS):
        if seconds >= 2 * size or (seconds and not seconds % size):
            step = size if seconds >= 10 * size else step
            whole, rest = divmod(round(seconds / step), size // step)
            return f"{whole:,} {unit}" + f" {rest} {lesser}" * bool(rest)
    if seconds < 0.9995:
        return f"{seconds * 1_000:.0f} ms"
    return f"{seconds:.2g} s" if seconds < 10 else f"{seconds:.0f} s"


def period(span: timedelta) -> str:
    """A rate's period, as it was set."""
    return f"{span.total_seconds():.15g} s"


def allowance(amount: int, per: timedelta) -> str:
    """A rate or a budget."""
    return f"{amount:,} per {period(per)}"


def declared(overrides: tuple[Override, ...]) -> str:
    """What the code declares for these settings, as in "limit 4, fair"."""
    return ", ".join(map(_setting, overrides))


def _setting(override: Override) -> str:
    name, value, per = override.setting.replace("_", " "), override.declared, override.declared_per
    if isinstance(value, bool):
        return name if value else f"not {name}"
    return f"{name} {allowance(value, per)}" if per else f"{name} {value:,}"


def instant(at: datetime) -> str:
    return f"{at:%Y-%m-%d %H:%M:%S} UTC"
