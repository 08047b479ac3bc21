"""Printing. All text from the database goes through here, so that it cannot steer a terminal."""

import io
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import TextIO

import msgspec
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from backwave.core.phrases import harmless, length
from backwave.core.states import JobState

_COLOURS = {
    JobState.LEASED: "cyan",
    JobState.SUCCEEDED: "green",
    JobState.DEAD_LETTERED: "red",
    JobState.CANCELLED: "yellow",
}
_UNWRAPPED = 100_000
BETWEEN_LINES = 5.0


def escape_what_cannot_be_encoded() -> None:
    """As stderr does. On Windows a pipe has the system's code page, which lacks most characters."""
    output = sys.stdout
    if isinstance(output, io.TextIOWrapper) and not output.encoding.lower().startswith("utf"):
        output.reconfigure(errors="backslashreplace")


def say(*parts: str | tuple[str, str]) -> None:
    """Print a line. A part is text, or text and its style."""
    styled = [(part, "") if isinstance(part, str) else part for part in parts]
    line = Text.assemble(*((harmless(text), style) for text, style in styled))
    _console(sys.stdout).print(line, soft_wrap=True)


def warn(message: str) -> None:
    print(harmless(message), file=sys.stderr)


def heading(title: str) -> None:
    say()
    say((title, "bold"))


def print_json(value: object) -> None:
    print(json.dumps(value, default=_as_json, indent=2))


def inline_json(value: object) -> str:
    return json.dumps(value, default=_as_json, ensure_ascii=False)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """A column that no row fills is left out, and one of numbers is set to the right."""
    columns = list(zip(*rows, strict=True))
    if not columns:
        say(empty)
        return
    table, kept = Table(box=None, pad_edge=False), []
    for header, column in zip(headers, columns, strict=True):
        if filled := [cell for cell in column if cell not in (None, "", ())]:
            numbers = all(isinstance(cell, int) for cell in filled)
            table.add_column(header, justify="right" if numbers else "left", overflow="fold")
            kept.append(column)
    for row in zip(*kept, strict=True):
        table.add_row(*map(_cell, row))
    _print_trimmed(table)


def print_fields(fields: dict[str, object]) -> None:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for name, value in fields.items():
        if value not in (None, "", ()):
            table.add_row(name, _cell(value))
    _print_trimmed(table)


@contextmanager
def progress_bar(what: str) -> Iterator[Callable[[int, int], None]]:
    """On stderr: a bar on a terminal, and elsewhere a line every few seconds."""
    console, said_at = _console(sys.stderr), time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(what, total=None)

        def advance(done: int, total: int) -> None:
            nonlocal said_at
            bar.update(task, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - said_at >= BETWEEN_LINES:
                said_at = time.monotonic()
                warn(f"{what}: {done:,} of {total:,}")

        yield advance


def _console(file: TextIO) -> Console:
    # A pipe has no width, and its reader wants each row on one line.
    width = None if file.isatty() else _UNWRAPPED
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)


def _print_trimmed(table: Table) -> None:
    console = _console(sys.stdout)
    with console.capture() as captured:
        console.print(table)
    for line in captured.get().rstrip("\n").split("\n"):
        print(line.rstrip(" "))


def _cell(value: object) -> Text:
    match value:
        case None:
            return Text()
        case JobState():
            return Text(value.value, _COLOURS.get(value, ""))
        case datetime():
            return Text(f"{value:%Y-%m-%d %H:%M:%S}Z")
        case timedelta():
            return Text(length(value))
        case tuple():
            return Text(harmless(", ".join(map(str, value))))
    return Text(harmless(str(value)))


def _as_json(value: object) -> object:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        if fields.get("shard", "") is None:
            del fields["shard"]  # An app with one store has none.
        return fields
    return msgspec.to_builtins(value)
