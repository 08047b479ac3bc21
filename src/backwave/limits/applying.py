"""Bringing the store's limits into line with an app's declarations, on any number of workers.

A declaration that the row has not seen is applied at once. One that it has replaced before, or the
lack of one, waits until no live worker declares the stored one. So in a rolling deploy an old
worker that restarts undoes nothing, and a rollback takes effect when the last new worker has gone.
"""

import hashlib
import logging
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any

from msgspec import json

from backwave.core.attempts import of_shard
from backwave.core.messages import MaintenanceDone, MaintenanceSpec
from backwave.jobs.app_context import AppContext
from backwave.limits.declaring import DeclaredLimits
from backwave.limits.stored import SETTINGS, Record, Row, Values, overridden, record_of
from backwave.store.reader_rows import QueueSettings
from backwave.worker.maintenance import PRESENCE_INTERVAL

_REPLACED_KEPT = 8
_JOBS_KEPT = 8

logger = logging.getLogger("backwave")


class Applying:
    """`apply` comes before a worker's first claim, and `perform` follows up what had to wait."""

    def __init__(self, app_context: AppContext, declared: DeclaredLimits) -> None:
        self.spec = MaintenanceSpec("limits", PRESENCE_INTERVAL)
        self._app_context = app_context
        self._declared = {key: values for key, values in declared.values.items() if values}
        self._jobs = {zlib.crc32(name.encode()) for name in app_context.jobs}
        self._concerned = bool(self._declared)
        self.fingerprints = tuple(_fingerprint(*key, v) for key, v in self._declared.items())

    def perform(self) -> MaintenanceDone:
        if self._concerned:
            self.apply(starting=False)
        return MaintenanceDone(self.spec)

    def apply(self, starting: bool = True) -> None:
        if starting:
            engine = self._app_context.engine
            engine.backend.share_options(engine.bounds)
        # A write is dropped if the row has changed since it was read, so read until none is needed.
        written: set[Row] = set()
        while wanted := [each for each in self._wanted(starting) if each[0] not in written]:
            backend = self._app_context.engine.backend
            for row, changes in wanted:
                change = (
                    backend.change_queue if type(row) is QueueSettings else backend.change_budget
                )
                change(self._app_context.now(), row.name, changes)
                written.add(row)
            starting = False

    def _wanted(self, starting: bool) -> list[tuple[Row, Any]]:
        reader = self._app_context.engine.backend.reader
        rows: dict[tuple[type[Row], str], Row] = {(k, name): k(name) for k, name in self._declared}
        stored: list[Row] = [*reader.rules().values(), *reader.budgets().values()]
        for row in stored:
            if (key := (type(row), row.name)) in rows or self._is_ours(record_of(row)):
                rows[key], self._concerned = row, True

        @cache
        def live() -> set[str]:
            return {each for w in reader.workers(self._app_context.now()) for each in w.limits}

        return [
            (row, changes)
            for key, row in rows.items()
            if (changes := self._changes(row, self._declared.get(key, {}), live, starting))
        ]

    def _is_ours(self, record: Record) -> bool:
        """Apps may share a store, and one must not lift a limit that only another declares."""
        return 2 * len(self._jobs.intersection(record.jobs)) >= len(record.jobs) > 0

    def _changes(
        self, row: Row, values: Values, live: Callable[[], set[str]], starting: bool
    ) -> dict[str, Any] | None:
        kind, last = type(row), record_of(row)
        jobs = tuple(sorted(self._jobs)[:_JOBS_KEPT])
        mine, theirs = (_fingerprint(kind, row.name, each) for each in (values, last.values))
        if mine == theirs:
            if not starting or jobs == last.jobs:
                return None
            replaced = last.replaced
        elif (not values or mine in last.replaced) and theirs in live():
            return None
        else:
            replaced = (*(each for each in last.replaced if each != mine), theirs)[-_REPLACED_KEPT:]

        lifted, overrides = kind(row.name), overridden(row)
        changes: dict[str, Any] = {}
        for setting, columns in SETTINGS[kind].items():
            is_new = any(values.get(column) != last.values.get(column) for column in columns)
            # If the code no longer declares the setting, keep the operator's value.
            if is_new and (columns[0] in values or setting not in overrides):
                changes |= {each: values.get(each, getattr(lifted, each)) for each in columns}
                if setting in overrides:
                    logger.warning(
                        "The declared %s of %r%s has changed, and replaces an operator's override.",
                        *(setting, row.name, of_shard(self._app_context.shard)),
                    )
        record = Record(dict(values), replaced, jobs)
        changes["declared"] = json.encode(record).decode() if values else None
        return changes | {"expected": {column: getattr(row, column) for column in changes}}


def _fingerprint(kind: type[Row], name: str, values: Values) -> str:
    text = json.encode([kind is QueueSettings, name, sorted(values.items())])
    return hashlib.sha256(text).hexdigest()[:12]
