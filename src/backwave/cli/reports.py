"""Helpers for commands on many things: reading all pages, and reporting a bulk change."""

from collections.abc import Callable
from typing import TypeVar

import typer

from backwave.admin import BulkResult
from backwave.cli.terminal import print_json, say, warn
from backwave.core.phrases import counted, declared
from backwave.monitor import Override

T = TypeVar("T")

_REFUSALS_SHOWN = 10


def collect(page: Callable[[T | None, int], list[T]], limit: int) -> list[T]:
    """Up to `limit` items. `page` is given the last one so far, and how many more are wanted."""
    items: list[T] = []
    while len(items) < limit and (more := page(items[-1] if items else None, limit - len(items))):
        items += more
    return items


def report_bulk(verb: str, result: BulkResult, as_json: bool) -> None:
    """Fails if any job was refused."""
    if as_json:
        print_json(result)
    else:
        if result.changed == result.matched:
            say(f"{verb} {counted(result.changed, 'job')}.")
        elif result.matched > 1 or not result.refused:
            say(f"{verb} {result.changed:,} of {counted(result.matched, 'job')}.")
        for reason in list(result.refused.values())[:_REFUSALS_SHOWN]:
            warn(reason)
        if len(result.refused) > _REFUSALS_SHOWN:
            warn(f"{len(result.refused) - _REFUSALS_SHOWN:,} more were refused: --json lists all.")
    if result.refused:
        raise typer.Exit(1)


def report_overrides(overrides: tuple[Override, ...]) -> None:
    if overrides:
        say(f"That overrides the code's {declared(overrides)}, until the declaration changes.")
