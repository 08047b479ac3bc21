"""Hints on behalf of a crowd of writers, whose commits would each wait for the others' `NOTIFY`.

The function `hint_queue` says on a second channel when it notifies beside another transaction. A
listener that hears this often takes the queue's `_RELAYED` lock. Writers who see that lock send
nothing, and hold the `_SILENT` lock until they end. The listener sends a hint every few
milliseconds, until it has given the first lock up and then found the second free.

Writers are also silent while no worker is known, under the empty name, which no queue has.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from msgspec.json import decode, encode

CHANNEL = "backwave_hints"
BY_SCHEMA = "backwave_schema_hints"
"""Its hints read `"schema".queue`. A relayed one names no schema."""
CROWDED = "backwave_crowded"

PULSE = 0.004
CROWD, WITHIN = 5, 0.1
"""This many notices for one queue, in this many seconds, start a relay."""
QUIET = 0.1
"""A relay ends when it has seen no silent writer for this long."""
LONELY = 5.0
"""It also ends when no writer has notified for this long. What is left is a long transaction."""
LONGEST_PAUSE = 1.0

_RELAYED, _SILENT = 1652000002, 1652000003

# A listener that freezes must not keep the lock. PostgreSQL 13 has no such setting.
_TAKE = f"""
    SELECT pg_try_advisory_lock({_RELAYED}, hashtext($1)), (
        SELECT set_config(name, '10s', false) FROM pg_settings WHERE name = 'idle_session_timeout'
    )
""".encode()
_GIVE_UP = f"SELECT pg_advisory_unlock({_RELAYED}, hashtext($1))".encode()
_SEND = f"""
    SELECT json_agg(CASE WHEN pg_try_advisory_lock({_SILENT}, hashtext(queue))
        THEN NOT pg_advisory_unlock({_SILENT}, hashtext(queue)) ELSE true
    END), count(CASE WHEN queue <> '' THEN pg_notify('{CHANNEL}', queue) END),
        count(CASE WHEN queue <> '' THEN pg_notify('{BY_SCHEMA}', '.' || queue) END)
    FROM json_array_elements_text($1) queue
""".encode()

Ask: TypeAlias = Callable[[bytes, Sequence[bytes]], bytes]
"""Runs a statement on the listener's session, and gives its first value."""


@dataclass
class _Watch:
    is_relayed: bool
    since: float
    """While relayed, when a silent writer was last seen. Then, when the relay ended."""
    due_at: float
    heard_at: float = 0


class Relay:
    """For one session. `hint_all` wakes this process's workers."""

    def __init__(self, ask: Ask, hint_all: Callable[[], None]) -> None:
        self._ask = ask
        self._hint_all = hint_all
        self._watches: dict[str, _Watch] = {}
        self._notices = Counter[str]()
        self._counted_from = 0.0

    @property
    def due_at(self) -> float:
        return min((watch.due_at for watch in self._watches.values()), default=float("inf"))

    def heard_hint(self, queue: str) -> None:
        """From another session. One of a crowd's transactions at a time still notifies."""
        if watch := self._watches.get(queue):
            watch.heard_at = time.monotonic()

    def heard_notice(self, queue: str) -> None:
        now = time.monotonic()
        if not queue:
            # A moment later, so that one look serves all the workers that start together.
            self._watches.setdefault(queue, _Watch(False, now, now + QUIET))
            return
        if now > self._counted_from + WITHIN:
            self._notices.clear()
            self._counted_from = now
        self._notices[queue] += 1
        watch = self._watches.get(queue)
        if self._notices[queue] != CROWD or (watch and watch.is_relayed):
            return
        if self._ask(_TAKE, [queue.encode()]) == b"t":
            self._watches[queue] = _Watch(True, now, now, now)

    def send_due(self) -> None:
        now = time.monotonic()
        due = {queue: watch for queue, watch in self._watches.items() if watch.due_at <= now}
        if not due:
            return
        answers = decode(self._ask(_SEND, [encode(list(due))]), type=list[bool])
        for (queue, watch), has_silent in zip(due.items(), answers, strict=True):
            if not queue:
                self._hint_all()
            if watch.is_relayed:
                if has_silent:
                    watch.since = now
                if now > min(watch.since + QUIET, watch.heard_at + LONELY):
                    self._ask(_GIVE_UP, [queue.encode()])
                    watch.is_relayed, watch.since = False, now
            elif not has_silent:
                del self._watches[queue]
            # One long transaction must not keep every worker polling fast.
            watch.due_at = now + min(max(PULSE, (now - watch.since) / 10), LONGEST_PAUSE)
