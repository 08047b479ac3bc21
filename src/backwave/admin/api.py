"""The admin's calls."""

from collections.abc import Callable

from backwave.admin.moves import FAILED, UNFINISHED, BulkAction, to_cancel, to_retry
from backwave.core.checks import check_text, nearest
from backwave.core.errors import NotFound, OperationRefused
from backwave.core.instants import Duration
from backwave.core.results import JobId
from backwave.core.states import JobState
from backwave.core.views import BulkResult
from backwave.core.workflow_ids import WorkflowId
from backwave.jobs.app_context import AppContext
from backwave.jobs.durable.signals import encode_signal
from backwave.jobs.options import check_priority
from backwave.jobs.shards import on_its_shard
from backwave.limits import changes
from backwave.store.async_wrappers import awaitable
from backwave.store.rows import QueueChanges


class Admin:
    """`app.admin` changes queues and jobs. Its settings are stored, and apply to every worker.

    It works without the jobs' code, and a queue needs no jobs to have settings. When a cancel or a
    retry returns, the job's descendants have followed, even if no worker is running.
    """

    def __init__(self, app_context: AppContext) -> None:
        self._app_context = app_context

    def pause(self, queue: str) -> None:
        """Start none of the queue's jobs. Running ones finish, and enqueues go on."""
        self._change(queue, {"paused": True})

    def resume(self, queue: str) -> None:
        """Undo `pause`."""
        self._change(queue, {"paused": False})

    def set_limit(self, queue: str, limit: int | None) -> None:
        """Run at most `limit` of the queue's jobs at once. None lifts it."""
        self._change(queue, changes.limit(limit))

    def set_key_limit(self, queue: str, limit: int | None) -> None:
        """Run at most `limit` of the queue's jobs at once for each `limit_key`. None lifts it."""
        self._change(queue, changes.key_limit(limit))

    def set_rate(self, queue: str, rate: int | None, per: Duration = 1) -> None:
        """Start at most `rate` of the queue's jobs in any `per` seconds. None lifts it."""
        self._change(queue, changes.rate(rate, per))

    def set_key_rate(self, queue: str, rate: int | None, per: Duration = 1) -> None:
        """Start at most `rate` jobs for each `limit_key` in any `per` seconds. None lifts it."""
        self._change(queue, changes.key_rate(rate, per))

    def set_fair(self, queue: str, fair: bool = True) -> None:
        """Within each priority, serve the queue's limit keys in turn. False lifts it."""
        self._change(queue, changes.fair(fair))

    def set_budget(self, name: str, amount: int | None, per: Duration = 1) -> None:
        """Let the jobs that start in any `per` seconds cost at most `amount`. None lifts it.

        It applies to the jobs of every queue that have `name` in their `cost`.
        """
        name = check_text(name, "A budget's name")
        budget = changes.budget(amount, per)
        self._app_context.engine.backend.change_budget(self._app_context.now(), name, budget)

    @on_its_shard
    def set_priority(self, job_id: JobId, priority: int) -> None:
        """Change the priority of a waiting job. Its retries keep the new one.

        Raises `NotFound`, or `OperationRefused` if the job is running or final.
        """
        BulkAction(self._app_context).set_priority(job_id, check_priority(priority))

    @on_its_shard
    def cancel(self, job_id: JobId) -> bool:
        """Cancel a waiting job, or tell a running one to stop. Returns False if it had finished.

        Raises `NotFound`, or `OperationRefused` if an open transaction keeps the job locked for 5
        seconds, as its own `complete_in` can.
        """
        moves = BulkAction(self._app_context)
        return bool(_only(moves.cancel([moves.reader.existing(job_id).id])))

    @on_its_shard
    def retry(self, job_id: JobId, *, from_checkpoint: str | None = None) -> None:
        """Run a dead-lettered or cancelled job again, with the descendants that it cancelled.

        Its failures count from zero again, and its failed children are retried too.

        Args:
            job_id: The job's id or `EnqueueResult`. An unknown job raises `NotFound`.
            from_checkpoint: Drop this checkpoint and those after it. By default, the job keeps all
                its checkpoints, and goes on where it failed.

        Raises:
            OperationRefused: The job has succeeded, has expired or is unfinished. Or a newer job
                holds its unique key or a descendant's, or an open transaction held that key for 5
                seconds. Or one of its parents is still dead-lettered or cancelled.
        """
        moves = BulkAction(self._app_context)
        job = moves.reader.existing(job_id)
        if from_checkpoint is None:
            result = moves.retry([job.id])
        else:
            result = moves.restart(job.id, check_text(from_checkpoint, "from_checkpoint"))
        if not _only(result):
            raise OperationRefused(
                f"Job {job.id} is {moves.reader.existing(job.id).state}: "
                "only a dead-lettered or cancelled job can be retried."
            )

    @on_its_shard
    def replace_signal(self, job_id: JobId, name: str, value: object) -> None:
        """Change the value of a signal that the job has. Raises `NotFound` if it has none."""
        backend = self._app_context.engine.backend
        job = backend.reader.existing(job_id)
        if not backend.replace_signal(job.id, *encode_signal(self._app_context, name, value)):
            raise NotFound(f"Job {job.id} has no signal {name!r} to replace: send it one.")

    def cancel_many(
        self,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
        tag: str | None = None,
        *,
        progress: Callable[[int, int], object] | None = None,
    ) -> BulkResult:
        """Cancel the unfinished jobs that match every filter, 500 in each transaction.

        A job that is refused does not stop the rest. Without a filter, it raises
        `InvalidArguments`.

        Args:
            state: Only jobs in this state.
            queue: Only jobs in this queue.
            name: Only jobs with this wire name.
            tag: Only jobs with this tag.
            progress: A function that is called with `(done, total)` after each batch.
        """
        match = to_cancel(state, queue, name, tag)
        moves = BulkAction(self._app_context, progress)
        return moves.cancel(moves.find(match))

    def retry_many(
        self,
        state: JobState | str | None = None,
        queue: str | None = None,
        name: str | None = None,
        tag: str | None = None,
        *,
        error: str | None = None,
        progress: Callable[[int, int], object] | None = None,
    ) -> BulkResult:
        """Retry the dead letters that match every filter, in batches as `cancel_many` does.

        Args:
            state: With `"cancelled"`, retry cancelled jobs instead of dead letters.
            queue: Only jobs in this queue.
            name: Only jobs with this wire name.
            tag: Only jobs with this tag.
            error: Only the jobs of the `ErrorGroup` that has this `error`.
            progress: A function that is called with `(done, total)` after each batch.
        """
        match = to_retry(state, queue, name, tag, error)
        moves = BulkAction(self._app_context, progress)
        return moves.retry(moves.find(match))

    @on_its_shard
    def cancel_workflow(self, workflow: WorkflowId) -> BulkResult:
        """Cancel every unfinished step. Raises `NotFound` if there is no such workflow."""
        moves = BulkAction(self._app_context)
        return moves.cancel(moves.steps(workflow, UNFINISHED))

    @on_its_shard
    def retry_workflow(self, workflow: WorkflowId) -> BulkResult:
        """Retry every dead-lettered or cancelled step. An unknown workflow raises `NotFound`."""
        moves = BulkAction(self._app_context)
        return moves.retry(moves.steps(workflow, FAILED))

    @on_its_shard
    def run_now(self, job_id: JobId) -> None:
        """Make a job due that is delayed, snoozed or backing off. Limits and pauses still apply.

        Raises `NotFound`, or `OperationRefused` if the job is not pending, is due already, or is
        suspended at a sleep, a signal or a gather.
        """
        BulkAction(self._app_context).run_now(job_id)

    def remove_observer(self, name: str) -> None:
        """Drop a retired observer's subscription and backlog. Raises `NotFound` if there is none.

        A process that still declares the observer subscribes again when it next starts.
        """
        backend = self._app_context.engine.backend
        if not backend.unsubscribe(check_text(name, "An observer's name")):
            known = (observer for observer, *_ in backend.reader.observers())
            raise NotFound(f"There is no observer {name!r}: {nearest(name, known)}")

    areplace_signal = awaitable(replace_signal)
    apause = awaitable(pause)
    aresume = awaitable(resume)
    aset_limit = awaitable(set_limit)
    aset_key_limit = awaitable(set_key_limit)
    aset_rate = awaitable(set_rate)
    aset_key_rate = awaitable(set_key_rate)
    aset_fair = awaitable(set_fair)
    aset_budget = awaitable(set_budget)
    aset_priority = awaitable(set_priority)
    arun_now = awaitable(run_now)
    acancel = awaitable(cancel)
    aretry = awaitable(retry)
    acancel_many = awaitable(cancel_many)
    aretry_many = awaitable(retry_many)
    acancel_workflow = awaitable(cancel_workflow)
    aretry_workflow = awaitable(retry_workflow)
    aremove_observer = awaitable(remove_observer)

    def _change(self, queue: str, settings: QueueChanges) -> None:
        change_queue(self._app_context, queue, settings)


def change_queue(app_context: AppContext, queue: str, settings: QueueChanges) -> None:
    """Several settings in one transaction."""
    queue = check_text(queue, "A queue's name")
    app_context.engine.backend.change_queue(app_context.now(), queue, settings)


def _only(result: BulkResult) -> int:
    for reason in result.refused.values():
        raise OperationRefused(reason)
    return result.changed
