"""An application's jobs, the store that keeps them, and the workers that run them."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import tzinfo
from typing import Any, Literal, TypeVar

from backwave.admin import Admin
from backwave.core.checks import check_choice, check_type, reject_unknown_kwargs
from backwave.core.enqueue_status import REFUSALS
from backwave.core.errors import ConfigurationError, EnqueueRefused
from backwave.core.groups import WorkerGroup, choose_groups
from backwave.core.instants import DAY, Clock, Duration, as_timedelta
from backwave.core.results import EnqueueResult, JobId
from backwave.core.settings import DEFAULT_RETENTION, Retention
from backwave.core.states import JobState
from backwave.core.ticks import CatchUp
from backwave.core.views import JobInfo, Transition
from backwave.declarations import Declarations
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call, on_one_tx
from backwave.jobs.current import Around
from backwave.jobs.durable import signals
from backwave.jobs.durable.signals import SignalResult
from backwave.jobs.enqueueing import asubmit, submit
from backwave.jobs.job import Job, bind, spec_of
from backwave.jobs.named import NamedJob
from backwave.jobs.registry import Jobs
from backwave.jobs.store_source import StoreSource
from backwave.monitor import Monitor, waiting
from backwave.schedules import Schedules
from backwave.schedules.declaring import declare_schedule
from backwave.store.admission import Submission
from backwave.store.base import Store
from backwave.store_urls import store_for
from backwave.worker.lifespans import Lifespan, lifespan_opener
from backwave.worker.observing import Observer
from backwave.worker.process import run_worker
from backwave.worker.runtime import Worker
from backwave.workflows import Workflow, WorkflowResult, calls_of, head_of

A = TypeVar("A", bound=Around)
F = TypeVar("F", bound=Callable[[Transition], object])


class App(Jobs):
    """An application's jobs, and the store that keeps them. Building one opens no connection.

    An option that cannot work raises `ConfigurationError`.

    Args:
        store: A `postgresql://` or `sqlite:///` URL, a `Store`, or a function that returns a store
            on first use. It is required.
        groups: The slots and queues of the app's workers. By default, one group of 20 slots serves
            `"default"` and every declared queue equally. Jobs wait in a queue that no group serves.
        retention: How long workers keep finished jobs. By default, they keep dead letters for 14
            days and other jobs for 24 hours.
        clock: A function that returns an aware `datetime`. Due times, leases and retention follow
            it. The default is the system's clock.
        lifespan: An async context manager that surrounds each worker, or a function that returns
            one and may take the app. If it raises on opening, the worker stops with that error.
        context: A function that each enqueue calls. It returns a dict, which becomes
            `current_job().context`. The enqueue raises if that is not JSON data of at most 8,192
            bytes.
        on_refusal: What happens when the store refuses a job, for example because it is too large.
            By default, the enqueue logs an error and returns a false result. With `"raise"`, it
            raises `EnqueueRefused`.
    """

    @reject_unknown_kwargs
    def __init__(
        self,
        store: str | Store | Callable[[], Store] | None = None,
        *,
        groups: Sequence[WorkerGroup] | None = None,
        retention: Retention = DEFAULT_RETENTION,
        clock: Clock | None = None,
        lifespan: Lifespan | None = None,
        context: Callable[[], Mapping[str, object]] | None = None,
        on_refusal: Literal["return", "raise"] = "return",
    ) -> None:
        super().__init__()
        check_type(retention, "retention", Retention)
        check_choice(on_refusal, "on_refusal", ("return", "raise"), ConfigurationError)
        for name, function in (("clock", clock), ("context", context)):
            if function is not None and not callable(function):
                raise ConfigurationError(f"{name} must be a function of no arguments.")
        self._app_context = AppContext(
            StoreSource(_source(store)), clock, retention, context, on_refusal == "raise"
        )
        self._declarations = Declarations(
            self._app_context,
            None if groups is None else choose_groups(groups, ()),
            lifespan_opener(lifespan, self),
        )
        self.monitor = Monitor(self._app_context)
        self.admin = Admin(self._app_context)
        self.schedules = Schedules(self._app_context, self._declarations.schedules)

    @property
    def store(self) -> Store:
        """Where the jobs are kept."""
        return self._app_context.store

    def close(self) -> None:
        """Close the store's connections. If you passed in a `Store`, close that yourself."""
        self._app_context.source.close()

    async def aclose(self) -> None:
        """The async form of `close`."""
        await asyncio.to_thread(self.close)

    # Declaring

    def around_job(self, hook: A) -> A:
        """Run each attempt inside the context manager `hook(job)`. The first hook is outermost."""
        if inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
            raise ConfigurationError("Put @contextmanager under @app.around_job.")
        if not callable(hook):
            raise ConfigurationError("around_job takes a function that returns a context manager.")
        self._declarations.around.append(hook)
        return hook

    @reject_unknown_kwargs
    def schedule(
        self,
        name: str,
        when: str | Duration,
        call: Call,
        *,
        timezone: str | tzinfo = "UTC",
        catch_up: CatchUp = "latest",
        overlap: bool = True,
    ) -> None:
        """Enqueue a job at regular times. An invalid option raises `ConfigurationError`.

        Args:
            name: Identifies the schedule across deploys.
            when: A cron line, or an interval of at least 0.01 seconds.
            call: The job to enqueue, from `job.prepare(...)`.
            timezone: The IANA zone of a cron line, UTC by default. An interval ignores it.
            catch_up: Which missed ticks run after downtime: the `"latest"` (the default), `"all"`
                up to the last 100, or `"none"`.
            overlap: By default, every tick enqueues a job. With `False`, a tick is skipped while
                the previous job is unfinished.
        """
        declare_schedule(
            self._declarations.schedules, name, when, call, timezone, catch_up, overlap
        )

    @reject_unknown_kwargs
    def queue(
        self,
        name: str,
        *,
        limit: int | None = None,
        key_limit: int | None = None,
        rate: int | None = None,
        key_rate: int | None = None,
        per: Duration | None = None,
        key_per: Duration | None = None,
        fair: bool = False,
    ) -> None:
        """Declare a queue's limits, which apply to all workers together. None is set by default.

        A worker stores them when it starts. Jobs over a limit wait. A limit below 1, or a second
        declaration of the queue, raises `ConfigurationError`.

        Args:
            name: The queue's name.
            limit: The most jobs that run at once.
            key_limit: The most jobs that run at once for each `limit_key`.
            rate: The most jobs that start in any period of `per`, retries included.
            key_rate: The same for each `limit_key`.
            per: The period of both rates, in seconds or as a `timedelta`. The default is 1 second.
            key_per: A different period for `key_rate`. The default is `per`.
            fair: With `True`, jobs of one priority start round-robin by `limit_key`. By default,
                the job that became due first starts first.
        """
        self._declarations.limits.add_queue(
            name,
            limit=limit,
            key_limit=key_limit,
            rate=rate,
            key_rate=key_rate,
            per=per,
            key_per=key_per,
            fair=fair,
        )

    @reject_unknown_kwargs
    def budget(self, name: str, amount: int, per: Duration = 1) -> None:
        """Declare a quota that jobs in any queue spend with `using(cost=...)`.

        Args:
            name: The name that costs refer to.
            amount: The most that jobs may spend in any period of `per`, in units of your choice. A
                job waits until enough is left. One that costs more than `amount` is refused.
            per: The period, in seconds or as a `timedelta`. The default is 1 second.
        """
        self._declarations.limits.add_budget(name, amount, per)
        self._app_context.budgets[name] = amount

    @reject_unknown_kwargs
    def observer(self, name: str, *, states: Iterable[JobState] | None = None) -> Callable[[F], F]:
        """Have workers call the decorated function, at least once, with each `Transition`.

        Args:
            name: Identifies the stored subscription across deploys.
            states: Deliver only the transitions into these states. By default, deliver them all.
        """
        if callable(name):
            raise ConfigurationError('An observer needs a name: @app.observer("name").')

        def declare(function: F) -> F:
            self._declarations.add_observer(Observer(name, states, function))
            return function

        return declare

    def _add(self, job: Job[..., Any]) -> None:
        super()._add(job)
        self._app_context.jobs[job.name] = spec_of(job)
        bind(job, self._app_context)

    # Enqueueing

    def job_named(self, name: str) -> Job[..., Any]:
        """A job to enqueue without importing its handler. The worker checks the arguments.

        Args:
            name: The wire name. Unless this app declares it, the job goes to the queue `"default"`
                with priority 0, which `using` can change.
        """
        return NamedJob(self._app_context, name)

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

    # Working

    def run(self, burst: bool = False) -> None:
        """Run a worker until SIGINT or SIGTERM, or with `burst` until nothing is due or running."""
        run_worker(Worker(self._declarations.plan(), burst=burst, stop_when_stuck=True))

    async def arun(self, burst: bool = False) -> None:
        """Run a worker on the caller's event loop. It handles no signals: cancel it to stop it."""
        async with Worker(self._declarations.plan(), burst=burst).serving() as finished:
            await finished.wait()

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[None]:
        """Run a worker during an `async with` block. At its end, handlers get their `grace`."""
        async with Worker(self._declarations.plan()).serving():
            yield


def app_context_of(app: App) -> AppContext:
    return app._app_context  # noqa: SLF001


def declarations_of(app: App) -> Declarations:
    return app._declarations  # noqa: SLF001


def _source(store: object) -> Store | Callable[[], Store]:
    if isinstance(store, str) and store:
        built = store_for(store)
        return lambda: built
    if isinstance(store, Store) or (callable(store) and not hasattr(store, "cursor")):
        return store
    raise ConfigurationError(
        'App needs a store: pass a URL, as in App("sqlite:///jobs.db"), a PostgresStore or '
        "SQLiteStore, or a function that returns one."
    )
