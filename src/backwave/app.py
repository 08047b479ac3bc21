"""An application's jobs, the store that keeps them, and the workers that run them."""

import asyncio
import dataclasses
import inspect
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from datetime import tzinfo
from typing import Any, TypeAlias, TypeVar

from backwave.admin import Admin
from backwave.core.checks import MAX_KEY_BYTES, check_text, check_type, reject_unknown_kwargs
from backwave.core.enqueues import WorkflowHead
from backwave.core.errors import ConfigurationError, InvalidArguments, NotFound
from backwave.core.groups import WorkerGroup, choose_groups
from backwave.core.instants import DAY, SECOND, Clock, Duration, as_timedelta, span
from backwave.core.results import EnqueueResult, JobId, job_id_of
from backwave.core.settings import DEFAULT_RETENTION, HistoryPolicy, Retention
from backwave.core.states import JobState
from backwave.core.ticks import CatchUp
from backwave.core.views import JobInfo, Transition
from backwave.jobs.app_context import AppContext, Around
from backwave.jobs.enqueueing import asubmit, submit
from backwave.jobs.job import Call, Job
from backwave.jobs.registry import Jobs
from backwave.monitor import Monitor
from backwave.schedules import Schedules
from backwave.store.admission import MAX_CALL_JOBS
from backwave.store.base import Store
from backwave.store_urls import store_for
from backwave.worker.observing import Observer
from backwave.worker.plan import Plan
from backwave.worker.process import run_worker
from backwave.worker.runtime import Worker
from backwave.workflows import Workflow, WorkflowResult, check_call

Lifespan: TypeAlias = (
    Callable[..., AbstractAsyncContextManager[Any]] | AbstractAsyncContextManager[Any]
)
A = TypeVar("A", bound=Around)
F = TypeVar("F", bound=Callable[[Transition], object])


class App(Jobs):
    """`store` is a URL, a store, or a function that returns a store on first use.

    `lifespan` surrounds each worker, and may take the app. `context` is called at each enqueue, and
    what it returns becomes `current_job().context`. `clock` returns an aware datetime.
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
    ) -> None:
        super().__init__()
        check_type(retention, "retention", Retention)
        for name, function in (("clock", clock), ("context", context)):
            if function is not None and not callable(function):
                raise ConfigurationError(f"{name} must be a function of no arguments.")
        self._app_context = AppContext(_source(store), clock, retention, context)
        self._app_context.jobs = self._jobs
        self._groups = None if groups is None else choose_groups(groups, ())
        self._lifespan = _opener(lifespan, self)
        self._observers: dict[str, Observer] = {}
        self._queues: list[str] = []
        """Served by the default group, besides the queues of the jobs."""
        self.monitor = Monitor(self._app_context)
        self.admin = Admin(self._app_context)
        self.schedules = Schedules(self._app_context)

    @property
    def store(self) -> Store:
        """Where the jobs are kept."""
        return self._app_context.store

    def close(self) -> None:
        """Close the store, unless it was handed over ready-made: that is its builder's to close."""
        self._app_context.close()

    async def aclose(self) -> None:
        """Like `close`."""
        await asyncio.to_thread(self.close)

    # Declaring

    def around_job(self, hook: A) -> A:
        """Surround each run with the context manager `hook(job)`. The first one is outermost."""
        if inspect.isgeneratorfunction(hook) or inspect.isasyncgenfunction(hook):
            raise ConfigurationError("Put @contextmanager under @app.around_job.")
        if not callable(hook):
            raise ConfigurationError("around_job takes a function that returns a context manager.")
        self._app_context.around.append(hook)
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
        """Enqueue `call` at each tick of `when`, which is a cron line or an interval."""
        self.schedules._declare(name, when, call, timezone, catch_up, overlap)

    @reject_unknown_kwargs
    def observer(self, name: str, *, states: Iterable[JobState] | None = None) -> Callable[[F], F]:
        """Have workers call a function, at least once, for each transition into `states`."""
        if callable(name):
            raise ConfigurationError('An observer needs a name: @app.observer("name").')

        def declare(function: F) -> F:
            observer = Observer(name, states, function)
            if self._observers.setdefault(observer.name, observer) is not observer:
                raise ConfigurationError(f"Two observers are named {name!r}: rename one of them.")
            self._app_context.subscriptions.append(observer.subscription)
            return function

        return declare

    def _add(self, job: Job[..., Any]) -> None:
        super()._add(job)
        job._app_context = self._app_context

    # Enqueueing

    def enqueue_many(self, calls: Iterable[Call], *, tx: object = None) -> list[EnqueueResult]:
        """Store the prepared calls in one transaction. Gives one result for each, in order."""
        return submit(self._app_context, *_on_one_tx(calls, tx)).results

    async def aenqueue_many(
        self, calls: Iterable[Call], *, tx: object = None
    ) -> list[EnqueueResult]:
        """Like `enqueue_many`."""
        return (await asubmit(self._app_context, *_on_one_tx(calls, tx))).results

    def enqueue_workflow(
        self,
        workflow: Workflow,
        *,
        tx: object = None,
        idempotency_key: str | None = None,
        idempotency_ttl: Duration = as_timedelta(DAY),
    ) -> WorkflowResult:
        """Store all the workflow's steps, or none of them."""
        head = _head(workflow, idempotency_key, idempotency_ttl)
        calls, tx = _on_one_tx(workflow._calls, tx)
        return WorkflowResult(workflow, submit(self._app_context, calls, tx, head))

    async def aenqueue_workflow(
        self,
        workflow: Workflow,
        *,
        tx: object = None,
        idempotency_key: str | None = None,
        idempotency_ttl: Duration = as_timedelta(DAY),
    ) -> WorkflowResult:
        """Like `enqueue_workflow`."""
        head = _head(workflow, idempotency_key, idempotency_ttl)
        calls, tx = _on_one_tx(workflow._calls, tx)
        return WorkflowResult(workflow, await asubmit(self._app_context, calls, tx, head))

    # Waiting

    def wait(self, job_id: JobId, timeout: Duration | None = None) -> JobInfo:
        """Return the job once it is final. Raises `TimeoutError`, or `NotFound`."""
        pauses = _pauses(job_id, timeout)
        while (job := self._if_final(job_id)) is None:
            time.sleep(next(pauses))
        return job

    async def await_job(self, job_id: JobId, timeout: Duration | None = None) -> JobInfo:
        """Like `wait`."""
        pauses = _pauses(job_id, timeout)
        while (job := await asyncio.to_thread(self._if_final, job_id)) is None:
            await asyncio.sleep(next(pauses))
        return job

    def _if_final(self, job_id: JobId) -> JobInfo | None:
        if (job := self.monitor.job(job_id)) is None:
            raise NotFound(
                f"There is no job {job_id_of(job_id)}: it was purged, or its enqueue has not "
                "committed."
            )
        return job if job.state.is_final else None

    # Working

    def run(self, burst: bool = False) -> None:
        """Work until SIGINT or SIGTERM, or with `burst` until nothing is due or running."""
        run_worker(Worker(self._plan(), burst=burst, stop_when_stuck=True))

    async def arun(self, burst: bool = False) -> None:
        """Like `run`, on the caller's loop. It handles no signals: cancel it to stop it."""
        async with Worker(self._plan(), burst=burst).serving() as finished:
            await finished.wait()

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[None]:
        """Work on the running loop. Leaving the block gives running handlers their grace."""
        async with Worker(self._plan()).serving():
            yield

    def _plan(
        self,
        only: Sequence[str] = (),
        queues: Sequence[str] = (),
        **settings: Any,
    ) -> Plan:
        """A worker for `only` these groups, on these `queues`, with these settings overridden."""
        if self._observers and self.store.history is HistoryPolicy.OFF:
            raise ConfigurationError(
                f"Observer {next(iter(self._observers))!r} would hear nothing, because the store's "
                "history is OFF: set it to TRANSITIONS or higher."
            )
        declared = [job.queue for job in self._jobs.values()]
        declared += [each.options.queue for each in self.schedules._definitions.values()]
        groups = choose_groups(self._groups, [*declared, *self._queues], only, queues)
        return Plan(
            self._app_context,
            [dataclasses.replace(group, **settings) for group in groups],
            self._lifespan,
            list(self._observers.values()),
            list(self.schedules._declared),
            self.schedules._maintenance_task,
        )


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


def _opener(lifespan: Any, app: App) -> Callable[[], AbstractAsyncContextManager[object]]:
    if lifespan is None:
        return nullcontext
    if isinstance(lifespan, AbstractAsyncContextManager):
        return _reopener(lifespan)
    advice = "lifespan must be an async context manager: decorate it with @asynccontextmanager."
    if not callable(lifespan) or inspect.isasyncgenfunction(lifespan):
        raise ConfigurationError(advice)

    def open_lifespan() -> AbstractAsyncContextManager[object]:
        parameters = inspect.signature(lifespan).parameters.values()
        takes_app = any(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters)
        opened = lifespan(app) if takes_app else lifespan()
        if not isinstance(opened, AbstractAsyncContextManager):
            raise ConfigurationError(advice)
        return opened

    return open_lifespan


def _on_one_tx(given: Iterable[Call], tx: object) -> tuple[list[Call], object]:
    """The calls, and the transaction that they or the caller named."""
    if not isinstance(given, Iterable):
        raise InvalidArguments("enqueue_many takes a list of calls, as in [job.prepare(...)].")
    calls = list(itertools.islice(given, MAX_CALL_JOBS + 1))
    for call in calls:
        if type(call) is not Call:
            check_call(call, "Each job to enqueue")
        if call._tx is not None and call._tx is not tx:
            if tx is not None:
                raise InvalidArguments("These calls name different transactions: give them one.")
            tx = call._tx
    return calls, tx


def _head(workflow: Workflow, key: str | None, ttl: Duration) -> WorkflowHead:
    if not isinstance(workflow, Workflow) or not len(workflow):
        raise InvalidArguments("enqueue_workflow takes a Workflow that has at least one step.")
    if key is not None:
        key = check_text(key, "idempotency_key", MAX_KEY_BYTES)
    return WorkflowHead(workflow.name, key, span(ttl, "idempotency_ttl"))


def _pauses(job_id: JobId, timeout: Duration | None) -> Iterator[float]:
    seconds = float("inf") if timeout is None else span(timeout, "timeout") / SECOND
    deadline = time.monotonic() + seconds

    def pauses() -> Iterator[float]:
        pause = 0.005
        while (left := deadline - time.monotonic()) > 0:
            yield min(pause, left)
            pause = min(pause * 1.5, 0.25)
        raise TimeoutError(f"Job {job_id_of(job_id)} did not finish within {seconds:g} s.")

    return pauses()


def _reopener(
    lifespan: AbstractAsyncContextManager[object],
) -> Callable[[], AbstractAsyncContextManager[object]]:
    openings = itertools.count()

    def open_lifespan() -> AbstractAsyncContextManager[object]:
        if next(openings) and inspect.isasyncgen(getattr(lifespan, "gen", None)):
            raise ConfigurationError(
                "This lifespan has been opened before, and what @asynccontextmanager returns opens "
                "only once: pass the function, as in lifespan=resources, without calling it."
            )
        return lifespan

    return open_lifespan
