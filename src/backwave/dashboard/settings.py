"""The forms that edit a queue's limits or a budget. Each saves only what was changed in it.

A form carries the values that it was opened with, which shows what its sender changed, and what
somebody else has changed since.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import msgspec

from backwave.core.checks import MAX_COUNT, check_count
from backwave.core.errors import InvalidArguments
from backwave.core.instants import LONGEST, SECOND, positive_span
from backwave.dashboard.context import PageContext
from backwave.dashboard.fields import Form
from backwave.dashboard.request import whole
from backwave.limits.changes import described

Values: TypeAlias = dict[str, Any]
"""By the store's columns."""


@dataclass(frozen=True)
class Setting:
    """One field, or an amount and its period. An empty field lifts it."""

    field: str
    column: str
    what: str
    period_column: str | None = None
    most: int = MAX_COUNT
    is_switch: bool = False

    @property
    def fields(self) -> list[str]:
        return [self.field, *["per"] * bool(self.period_column)]

    def of(self, values: Mapping[str, Any]) -> Values:
        if self.is_switch:
            return {self.column: bool(values.get(self.column))}
        amount = values.get(self.column)
        if self.period_column is None:
            return {self.column: amount}
        return {self.column: amount, self.period_column: amount and values.get(self.period_column)}

    def read(self, form: Form, was: Values) -> Values:
        text = form.typed.get(self.field, "")
        if self.is_switch:
            return {self.column: bool(text)}
        amount = per = None
        with form.checking(self.field):
            if (given := whole(text, self.what)) is not None:
                amount = check_count(given, self.what, most=self.most)
        if self.period_column is None:
            return {self.column: amount}
        with form.checking("per"):
            per = _period(form.typed.get("per", ""))
            if not text.strip() and per not in (None, was.get(self.period_column)):
                raise InvalidArguments(
                    f"A period does nothing alone: give {self.what.lower()} too."
                )
        return {self.column: amount, self.period_column: amount and (per or SECOND)}


def opened_with(settings: Sequence[Setting], values: Mapping[str, Any]) -> str:
    """For the form's hidden field `was`."""
    return msgspec.json.encode(_all(settings, values)).decode()


def save(
    context: PageContext,
    settings: Sequence[Setting],
    kind: str,
    name: str,
    read: Callable[[], Values],
    write: Callable[[Any], None],
    page: str,
) -> str:
    """Returns what to tell the sender. The write lands only if nothing came since the read."""
    typed, current = context.request.form, _all(settings, read())
    was = _all(settings, _decoded(typed["was"])) if "was" in typed else current
    form = Form(typed)
    wanted = {each: each.read(form, was) for each in settings}
    mine = [x for x in settings if wanted[x] != x.of(was) or form.errors.keys() & x.fields]
    # The other fields come back with their current values.
    kept = {"name", *(field for each in mine for field in each.fields)}
    form.typed = {field: typed.get(field, "") for field in kept}

    def reject_conflicts(current: Values, base: Values) -> None:
        status = 400 if form.errors else 409
        for each in mine:
            if each.of(current) not in (each.of(base), wanted[each]):
                form.errors.setdefault(
                    each.field,
                    f"Somebody else has set this meanwhile: {described(each.of(current))}. "
                    "Nothing was saved. Save again to replace it.",
                )
        form.raise_if_invalid(page, status)

    reject_conflicts(current, was)
    changes = {k: v for x in mine if wanted[x] != x.of(current) for k, v in wanted[x].items()}
    said = f"Nothing was changed in {kind} {name!r}."
    if changes:
        with context.recorded(f"{kind} {name}", f"Set {kind} {name!r}: {described(changes)}"):
            write({**changes, "expected": {column: current[column] for column in changes}})
            after = _all(settings, read())
            if any(after[column] != value for column, value in changes.items()):
                reject_conflicts(after, current)
                form.errors[mine[0].field] = "It was changed meanwhile. Save again to replace it."
                form.raise_if_invalid(page, 409)
        said = f"Saved {kind} {name!r}: {described(changes)}."
    theirs = _all([x for x in settings if x not in mine and x.of(current) != x.of(was)], current)
    return said + f" Somebody else's change stands: {described(theirs)}." * bool(theirs)


def _all(settings: Sequence[Setting], values: Mapping[str, Any]) -> Values:
    return {column: value for each in settings for column, value in each.of(values).items()}


def _decoded(was: str) -> Values:
    try:
        return msgspec.json.decode(was, type=dict[str, int | bool | None])
    except (msgspec.DecodeError, UnicodeError):
        raise InvalidArguments("This form is damaged: load its page again.") from None


def _period(text: str) -> int | None:
    if not (text := text.strip()):
        return None
    try:
        seconds = float(text)
    except ValueError:
        raise InvalidArguments(f"The period is a number of seconds, not {text!r:.40}.") from None
    if not 0 < seconds <= LONGEST / SECOND:
        raise InvalidArguments("The period must be more than zero, and at most 100 years.")
    return positive_span(seconds, "The period")
