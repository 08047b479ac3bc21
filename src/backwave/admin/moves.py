"""Cancelling and retrying any number of jobs, in batches short enough to hold up no worker."""

import time
from collections.abc import Callable, Sequence

from backwave.core.checks import nearest
from backwave.core.errors import InvalidArguments, NotFound, OperationRefused
from backwave.core.results import JobId
from backwave.core.states import FINAL, JobState
from backwave.core.views import BulkResult
from backwave.core.workflow_ids import WorkflowId, workflow_id_of
from backwave.jobs.app_context import AppContext
from backwave.store.contract import KeyHeld
from backwave.store.filters import EVERY_STATE, Match, matching
from backwave.store.reader import NEWEST

UNFINISHED = EVERY_STATE - FINAL
FAILED = FINAL - {JobState.SUCCEEDED}

BATCH = 500
LOCK_PATIENCE = 5.0
"""Seconds to wait for a locked job. A claim locks it briefly, and `complete_in` for longer."""
_SETTLE_PATIENCE = 60.0
IDS_PER_READ = 50_000

_LOCKED = (
    "Job {} is locked by an open transaction, most likely its handler's complete_in or an enqueue "
    "with its debounce key: try again when that has ended."
)


class BulkAction:
    """One call of the admin, on any number of jobs."""

    def __init__(
        self,
        app_context: AppContext,
        progress: Callable[[int, int], object] | None = None,
        is_stopped: Callable[[], bool] = lambda: False,
    ) -> None:
        self._is_stopped = is_stopped
        self._now = app_context.now
        self._backend = app_context.engine.backend
        self.reader = self._backend.reader
        self._put_back: Callable[[int, Sequence[int]], list[int]] = self._backend.retry
        self._progress = progress or (lambda done, total: None)
        self._changed: set[int] = set()
        self._refused: dict[int, str] = {}

    def find(self, match: Match) -> list[int]:
        """Find all the ids first, so that a retried job that fails again is not retried twice."""
        ids = page = self.reader.ids(match, NEWEST, IDS_PER_READ)
        while len(page) == IDS_PER_READ:
            page = self.reader.ids(match, page[-1], IDS_PER_READ)
            ids = ids + page
        return ids

    def steps(self, workflow: WorkflowId, states: frozenset[JobState]) -> list[int]:
        if not (steps := self.reader.steps(workflow_id_of(workflow))):
            shown = getattr(workflow, "workflow_id", workflow)
            raise NotFound(
                f"There is no workflow {shown}: check the id, or it may have been purged."
            )
        return [step.id for step in steps if step.state in states]

    def cancel(self, ids: Sequence[int]) -> BulkResult:
        # Newest first, so that cancelling a parent or a key's holder does not free a job to run.
        return self._in_batches(sorted(ids, reverse=True), self._cancel)

    def retry(self, ids: Sequence[int]) -> BulkResult:
        # Oldest first: parents come back before their children, and ordered jobs in their order.
        return self._in_batches(sorted(ids), self._retry)

    def restart(self, job_id: int, key: str) -> BulkResult:
        """Retry one job without a checkpoint and those after it."""
        keys = [row.key for row in self._backend.checkpoints(job_id)]
        if key not in keys:
            raise NotFound(f"Job {job_id} has no checkpoint {key!r}: {nearest(key, keys)}")
        self._put_back = lambda now, ids: self._backend.restart(now, job_id, key)
        return self.retry([job_id])

    def set_priority(self, job: JobId, priority: int) -> None:
        job_id = self.reader.existing(job).id
        if not self._once_unlocked(self._backend.set_priority, job_id, priority):
            raise OperationRefused(
                f"Job {job_id} is {self.reader.existing(job_id).state}: "
                "only a waiting job's priority can be changed."
            )

    def run_now(self, job_id: JobId) -> None:
        while True:
            job = self.reader.existing(job_id)
            if job.state is not JobState.PENDING:
                raise OperationRefused(
                    f"Job {job.id} is {job.state}: only a pending job can be made due."
                )
            if job.due_at <= self._now():
                raise OperationRefused(f"Job {job.id} is due already.")
            if self.reader.durable.suspending_waits(job):
                raise OperationRefused(
                    f"Job {job.id} is suspended, and would only wait again: it goes on when its "
                    "sleep, signal or children allow."
                )
            if self._once_unlocked(self._backend.make_due, job.id, job.due_at):
                return

    def _once_unlocked(
        self, change: Callable[[int, int, int], bool | None], job_id: int, value: int
    ) -> bool:
        deadline = time.monotonic() + LOCK_PATIENCE
        while (changed := change(self._now(), job_id, value)) is None:
            if time.monotonic() > deadline:
                raise OperationRefused(_LOCKED.format(job_id))
            time.sleep(0.02)
        return changed

    def _in_batches(self, ids: list[int], move: Callable[[list[int]], None]) -> BulkResult:
        self._progress(0, len(ids))
        for start in range(0, len(ids), BATCH):
            move(ids[start : start + BATCH])
            self._progress(min(start + BATCH, len(ids)), len(ids))
            if self._is_stopped():
                break
        if self._changed:
            self._settle()
        return BulkResult(len(ids), len(self._changed.intersection(ids)), self._refused)

    def _cancel(self, ids: list[int]) -> None:
        deadline = time.monotonic() + LOCK_PATIENCE
        while True:
            changed, ids = self._backend.cancel(self._now(), ids)
            self._changed.update(changed)
            if not ids or time.monotonic() > deadline:
                break
            time.sleep(0.02)
        for job_id in ids:
            self._refused[job_id] = _LOCKED.format(job_id)

    def _retry(self, ids: list[int]) -> None:
        try:
            self._changed.update(self._put_back(self._now(), ids))
        except KeyHeld as held:
            if len(ids) > 1:
                # The key may be a descendant's, so halve the batch to find the job that is refused.
                self._retry(ids[: len(ids) // 2])
                self._retry(ids[len(ids) // 2 :])
                return
            whose = "its" if held.job_id == ids[0] else f"its descendant {held.job_id}'s"
            self._refused[ids[0]] = (
                f"Job {ids[0]} cannot be retried while job {held.holder} holds {whose} unique key: "
                "cancel that job, or let it finish."
            )
        except OperationRefused:
            if len(ids) > 1:
                # Do not halve the batch: each try that includes the locked job would wait again.
                for job_id in ids:
                    self._retry([job_id])
                return
            self._refused[ids[0]] = (
                f"Job {ids[0]} cannot be retried while an open transaction holds its unique key, "
                "or a descendant's: try again when that has ended."
            )
        else:
            self._explain_refusals([job_id for job_id in ids if job_id not in self._changed])

    def _explain_refusals(self, ids: list[int]) -> None:
        jobs = [job for job in self.reader.jobs(ids) if job.state in FAILED] if ids else []
        parents = {parent for job in jobs for parent in job.parents or ()}
        states = self.reader.states(parents) if parents else {}
        for job in jobs:
            if job.expires_at is not None and job.expires_at <= self._now():
                self._refused[job.id] = (
                    f"Job {job.id} cannot be retried, because it has expired: enqueue it again."
                )
            elif failed := [parent for parent in job.parents or () if states.get(parent) in FAILED]:
                self._refused[job.id] = (
                    f"Job {job.id} cannot be retried while its parent, job {failed[0]}, is "
                    f"{states[failed[0]]}: retry the parent."
                )
            elif purged := [parent for parent in job.parents or () if parent not in states]:
                self._refused[job.id] = (
                    f"Job {job.id} cannot be retried, because it never ran and its parent, job "
                    f"{purged[0]}, has been purged: enqueue the work again."
                )

    def _settle(self) -> None:
        """Update descendants and order keys now, since no worker may be running."""
        deadline = time.monotonic() + _SETTLE_PATIENCE
        while time.monotonic() < deadline:
            settled = self._backend.settle(self._now(), BATCH)
            if not (settled.progressed and settled.remaining):
                return


def to_cancel(
    state: JobState | str | None, queue: str | None, name: str | None, tag: str | None
) -> Match:
    if state is None and queue is None and name is None and tag is None:
        raise InvalidArguments("Say which jobs to cancel: give a state, queue, name or tag.")
    match = matching(state, queue, name, tag, default=UNFINISHED)
    if not match.states <= UNFINISHED:
        raise InvalidArguments(f"A {state} job is final, so it cannot be cancelled.")
    return match


def to_retry(
    state: JobState | str | None,
    queue: str | None,
    name: str | None,
    tag: str | None,
    error: str | None,
) -> Match:
    if not matching(state, default=FAILED).states <= FAILED:
        raise InvalidArguments(
            f"Only dead_lettered and cancelled jobs can be retried, not {state} ones."
        )
    return matching(state or JobState.DEAD_LETTERED, queue, name, tag, error)
