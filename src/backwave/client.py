"""What an app and each of its shards offer alike: looking, operating, enqueueing and waiting."""

from collections.abc import Iterable, Mapping

from backwave.admin import Admin
from backwave.core.enqueue_status import REFUSALS
from backwave.core.errors import EnqueueRefused
from backwave.core.instants import DAY, Duration, as_timedelta
from backwave.core.results import EnqueueResult, JobId
from backwave.core.ticks import Definition
from backwave.core.views import JobInfo
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call, on_one_tx
from backwave.jobs.durable import signals
from backwave.jobs.durable.signals import SignalResult
from backwave.jobs.enqueueing import asubmit, submit
from backwave.monitor import Monitor, waiting
from backwave.schedules import Schedules
from backwave.store.admission import Submission
from backwave.store.base import Store
from backwave.workflows import Workflow, WorkflowResult, calls_of, head_of


class Client:
    def __init__(self, app_context: AppContext, schedules: Mapping[str, Definition]) -> None:
        self._app_context = app_context
        self.monitor = Monitor(app_context)
        self.admin = Admin(app_context)
        self.schedules = Schedules(app_context, schedules)

    @property
    def store(self) -> Store:
        """Where the jobs are kept."""
        return self._app_context.store

    # Enqueueing

    def enqueue_many(self, calls: Iterable[Call], *, tx: object = None) -> list[EnqueueResult]:
        """Store the prepared calls in one transaction, and return their results in order.

        Args:
            calls: Up to 1,000,000 calls from `job.prepare(...)`. A refused one does not stop the
                rest.
            tx: Your open transaction. By default, the store commits on its own connection.
        """
        return submit(self._app_context, *on_one_tx(calls, tx)).results

    async def aenqueue_many(
        self, calls: Iterable[Call], *, tx: object = None
    ) -> list[EnqueueResult]:
        """The async form of `enqueue_many`."""
        return (await asubmit(self._app_context, *on_one_tx(calls, tx))).results

    def enqueue_workflow(
        self,
        workflow: Workflow,
        *,
        tx: object = None,
        idempotency_key: str | None = None,
        idempotency_ttl: Duration = as_timedelta(DAY),
    ) -> WorkflowResult:
        """Store all the workflow's steps, or none of them.

        Args:
            workflow: It needs at least one step.
            tx: Your open transaction. By default, the store commits on its own connection.
            idempotency_key: A second workflow with the same name and key is a `DUPLICATE`, until
                the first has finished and `idempotency_ttl` has passed.
            idempotency_ttl: Seconds or a `timedelta`, counted from the enqueue. The default is a
                day.
        """
        head = head_of(workflow, idempotency_key, idempotency_ttl)
        calls, tx = on_one_tx(calls_of(workflow), tx)
        return self._answer(workflow, submit(self._app_context, calls, tx, head))

    async def aenqueue_workflow(
        self,
        workflow: Workflow,
        *,
        tx: object = None,
        idempotency_key: str | None = None,
        idempotency_ttl: Duration = as_timedelta(DAY),
    ) -> WorkflowResult:
        """The async form of `enqueue_workflow`."""
        head = head_of(workflow, idempotency_key, idempotency_ttl)
        calls, tx = on_one_tx(calls_of(workflow), tx)
        return self._answer(workflow, await asubmit(self._app_context, calls, tx, head))

    def _answer(self, workflow: Workflow, submission: Submission) -> WorkflowResult:
        result = WorkflowResult(workflow, submission)
        if self._app_context.raises_refusals and result.status in REFUSALS:
            raise EnqueueRefused(workflow.name, result)
        return result

    # Signalling

    def signal(
        self, job_id: JobId, name: str, value: object = None, *, tx: object = None
    ) -> SignalResult:
        """Send a job the value for its `receive(name)`. The job need not be waiting yet.

        Args:
            job_id: The job's id or `EnqueueResult`. An unknown job raises `NotFound`.
            name: A job keeps only the first signal of each name.
            value: It is stored as JSON. One over `max_payload_bytes` raises `InvalidArguments`.
            tx: Your open transaction. By default, the store commits on its own connection.
        """
        return signals.send(self._app_context, job_id, name, value, tx)

    async def asignal(
        self, job_id: JobId, name: str, value: object = None, *, tx: object = None
    ) -> SignalResult:
        """The async form of `signal`."""
        return await signals.asend(self._app_context, job_id, name, value, tx)

    # Waiting

    def wait(self, job_id: JobId, timeout: Duration | None = None) -> JobInfo:
        """Poll until the job has finished, and return it, whether or not it succeeded.

        Args:
            job_id: Raises `NotFound` if the job was purged, or its enqueue has not committed.
            timeout: Raises `TimeoutError` after this many seconds. By default, there is no limit.
        """
        return waiting.wait(self.monitor, job_id, timeout)

    async def await_job(self, job_id: JobId, timeout: Duration | None = None) -> JobInfo:
        """The async form of `wait`."""
        return await waiting.await_job(self.monitor, job_id, timeout)


class Shard(Client):
    """One of an app's stores, as `app.shard(name)` gives it."""

    @property
    def name(self) -> str:
        """Its key in the dict that `App` was given."""
        return self._app_context.shard or ""

    def __repr__(self) -> str:
        return f"<Shard {self.name!r}>"


def app_context_of(client: Client) -> AppContext:
    return client._app_context  # noqa: SLF001
