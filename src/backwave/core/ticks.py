"""Which of a schedule's due ticks make a job, and which are skipped."""

from enum import StrEnum
from typing import Literal, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from backwave.core.enqueues import JobGroup, Options, Origin
from backwave.core.instants import MINUTE, SECOND
from backwave.core.timetable import Timetable

CatchUp: TypeAlias = Literal["latest", "all", "none"]

MAX_CATCH_UP = 100
"""The most ticks that `catch_up="all"` runs after one gap."""

JITTER = SECOND
"""A running worker that is late by less than this has missed no tick, whatever the interval."""

START_UP = SECOND // 4
TOO_LATE = MINUTE


class SkipReason(StrEnum):
    """Why a tick made no job."""

    MISSED = "missed"
    """No worker reached it in time, and `catch_up` left it out."""
    OVERLAP = "overlap"
    """The schedule has `overlap=False`, and its last job had not finished."""
    PAUSED = "paused"
    """The schedule was paused."""


Skip: TypeAlias = tuple[int, SkipReason]


class Definition(Struct, frozen=True):
    """What a schedule enqueues, and when. It is stored as JSON."""

    timetable: Timetable
    catch_up: CatchUp
    overlap: bool
    options: Options
    payload: str


class Decision(Struct, frozen=True):
    run: list[int]
    skipped: list[Skip]
    """Only the latest of them, after a long gap."""
    passed: int


def decide(
    definition: Definition, passed: int, now: int, *, up_since: int, busy: bool, keep: int
) -> Decision:
    """Settle every tick after `passed`, for a worker that has been running since `up_since`.

    `busy` says that the last job is unfinished, and `keep` is how many skipped ticks are recorded.
    """
    ticks = list(definition.timetable.last_ticks(passed, now, MAX_CATCH_UP + keep))
    if not ticks:
        return Decision([], [], passed)
    if definition.catch_up == "all":
        chosen = ticks[-MAX_CATCH_UP:]
    elif on_time := [tick for tick in ticks if tick >= up_since and now - tick < JITTER]:
        chosen = on_time
    elif definition.catch_up == "latest":
        chosen = ticks[-1:]
    else:
        chosen = [t for t in ticks[-1:] if t >= up_since - START_UP and now - t <= TOO_LATE]
    skipped = [(tick, SkipReason.MISSED) for tick in ticks[: len(ticks) - len(chosen)]]
    if busy and not definition.overlap:
        skipped += [(tick, SkipReason.OVERLAP) for tick in chosen]
        chosen = []
    return Decision(chosen, skipped[-keep:], ticks[-1])


def runs(name: str, definition: Definition, ticks: list[int], now: int) -> list[JobGroup]:
    """The jobs of these ticks."""
    options = definition.options
    if len(ticks) > 1 and not definition.overlap and options.order_key is None:
        # Ticks that are caught up together must not overlap each other either.
        options = replace(options, order_key=f"schedule:{name}")
    origin = Origin(now)
    return [JobGroup(_at_tick(options, at), origin, [definition.payload]) for at in ticks]


def _at_tick(options: Options, at: int) -> Options:
    """An expiry counts from the tick, so that one which is caught up too late does not run."""
    expires_at = None if options.expires_in is None else at + options.expires_in
    return replace(options, scheduled_for=at, expires_in=None, expires_at=expires_at)
