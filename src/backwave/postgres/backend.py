"""The store contract on PostgreSQL. Each method is one round trip to a function in `sql/`."""

from collections.abc import Callable, Sequence
from typing import cast

import psycopg
from msgspec import convert
from msgspec.json import Decoder, decode, encode

from backwave.core import records
from backwave.core.errors import BackwaveError, OperationRefused, SchemaError
from backwave.core.instants import SECOND
from backwave.core.settings import Bounds
from backwave.core.states import JobState
from backwave.postgres import doctor, faults, migrator, wire
from backwave.postgres.database import TIMEOUT, Database
from backwave.postgres.enlisting import EnlistedCalls
from backwave.postgres.migrator.script import read_migrations
from backwave.postgres.migrator.state import verify
from backwave.postgres.place import Server
from backwave.postgres.reader import PostgresReader, action_log
from backwave.postgres.wire import number, numbers, texts
from backwave.store import durable, rows
from backwave.store.contract import KeyBusy, KeyHeld
from backwave.store.findings import Check
from backwave.store.handles import sync_handle
from backwave.store.migrations import SCHEMA_VERSION, Progress, log_progress
from backwave.store.scripts import Dialect, Script

_KEY_HELD = "BW001"
_RECORD_SEPARATOR = "\x1e"
"""JSON cannot hold it unescaped."""
_OPERATOR_TIMEOUT = 300.0
"""An operator's call may go through a whole workflow, or every parked job of a queue."""

_admitted = Decoder(rows.Admitted).decode
_claimed = Decoder(records.Claimed).decode
_positions = Decoder(list[int]).decode
_reported = Decoder(records.Reported).decode

_PAYLOADS = (
    "SELECT (SELECT payload FROM backwave.jobs WHERE id = wanted) FROM unnest(%s::bigint[]) wanted"
)


class PostgresBackend:
    dialect: Dialect = "PostgreSQL"
    can_enlist = True
    enlists_unopened = False

    def __init__(self, database: Database, recording: rows.Recording) -> None:
        self.database = database
        self.reader = PostgresReader(database)
        self.place = Server(database)
        self.actions = action_log(database)
        self._call = database.call
        self._stamp = f"(%d,{recording.keep},{recording.detail},{database.hints})".encode()
        self._enlisted = EnlistedCalls(self.place, self._stamp.decode())

    def open(self, auto_migrate: bool) -> None:
        if auto_migrate and self.place.is_shard:
            try:
                self.verify()  # A schema that is up to date waits for no other.
            except SchemaError:
                with self.place.migration_turn():
                    self.migrate()
        elif auto_migrate:
            self.migrate()
        self.verify()
        self.database.learn_isolation()
        self.place.learn()

    def migrate(self, target: int | None = None, progress: Progress = log_progress) -> None:
        database = self.database
        migrator.apply(database.address, database.schema, read_migrations(), target, progress)

    def migration_sql(self, target: int | None) -> str:
        return migrator.migration_sql(self.database.schema, target=target)

    def verify(self) -> None:
        database = self.database
        database.use(lambda link: verify(sync_handle(link, self.dialect), database.schema))

    def check_exists(self) -> None:
        """There is nothing to check: connecting creates nothing, and reports what is missing."""

    def subscribe(self, subscriptions: Sequence[records.Subscription]) -> None:
        self._call("subscribe", encode(subscriptions))

    def close(self) -> None:
        self.database.close()

    # Producing

    def enqueue(self, now: int, batch: rows.Batch) -> rows.Admitted:
        if run := wire.plain_run(batch):
            function, values = "enqueue_run", [text.encode() if text else None for text in run]
        else:
            function, values = "enqueue", [encode(wire.request(batch, patient=False))]
        timeout = TIMEOUT + batch.size / 1_000 + len(values[-1] or b"") / 2**20
        try:
            return _admitted(self._call(function, self._stamp % now, *values, timeout=timeout))
        except BackwaveError as error:
            if faults.sqlstate(error) == faults.LOCK_TIMEOUT:
                raise KeyBusy from None
            raise

    async def try_enqueue(self, now: int, batch: rows.Batch) -> rows.Admitted | None:
        if (run := wire.plain_run(batch)) is None:
            return None
        values = [text.encode() if text else None for text in run]
        reply = await self.database.try_call("enqueue_run", self._stamp % now, *values)
        return None if reply is None else _admitted(reply)

    def enlist(
        self, now: int, batch: rows.Batch, subscriptions: Sequence[records.Subscription]
    ) -> Script[rows.Admitted]:
        return self._enlisted.enqueue(now, batch)

    # Leasing

    def claim(
        self,
        now: int,
        claimer: records.Claimer,
        request: records.ClaimRequest,
        outcome_groups: Sequence[rows.OutcomeGroup] = (),
    ) -> records.Claimed:
        quotas = request.quotas
        reply = self._call(
            "claim_jobs",
            self._stamp % now,
            claimer.worker.encode(),
            number(request.number),
            number(request.lease),
            number(request.total),
            texts(quota.queue for quota in quotas),
            numbers([quota.jobs for quota in quotas]),
            numbers([quota.cursor and quota.cursor[0] for quota in quotas]),
            numbers([quota.cursor and quota.cursor[1] for quota in quotas]),
            texts(claimer.max_attempts),
            numbers(list(claimer.max_attempts.values())),
            request.suspects.encode(),
            b"true",  # This worker knows checkpoints.
            wire.outcome_groups(outcome_groups) if outcome_groups else None,
        )
        head, *payloads = reply.decode().split(_RECORD_SEPARATOR)
        claimed = _claimed(head)
        for lease, payload in zip(claimed.leases, payloads, strict=False):
            lease.payload = payload
        if large := [lease for lease in claimed.leases if not lease.payload]:
            fetched = self.database.query(_PAYLOADS, [numbers([x.id for x in large]).decode()])
            for lease, (payload,) in zip(large, fetched, strict=True):
                lease.payload = payload or ""  # None if a long pause outlasted the job itself.
        return claimed

    def waiting_queues(self) -> list[str]:
        return decode(self._call("waiting_queues"), type=list[str])

    def release_claims(self, now: int, worker: str, numbers: Sequence[int]) -> None:
        self._call("release_claims", self._stamp % now, worker.encode(), wire.numbers(numbers))

    def outputs(self, ids: Sequence[int]) -> dict[int, tuple[str, str | None]]:
        return decode(self._call("outputs", numbers(ids)), type=dict[int, tuple[str, str | None]])

    def heartbeat(
        self, now: int, worker: str, attempts: dict[int, int], lease: int, progress: dict[int, str]
    ) -> records.Renewed:
        ids = sorted(attempts)
        reply = self._call(
            "heartbeat",
            self._stamp % now,
            worker.encode(),
            numbers(ids),
            numbers([attempts[job_id] for job_id in ids]),
            number(lease),
            encode(progress),
            # Short enough that a frozen link leaves time to renew on a new one.
            timeout=min(TIMEOUT, max(2, lease / SECOND / 3)),
            urgent=True,
        )
        return decode(reply, type=records.Renewed)

    def report(
        self, now: int, worker: str, outcome_groups: list[rows.OutcomeGroup]
    ) -> records.Reported:
        groups = wire.outcome_groups(outcome_groups)
        return _reported(self._call("report", self._stamp % now, worker.encode(), groups))

    def complete(
        self, now: int, worker: str, job_id: int, attempt: int, note: rows.Note
    ) -> Script[bool]:
        return self._enlisted.complete(now, worker, job_id, attempt, note)

    def locked(self, ids: Sequence[int]) -> list[int]:
        return decode(self._call("locked", numbers(ids)), type=list[int])

    def watch(self, hint: Callable[[str | None], None]) -> Callable[[], None]:
        return self.database.listen(hint)

    # Checkpointing

    def checkpoints(self, job_id: int, key: str | None = None) -> list[durable.CheckpointRow]:
        reply = self._call("checkpoint_rows", number(job_id), key.encode() if key else None)
        return decode(reply, type=list[durable.CheckpointRow])

    def save_checkpoints(self, now: int, steps: list[durable.StepResult]) -> list[int]:
        return _positions(self._call("save_checkpoints", self._stamp % now, encode(steps)))

    def enlist_checkpoint(self, now: int, step: durable.StepResult) -> Script[bool]:
        return self._enlisted.checkpoint(now, step)

    def wait(
        self,
        now: int,
        holder: durable.Holder,
        key: str,
        kind: durable.Kind,
        deadline: int | None,
        children: rows.Batch | None,
    ) -> durable.Waited:
        reply = self._call(
            "wait",
            self._stamp % now,
            holder.worker.encode(),
            number(holder.job_id),
            number(holder.attempt),
            key.encode(),
            kind.encode(),
            None if deadline is None else number(deadline),
            encode(wire.request(children, patient=False)) if children else None,
            timeout=_OPERATOR_TIMEOUT if kind is durable.Kind.GATHER else TIMEOUT,
        )
        return decode(reply, type=durable.Waited)

    def children(
        self, job_id: int, gather: int, after: int, skip: int, limit: int
    ) -> list[durable.ChildRow]:
        reply = self._call("child_page", *map(number, (job_id, gather, after, skip, limit)))
        return decode(reply, type=list[durable.ChildRow])

    def signal(self, now: int, job_id: int, name: str, value: str, most: int) -> durable.Sent:
        signal = number(job_id), name.encode(), value.encode(), number(most)
        try:
            return cast(
                durable.Sent, self._call("signal", self._stamp % now, *signal, b"f").decode()
            )
        except BackwaveError as error:
            if faults.sqlstate(error) == faults.LOCK_TIMEOUT:
                raise KeyBusy from None
            raise

    def enlist_signal(
        self, now: int, job_id: int, name: str, value: str, most: int
    ) -> Script[durable.Sent]:
        return self._enlisted.signal(now, job_id, name, value, most)

    def replace_signal(self, job_id: int, name: str, value: str) -> bool:
        return self._call("replace_signal", number(job_id), name.encode(), value.encode()) == b"t"

    # Housekeeping

    def reap(self, now: int, limit: int, detail: str | None) -> int:
        text = detail.encode() if detail else None
        return int(self._call("reap", self._stamp % now, number(limit), text))

    def settle(self, now: int, limit: int) -> records.Settled:
        return decode(self._call("settle", self._stamp % now, number(limit)), type=records.Settled)

    def purge(self, now: int, state: JobState, cutoffs: rows.Cutoffs, limit: int) -> int:
        stamp = self._stamp % now
        return int(self._call("sweep", stamp, state.encode(), encode(cutoffs), number(limit)))

    def tidy(self, now: int, minutes_before: int, limit: int, actions_before: int = 0) -> bool:
        values = map(number, (minutes_before, limit, actions_before))
        return self._call("tidy_all", self._stamp % now, *values) == b"true"

    def announce(self, presence: rows.Presence, expires_at: int) -> None:
        self._call("announce", presence.id.encode(), number(expires_at), encode(presence))

    def retire(self, worker: str) -> None:
        self._call("retire", worker.encode(), timeout=1)

    def share_options(self, bounds: Bounds) -> None:
        self._call("share_options", self._stamp % 0, encode(bounds))

    # Orchestrating

    def schedules(self, names: Sequence[str]) -> list[rows.ScheduleRow]:
        return decode(self._call("named_schedules", texts(names)), type=list[rows.ScheduleRow])

    def schedule_page(self, after: str, limit: int) -> list[rows.ScheduleRow]:
        reply = self._call("schedule_page", after.encode(), number(limit))
        return decode(reply, type=list[rows.ScheduleRow])

    def due_schedules(self, now: int, limit: int) -> tuple[list[rows.ScheduleRow], int | None]:
        due, next_at = decode(
            self._call("due_added_schedules", number(now), number(limit), number(SCHEMA_VERSION))
        )
        return convert(due, list[rows.ScheduleRow]), next_at

    def save_schedules(self, now: int, changes: list[rows.ScheduleChange]) -> dict[str, list[int]]:
        request = encode([wire.schedule_change(change) for change in changes])
        reply = self._call("save_schedules", self._stamp % now, request)
        return decode(reply, type=dict[str, list[int]])

    def delete_schedule(self, name: str) -> bool:
        return self._call("delete_schedule", name.encode()) == b"t"

    def exchange_deliveries(
        self,
        now: int,
        observer: str,
        made: Sequence[int],
        failed: dict[int, int],
        limit: int,
        lease: int,
    ) -> tuple[list[rows.Delivery], int | None]:
        postponed = sorted(failed)
        reply = self._call(
            "exchange_deliveries",
            self._stamp % now,
            observer.encode(),
            numbers(made),
            numbers(postponed),
            numbers([failed[delivery] for delivery in postponed]),
            number(limit),
            number(lease),
        )
        return decode(reply, type=tuple[list[rows.Delivery], int | None])

    def unsubscribe(self, observer: str) -> bool:
        return self._call("unsubscribe", observer.encode(), timeout=_OPERATOR_TIMEOUT) == b"t"

    # Operating

    def cancel(self, now: int, ids: Sequence[int]) -> tuple[list[int], list[int]]:
        reply = self._call("cancel", self._stamp % now, numbers(ids), timeout=_OPERATOR_TIMEOUT)
        return decode(reply, type=tuple[list[int], list[int]])

    def retry(self, now: int, ids: Sequence[int]) -> list[int]:
        return self._retry("retry", self._stamp % now, numbers(sorted(ids)))

    def restart(self, now: int, job_id: int, key: str) -> list[int]:
        return self._retry("restart", self._stamp % now, number(job_id), key.encode())

    def _retry(self, function: str, *values: bytes) -> list[int]:
        try:
            reply = self._call(function, *values, timeout=_OPERATOR_TIMEOUT)
        except BackwaveError as error:
            cause = error.__cause__
            if isinstance(cause, psycopg.Error) and cause.sqlstate == _KEY_HELD:
                raise KeyHeld(*decode(cause.diag.message_primary or "")) from None
            if faults.sqlstate(error) == faults.LOCK_TIMEOUT:
                raise OperationRefused(
                    "An open transaction holds the unique key of a job to retry: "
                    "try again when it has ended."
                ) from None
            raise
        return decode(reply, type=list[int])

    def change_queue(self, now: int, queue: str, changes: rows.QueueChanges) -> None:
        stamp = self._stamp % now
        self._call(
            "change_queue", stamp, queue.encode(), encode(changes), timeout=_OPERATOR_TIMEOUT
        )

    def change_budget(self, now: int, name: str, changes: rows.BudgetChanges) -> None:
        stamp = self._stamp % now
        self._call(
            "change_budget", stamp, name.encode(), encode(changes), timeout=_OPERATOR_TIMEOUT
        )

    def set_priority(self, now: int, job_id: int, priority: int) -> bool | None:
        answer = self._call("set_priority", self._stamp % now, number(job_id), number(priority))
        return None if answer == b"locked" else answer == b"changed"

    def make_due(self, now: int, job_id: int, due_at: int) -> bool | None:
        answer = self._call("make_due", self._stamp % now, number(job_id), number(due_at))
        return None if answer == b"locked" else answer == b"changed"

    def checks(
        self, now: Callable[[], int], old_after: float, has_schema: bool
    ) -> dict[str, Check]:
        return doctor.checks(self.database, now, old_after)
