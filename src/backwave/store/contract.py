"""What a database must do, split by who asks. Every method is synchronous and thread-safe.

`now` is the app's instant, in microseconds. Each writing method is one transaction. A database
that cannot be reached, or stays busy, raises `StoreUnavailable`; the write may have happened.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

from backwave.core.records import (
    Claimed,
    Claimer,
    ClaimRequest,
    Renewed,
    Reported,
    Settled,
    Subscription,
)
from backwave.core.settings import Bounds
from backwave.core.states import JobState
from backwave.store import rows
from backwave.store.actions import ActionLog
from backwave.store.durable import Checkpointing
from backwave.store.findings import Check
from backwave.store.migrations import Progress, log_progress
from backwave.store.places import Place
from backwave.store.reader import Reader
from backwave.store.scripts import Dialect, Script


class KeyBusy(Exception):
    """An uncommitted transaction holds one of a batch's keys. Nothing was written."""


class KeyHeld(Exception):
    """A job cannot be retried while another holds its unique key. Nothing was written."""

    def __init__(self, job_id: int, holder: int) -> None:
        super().__init__(job_id, holder)
        self.job_id = job_id
        self.holder = holder


class Producing(Protocol):
    def enqueue(self, now: int, batch: rows.Batch) -> rows.Admitted:
        """Write on a connection of the store's own. Raises `KeyBusy` in place of a long wait."""

    async def try_enqueue(self, now: int, batch: rows.Batch) -> rows.Admitted | None:
        """`enqueue` with no thread. None, with nothing written, if it could block the loop."""

    def enlist(
        self, now: int, batch: rows.Batch, subscriptions: Sequence[Subscription]
    ) -> Script[rows.Admitted]:
        """Write on the caller's transaction. `subscriptions` are those that `open` has not had."""


class Leasing(Protocol):
    def claim(
        self,
        now: int,
        claimer: Claimer,
        request: ClaimRequest,
        outcome_groups: Sequence[rows.OutcomeGroup] = (),
    ) -> Claimed:
        """Outcomes are written first, as by `report`, in the same transaction."""

    def waiting_queues(self) -> list[str]:
        """The queues that have a pending job, due or not, by name."""

    def release_claims(self, now: int, worker: str, numbers: Sequence[int]) -> None:
        """Put back, with no failure counted, what these claims of the worker still hold."""

    def outputs(self, ids: Sequence[int]) -> dict[int, tuple[str, str | None]]:
        """The wire name and output of each of these jobs that has succeeded."""

    def heartbeat(
        self, now: int, worker: str, attempts: dict[int, int], lease: int, progress: dict[int, str]
    ) -> Renewed:
        """Renew the attempts, given by job id. `cancelled` covers all of the worker's jobs."""

    def report(
        self, now: int, worker: str, outcome_groups: list[rows.OutcomeGroup]
    ) -> Reported: ...

    def complete(
        self, now: int, worker: str, job_id: int, attempt: int, note: rows.Note
    ) -> Script[bool]:
        """Write a success on the handler's transaction. False if the fence refused it."""

    def locked(self, ids: Sequence[int]) -> list[int]:
        """Those of the jobs for which a report would have to wait on another transaction."""

    def watch(self, hint: Callable[[str | None], None]) -> Callable[[], None]:
        """Pass on hints from a thread, with None for every queue. Returns a function to stop."""


class Housekeeping(Protocol):
    def reap(self, now: int, limit: int, detail: str | None) -> int:
        """End up to `limit` expired leases and expired waiting jobs, and count them."""

    def settle(self, now: int, limit: int) -> Settled:
        """Pass outcomes on to children, and order keys on to their next jobs."""

    def purge(self, now: int, state: JobState, cutoffs: rows.Cutoffs, limit: int) -> int:
        """Delete up to `limit` expired jobs of `state` that nothing needs, and count them."""

    def tidy(self, now: int, minutes_before: int, limit: int, actions_before: int = 0) -> bool:
        """Drop lapsed keys, dead workers, old minutes and old actions. True if there is more."""

    def announce(self, presence: rows.Presence, expires_at: int) -> None: ...

    def retire(self, worker: str) -> None: ...

    def share_options(self, bounds: Bounds) -> None:
        """Have callers in SQL follow these bounds, and this store's history policy and hints."""


class Orchestrating(Protocol):
    def schedules(self, names: Sequence[str]) -> list[rows.ScheduleRow]: ...

    def schedule_page(self, after: str, limit: int) -> list[rows.ScheduleRow]:
        """The schedules whose names sort after `after`, in order."""

    def due_schedules(self, now: int, limit: int) -> tuple[list[rows.ScheduleRow], int | None]:
        """The run-time ones whose `next_at` has come, and the first `next_at` after `now`."""

    def save_schedules(self, now: int, changes: list[rows.ScheduleChange]) -> dict[str, list[int]]:
        """Returns, for each schedule that was written, the ids of its batch's jobs."""

    def delete_schedule(self, name: str) -> bool: ...

    def exchange_deliveries(
        self,
        now: int,
        observer: str,
        made: Sequence[int],
        failed: dict[int, int],
        limit: int,
        lease: int,
    ) -> tuple[list[rows.Delivery], int | None]:
        """Delete `made`, postpone `failed` by their delays, and lease up to `limit` due ones.

        Also returns when the observer's next delivery falls due, leased ones included.
        """

    def unsubscribe(self, observer: str) -> bool:
        """Drop a subscription and its undelivered transitions."""


class Operating(Protocol):
    def cancel(self, now: int, ids: Sequence[int]) -> tuple[list[int], list[int]]:
        """Returns the jobs that were cancelled or flagged, and those to ask for again."""

    def retry(self, now: int, ids: Sequence[int]) -> list[int]:
        """Put back failed jobs, with what failed under or after them. Raises `KeyHeld`."""

    def change_queue(self, now: int, queue: str, changes: rows.QueueChanges) -> None: ...

    def change_budget(self, now: int, name: str, changes: rows.BudgetChanges) -> None: ...

    def set_priority(self, now: int, job_id: int, priority: int) -> bool | None:
        """Whether the job was waiting, and so was changed. None if it is locked: ask again."""

    def make_due(self, now: int, job_id: int, due_at: int) -> bool | None:
        """Likewise, for a waiting job that is still due at `due_at`."""

    def checks(
        self, now: Callable[[], int], old_after: float, has_schema: bool
    ) -> dict[str, Check]:
        """What `backwave doctor` looks at. A transaction is old after `old_after` seconds."""


class Migrating(Protocol):
    def migrate(self, target: int | None = None, progress: Progress = log_progress) -> None:
        """Bring the schema up to version `target`, or else to this release's."""

    def migration_sql(self, target: int | None) -> str:
        """The same as a script. It does not connect."""

    def verify(self) -> None:
        """Raise `SchemaError` unless this release can work on the schema. It writes nothing."""

    def check_exists(self) -> None:
        """Raise `ConfigurationError` if using the store would create a new, empty database."""


class Backend(
    Migrating, Checkpointing, Producing, Leasing, Housekeeping, Orchestrating, Operating, Protocol
):
    """Building one opens nothing. It recovers after a fork, and reconnects after `close`."""

    dialect: Dialect
    can_enlist: bool
    enlists_unopened: bool
    """`enlist` checks the schema and subscribes by itself, as its caller may hold the only lock."""

    @property
    def place(self) -> Place: ...

    @property
    def reader(self) -> Reader: ...

    @property
    def actions(self) -> ActionLog: ...

    def open(self, auto_migrate: bool) -> None:
        """Migrate if asked to, then verify the schema's version."""

    def subscribe(self, subscriptions: Sequence[Subscription]) -> None: ...

    def close(self) -> None: ...
