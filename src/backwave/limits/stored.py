"""The record of the declaration last applied to a queue or budget, and how the row differs."""

from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from msgspec import Struct, json
from msgspec.structs import replace

from backwave.store.reader_rows import BudgetSettings, QueueSettings

Row: TypeAlias = QueueSettings | BudgetSettings
R = TypeVar("R", QueueSettings, BudgetSettings)
Values: TypeAlias = Mapping[str, Any]
"""By column. A setting that is not declared has none."""

SETTINGS: dict[type[Row], dict[str, tuple[str, ...]]] = {
    QueueSettings: {
        "limit": ("job_limit",),
        "key_limit": ("key_limit",),
        "rate": ("rate", "rate_per"),
        "key_rate": ("key_rate", "key_rate_per"),
        "fair": ("fair",),
    },
    BudgetSettings: {"amount": ("amount", "per")},
}
"""The columns of each setting. They change, and are overridden, together."""


class Record(Struct, frozen=True):
    """What a row's `declared` holds, as JSON."""

    values: dict[str, Any] = {}
    replaced: tuple[str, ...] = ()
    """The fingerprints of the declarations before this one, the latest last."""
    jobs: tuple[int, ...] = ()
    """Hashes of some of the declaring app's wire names, by which its later versions know it."""


def record_of(row: Row) -> Record:
    return Record() if row.declared is None else json.decode(row.declared, type=Record)


def with_values(row: R, values: Values) -> R:
    """A row of that name with these values, and every other setting lifted."""
    known = {column: values[column] for column in row.__struct_fields__ if column in values}
    return replace(type(row)(row.name), **known)


def as_declared(row: R) -> R | None:
    """The row as the code would have it, or None if no code declares it."""
    return None if row.declared is None else with_values(row, record_of(row).values)


def overridden(row: Row) -> tuple[str, ...]:
    """The declared settings that an operator has changed since, by their names in `SETTINGS`."""
    values = record_of(row).values
    return tuple(
        setting
        for setting, columns in SETTINGS[type(row)].items()
        if any(column in values and values[column] != getattr(row, column) for column in columns)
    )
