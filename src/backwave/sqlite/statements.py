"""The named statements of `sql/queries/`, as calls that give what a script yields.

`-- name: x` starts a statement, `:x` is a value, and `{x}` stands for the text of the one named so.
Lists and dicts are passed as JSON. Only a statement that reads starts with SELECT or WITH.

Python gives up its interpreter lock for every row that it fetches, and may wait milliseconds to get
it back, all under the file's write lock. So a set of rows comes back as one JSON value.
"""

import re
from collections.abc import Callable
from importlib.resources import files
from operator import itemgetter
from typing import Any, NamedTuple

from msgspec.json import decode, encode

from backwave.store.scripts import Script, Statement
from backwave.store.sql_sections import sections

SQL = files("backwave.sqlite") / "sql"

_VALUE = re.compile(r":(\w+)")
_CONTAINERS = (list, dict, tuple)


class Stamp(NamedTuple):
    """What every writing script is told: the instant, and the store's `Recording`."""

    now: int
    keep: int
    detail: bool


class Named:
    def __init__(self, text: str) -> None:
        self.sql = _VALUE.sub("?", text)
        names = _VALUE.findall(text)
        self._in_order: Callable[[dict[str, Any]], Any] = (
            itemgetter(*names) if len(names) > 1 else lambda values: [values[x] for x in names]
        )

    def __call__(self, **values: Any) -> Statement:
        for name, value in values.items():
            if isinstance(value, _CONTAINERS):
                values[name] = encode(value).decode()
        return self.sql, self._in_order(values)


class Statements:
    """Those of one file, as attributes."""

    def __init__(self, topic: str) -> None:
        fragments: dict[str, str] = {}
        for name, text in sections(SQL / "queries/fragments.sql").items():
            fragments[name] = text.format_map(fragments)
        for name, text in sections(SQL / f"queries/{topic}.sql").items():
            setattr(self, name, Named(text.format_map(fragments)))

    def __getattr__(self, name: str) -> Named:
        raise AttributeError(name)


def one(statement: Statement) -> Script[Any]:
    """The only value of the only row."""
    return (yield statement)[0][0]


def gathered(statement: Statement) -> Script[Any]:
    """The same, where that value is JSON."""
    return decode((yield statement)[0][0])
