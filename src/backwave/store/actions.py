"""The stored record of what operators did. Its statements run on both stores."""

import functools
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any, TypeAlias

from msgspec import Struct, convert

from backwave.store.sql_sections import sections

Run: TypeAlias = Callable[[str, Mapping[str, object]], list[tuple[Any, ...]]]


class ActionRow(Struct, frozen=True, array_like=True):
    id: int
    at: int
    updated_at: int
    done: int | None
    total: int | None
    should_stop: bool
    operator: str
    source: str
    subject: str
    description: str
    outcome: str | None


@functools.cache
def _statement(name: str) -> str:
    pieces = sections(files("backwave").joinpath("store/sql/actions.sql"))
    return pieces[name].format(**pieces)


class ActionLog:
    """`backend.actions`. `read` and `write` each run one statement."""

    def __init__(self, read: Run, write: Run) -> None:
        self._run_read = read
        self._run_write = write

    def begin(
        self, now: int, operator: str, source: str, subject: str, token: str | None, what: str
    ) -> int | None:
        """The new row's id, or None if a row has this token."""
        row = {"operator": operator, "source": source, "subject": subject, "description": what}
        action_id: int | None = self._write("begin", now=now, token=token, **row)
        return action_id

    def advance(self, now: int, action_id: int, done: int, total: int) -> bool:
        """Returns whether the action has been asked to stop."""
        return bool(self._write("advance", now=now, id=action_id, done=done, total=total))

    def end(self, now: int, action_id: int, outcome: str) -> None:
        self._write("end", now=now, id=action_id, outcome=outcome)

    def ask_to_stop(self, action_id: int) -> bool:
        """False unless it is under way."""
        return bool(self._write("ask_to_stop", id=action_id))

    def withdraw(self, action_id: int) -> None:
        self._write("withdraw", id=action_id)

    def with_token(self, token: str) -> ActionRow | None:
        return next(iter(self._read("by_token", token=token)), None)

    def newest(self, subject: str | None, before: int, limit: int) -> list[ActionRow]:
        name = "newest" if subject is None else "newest_of_subject"
        return self._read(name, subject=subject, before=before, limit=limit)

    def _read(self, name: str, **values: object) -> list[ActionRow]:
        return convert(self._run_read(_statement(name), values), list[ActionRow], strict=False)

    def _write(self, name: str, **values: object) -> Any:
        rows = self._run_write(_statement(name), values)
        return rows[0][0] if rows else None
