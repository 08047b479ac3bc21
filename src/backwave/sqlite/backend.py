"""The store contract on SQLite. Each method runs one script as one transaction."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from backwave.core import records
from backwave.core.errors import ConfigurationError
from backwave.core.settings import Bounds
from backwave.core.states import JobState
from backwave.sqlite import (
    claiming,
    doctor,
    durable,
    enlisting,
    enqueueing,
    migrator,
    observers,
    operating,
    outcomes,
    schedules,
    settings,
    settling,
    sweeping,
    upkeep,
)
from backwave.sqlite.connections import Connections
from backwave.sqlite.place import File
from backwave.sqlite.presence import announced_here
from backwave.sqlite.reader import SQLiteReader, action_log
from backwave.sqlite.statements import Stamp
from backwave.store import rows
from backwave.store.durable import CheckpointRow, ChildRow, Holder, Kind, Sent, StepResult, Waited
from backwave.store.findings import Check
from backwave.store.migrations import Progress, log_progress
from backwave.store.scripts import Dialect, Script

_BETWEEN_BATCHES = 0.004
"""Seconds. Other writers poll for the lock, and would never find it free without a pause."""
_LOCKED_LOOKS = 3
_PURGED_AT_ONCE = 1_000
"""In one transaction, which the application's writes have to wait for."""


class SQLiteBackend:
    dialect: Dialect = "SQLite"
    enlists_unopened = True

    def __init__(
        self, connections: Connections, recording: rows.Recording, auto_migrate: bool
    ) -> None:
        self.connections = connections
        self.place = File(connections)
        self.reader = SQLiteReader(connections)
        self.actions = action_log(connections)
        self.can_enlist = not connections.in_memory
        self._recording = recording
        self._auto_migrate = auto_migrate
        self._read = connections.read
        self._write = connections.write
        self._write_if_needed = connections.write_if_needed
        self._busy_queues: dict[str, dict[str, int]] = {}

    def open(self, auto_migrate: bool) -> None:
        connections = self.connections
        if auto_migrate or connections.in_memory:  # Nobody else can reach one in memory.
            migrator.apply(connections, migrator.read_migrations())
        else:
            self.verify()
            connections.use_wal()

    def migrate(self, target: int | None = None, progress: Progress = log_progress) -> None:
        known = migrator.read_migrations()
        migrator.apply(self.connections, known, target, migrator.PATIENCE, progress)

    def migration_sql(self, target: int | None) -> str:
        return migrator.migration_sql(target=target)

    def verify(self) -> None:
        migrator.verify(self.connections)

    def check_exists(self) -> None:
        if self.connections.in_memory:
            raise ConfigurationError("A command cannot open a store in memory: use a file.")
        if not os.path.exists(path := self.connections.path):
            raise ConfigurationError(
                f"There is no file {path}: check the path, or create it with `backwave migrate`."
            )

    def subscribe(self, subscriptions: Sequence[records.Subscription]) -> None:
        self._write_if_needed(lambda: observers.subscribe(subscriptions))

    def close(self) -> None:
        self.connections.close()

    def _at(self, now: int) -> Stamp:
        return Stamp(now, self._recording.keep, self._recording.detail)

    # Producing

    def enqueue(self, now: int, batch: rows.Batch) -> rows.Admitted:
        return self._write(lambda: enqueueing.enqueue(self._at(now), batch), gives_way=False)

    async def try_enqueue(self, now: int, batch: rows.Batch) -> rows.Admitted | None:
        """A commit waits for the disk, so it always needs a thread."""
        return None

    def enlist(
        self, now: int, batch: rows.Batch, subscriptions: Sequence[records.Subscription]
    ) -> Script[rows.Admitted]:
        yield from enlisting.join(self.connections.path, self._auto_migrate)
        yield from observers.subscribe(subscriptions)
        return (yield from enqueueing.enqueue(self._at(now), batch))

    # Leasing

    def claim(
        self,
        now: int,
        claimer: records.Claimer,
        request: records.ClaimRequest,
        outcome_groups: Sequence[rows.OutcomeGroup] = (),
    ) -> records.Claimed:
        # A try without the write lock must be repeated if it finds a job. That is likely in a
        # queue that gave this worker some the last time, or lately if a limit has come between.
        queues = [quota.queue for quota in request.quotas]
        busy = self._busy_queues.setdefault(claimer.worker, {})
        credits = [busy.pop(queue, 0) for queue in queues]
        transact = self._write if outcome_groups or any(credits) else self._write_if_needed

        def report_and_claim() -> Script[records.Claimed]:
            at = self._at(now)
            if not outcome_groups:
                return (yield from claiming.claim(at, claimer, request))
            reported = yield from outcomes.report(at, claimer.worker, [*outcome_groups])
            claimed = yield from claiming.claim(at, claimer, request)
            return replace(claimed, stale=reported.stale, freed=reported.freed)

        claimed = transact(report_and_claim, hints=False)
        for queue, credit, result in zip(queues, credits, claimed.results, strict=False):
            if result.taken or (claimed.throttled and credit > 1):
                busy[queue] = _LOCKED_LOOKS if result.taken else credit - 1
        return claimed

    def waiting_queues(self) -> list[str]:
        return self._read(claiming.waiting_queues)

    def release_claims(self, now: int, worker: str, numbers: Sequence[int]) -> None:
        self._write_if_needed(lambda: outcomes.release_claims(self._at(now), worker, numbers))

    def outputs(self, ids: Sequence[int]) -> dict[int, tuple[str, str | None]]:
        return self._read(lambda: outcomes.outputs(ids))

    def heartbeat(
        self, now: int, worker: str, attempts: dict[int, int], lease: int, progress: dict[int, str]
    ) -> records.Renewed:
        return self._write_if_needed(
            lambda: outcomes.heartbeat(self._at(now), worker, attempts, lease, progress),
            hints=False,
        )

    def report(
        self, now: int, worker: str, outcome_groups: list[rows.OutcomeGroup]
    ) -> records.Reported:
        return self._write(
            lambda: outcomes.report(self._at(now), worker, outcome_groups), hints=False
        )

    def complete(
        self, now: int, worker: str, job_id: int, attempt: int, note: rows.Note
    ) -> Script[bool]:
        yield from enlisting.join(self.connections.path, auto_migrate=False)
        return (yield from outcomes.complete(self._at(now), worker, job_id, attempt, note))

    def locked(self, ids: Sequence[int]) -> list[int]:
        """No job has a lock of its own: every report waits for the file's, or none does."""
        return []

    def watch(self, hint: Callable[[str | None], None]) -> Callable[[], None]:
        return self.place.watcher().watch(self.connections, lambda: hint(None))

    # Checkpointing

    def checkpoints(self, job_id: int, key: str | None = None) -> list[CheckpointRow]:
        return self._read(lambda: durable.checkpoints(job_id, key))

    def save_checkpoints(self, now: int, steps: list[StepResult]) -> list[int]:
        return self._write(lambda: durable.save(now, steps), hints=False)

    def enlist_checkpoint(self, now: int, step: StepResult) -> Script[bool]:
        yield from enlisting.join(self.connections.path, auto_migrate=False)
        return not (yield from durable.save(now, [step]))

    def wait(
        self,
        now: int,
        holder: Holder,
        key: str,
        kind: Kind,
        deadline: int | None,
        children: rows.Batch | None,
    ) -> Waited:
        stamp = self._at(now)
        return self._write(lambda: durable.wait(stamp, holder, key, kind, deadline, children))

    def children(
        self, job_id: int, gather: int, after: int, skip: int, limit: int
    ) -> list[ChildRow]:
        return self._read(lambda: durable.children(job_id, gather, after, skip, limit))

    def signal(self, now: int, job_id: int, name: str, value: str, most: int) -> Sent:
        return self._write(lambda: durable.signal(now, job_id, name, value, most), gives_way=False)

    def enlist_signal(
        self, now: int, job_id: int, name: str, value: str, most: int
    ) -> Script[Sent]:
        yield from enlisting.join(self.connections.path, self._auto_migrate)
        return (yield from durable.signal(now, job_id, name, value, most))

    def replace_signal(self, job_id: int, name: str, value: str) -> bool:
        return self._write(lambda: durable.replace_signal(job_id, name, value))

    def restart(self, now: int, job_id: int, key: str) -> list[int]:
        return self._write(lambda: operating.restart(self._at(now), job_id, key))

    # Housekeeping

    def reap(self, now: int, limit: int, detail: str | None) -> int:
        return self._write_if_needed(lambda: outcomes.reap(self._at(now), limit, detail))

    def settle(self, now: int, limit: int) -> records.Settled:
        return self._write_if_needed(lambda: settling.settle(self._at(now), limit))

    def purge(self, now: int, state: JobState, cutoffs: rows.Cutoffs, limit: int) -> int:
        purged = 0
        while size := min(_PURGED_AT_ONCE, limit - purged):
            batch = self._write_if_needed(partial(sweeping.purge, state, cutoffs, size))
            purged += batch
            if batch < size:
                break
        return purged

    def tidy(self, now: int, minutes_before: int, limit: int, actions_before: int = 0) -> bool:
        return self._write_if_needed(
            lambda: upkeep.tidy(now, minutes_before, limit, actions_before)
        )

    def announce(self, presence: rows.Presence, expires_at: int) -> None:
        announced_here.add(presence.id)
        self._write_if_needed(lambda: upkeep.announce(presence, expires_at))

    def retire(self, worker: str) -> None:
        announced_here.discard(worker)
        self._busy_queues.pop(worker, None)
        self._write(lambda: upkeep.retire(worker), timeout=1)

    def share_options(self, bounds: Bounds) -> None:
        """SQLite has no stored functions, and so no such callers."""

    # Orchestrating

    def schedules(self, names: Sequence[str]) -> list[rows.ScheduleRow]:
        return self._read(lambda: schedules.named(names))

    def schedule_page(self, after: str, limit: int) -> list[rows.ScheduleRow]:
        return self._read(lambda: schedules.page(after, limit))

    def due_schedules(self, now: int, limit: int) -> tuple[list[rows.ScheduleRow], int | None]:
        return self._read(lambda: schedules.due(now, limit))

    def save_schedules(self, now: int, changes: list[rows.ScheduleChange]) -> dict[str, list[int]]:
        return self._write_if_needed(lambda: schedules.save(self._at(now), changes))

    def delete_schedule(self, name: str) -> bool:
        return self._write(lambda: schedules.delete(name))

    def exchange_deliveries(
        self,
        now: int,
        observer: str,
        made: Sequence[int],
        failed: dict[int, int],
        limit: int,
        lease: int,
    ) -> tuple[list[rows.Delivery], int | None]:
        return self._write_if_needed(
            lambda: observers.exchange(now, observer, made, failed, limit, lease)
        )

    def unsubscribe(self, observer: str) -> bool:
        return self._write(lambda: observers.unsubscribe(observer))

    # Operating

    def cancel(self, now: int, ids: Sequence[int]) -> tuple[list[int], list[int]]:
        return self._write(lambda: operating.cancel(self._at(now), ids)), []

    def retry(self, now: int, ids: Sequence[int]) -> list[int]:
        return self._write(lambda: operating.retry(self._at(now), ids))

    def change_queue(self, now: int, queue: str, changes: rows.QueueChanges) -> None:
        if self._write(lambda: settings.change_queue(queue, changes)):
            while self._write_if_needed(settings.rank_keyed_jobs):
                time.sleep(_BETWEEN_BATCHES)

    def change_budget(self, now: int, name: str, changes: rows.BudgetChanges) -> None:
        self._write(lambda: settings.change_budget(name, changes))

    def set_priority(self, now: int, job_id: int, priority: int) -> bool | None:
        return self._write_if_needed(lambda: operating.set_priority(job_id, priority))

    def make_due(self, now: int, job_id: int, due_at: int) -> bool | None:
        return self._write(lambda: operating.make_due(now, job_id, due_at))

    def checks(
        self, now: Callable[[], int], old_after: float, has_schema: bool
    ) -> dict[str, Check]:
        checks = doctor.checks(self.connections)
        return checks if has_schema else {"rights": checks["rights"]}  # It may be another's file.
