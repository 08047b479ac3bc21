"""An application's jobs, the store that keeps them, and the workers that run them."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from datetime import tzinfo
from typing import Any, Literal, TypeAlias, TypeVar

from backwave.client import Client, Shard
from backwave.client import app_context_of as app_context_of
from backwave.core.checks import check_choice, check_count, check_type, reject_unknown_kwargs
from backwave.core.errors import ConfigurationError
from backwave.core.groups import WorkerGroup, choose_groups
from backwave.core.instants import Clock, Duration
from backwave.core.settings import DEFAULT_RETENTION, Retention
from backwave.core.states import JobState
from backwave.core.ticks import CatchUp
from backwave.core.views import Transition
from backwave.declarations import Declarations
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call
from backwave.jobs.current import Around
from backwave.jobs.job import Job, bind, spec_of
from backwave.jobs.named import NamedJob
from backwave.jobs.registry import Jobs
from backwave.jobs.shards import WholeContext
from backwave.jobs.store_source import StoreSource
from backwave.store.base import Store
from backwave.store_urls import store_for
from backwave.worker.isolation_settings import MOST_CHILDREN, Isolation
from backwave.worker.lifespans import Lifespan, lifespan_opener
from backwave.worker.observing import Observer
from backwave.worker.process import run_worker
from backwave.worker.sharded import worker_for

StoreLike: TypeAlias = str | Store | Callable[[], Store]

A = TypeVar("A", bound=Around)
F = TypeVar("F", bound=Callable[[Transition], object])


class App(Jobs, Client):
    """An application's jobs, and the store that keeps them. Building one opens no connection.

    An option that cannot work raises `ConfigurationError`.

    Args:
        store: A `postgresql://` or `sqlite:///` URL, a `Store`, or a function that returns a store
            on first use. It is required. A dict of them, by name, gives the app several shards.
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
        children: How many child processes a worker keeps, if it has isolated jobs. Each runs one
            job at a time. By default, there is one for each core that the worker may use.
    """

    @reject_unknown_kwargs
    def __init__(
        self,
        store: StoreLike | Mapping[str, StoreLike] | None = None,
        *,
        groups: Sequence[WorkerGroup] | None = None,
        retention: Retention = DEFAULT_RETENTION,
        clock: Clock | None = None,
        lifespan: Lifespan | None = None,
        context: Callable[[], Mapping[str, object]] | None = None,
        on_refusal: Literal["return", "raise"] = "return",
        children: int | None = None,
    ) -> None:
        Jobs.__init__(self)
        check_type(retention, "retention", Retention)
        check_choice(on_refusal, "on_refusal", ("return", "raise"), ConfigurationError)
        if children is not None:
            check_count(children, "children", most=MOST_CHILDREN)
        for name, function in (("clock", clock), ("context", context)):
            if function is not None and not callable(function):
                raise ConfigurationError(f"{name} must be a function of no arguments.")
        settings = clock, retention, context, on_refusal == "raise"
        if isinstance(store, Mapping):
            app_context: AppContext = (whole := WholeContext(StoreSource(_no_store), *settings))
            whole.add_shards(_shard_sources(store))
        else:
            app_context = AppContext(StoreSource(_source(store)), *settings)
        self._declarations = declarations = Declarations(
            app_context,
            None if groups is None else choose_groups(groups, ()),
            lifespan_opener(lifespan, self),
            Isolation(self, children=children),
        )
        Client.__init__(self, app_context, declarations.schedules)
        self._shards = {
            name: Shard(shard, declarations.schedules_on(name))
            for name, shard in app_context.shards.items()
        }

    @property
    def shards(self) -> tuple[str, ...]:
        """The names of its shards, in the order given. Empty for an app with one store."""
        return tuple(self._shards)

    def shard(self, name: str) -> Shard:
        """That shard's `monitor`, `admin`, `schedules` and `store`, and the calls that use them."""
        self._app_context.named(name)
        return self._shards[name]

    def close(self) -> None:
        """Close the store's connections. If you passed in a `Store`, close that yourself."""
        for app_context in self._app_context.each_store():
            app_context.source.close()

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
            call: The job to enqueue, from `job.prepare(...)`. With shards, it is enqueued on each
                of them, unless `using(shard=...)` names one.
            timezone: The IANA zone of a cron line, UTC by default. An interval ignores it.
            catch_up: Which missed ticks run after downtime: the `"latest"` (the default), `"all"`
                up to the last 100, or `"none"`.
            overlap: By default, every tick enqueues a job. With `False`, a tick is skipped while
                the previous job is unfinished.
        """
        self._declarations.add_schedule(name, when, call, timezone, catch_up, overlap)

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

    # Working

    def run(self, burst: bool = False) -> None:
        """Run a worker until SIGINT or SIGTERM, or with `burst` until nothing is due or running."""
        run_worker(worker_for(self._declarations.plan(), burst=burst, stop_when_stuck=True))

    async def arun(self, burst: bool = False) -> None:
        """Run a worker on the caller's event loop. It handles no signals: cancel it to stop it."""
        async with worker_for(self._declarations.plan(), burst=burst).serving() as finished:
            await finished.wait()

    @asynccontextmanager
    async def worker(self) -> AsyncIterator[None]:
        """Run a worker during an `async with` block. At its end, handlers get their `grace`."""
        async with worker_for(self._declarations.plan()).serving():
            yield


def clients_of(app: App) -> dict[str | None, Client]:
    """One for each store: the shards by name, or else the app itself under None."""
    return {name: app.shard(name) for name in app.shards} or {None: app}


def declarations_of(app: App) -> Declarations:
    return app._declarations  # noqa: SLF001


def _shard_sources(stores: Mapping[str, StoreLike]) -> dict[str, StoreSource]:
    sources: dict[str, StoreSource] = {}
    names: dict[object, str] = {}
    for name, store in stores.items():
        try:
            sources[name] = StoreSource(_source(store))
        except ConfigurationError as error:
            raise ConfigurationError(f"Shard {name!r:.80}: {error}") from None
        is_url = isinstance(store, str)
        if is_url and not sources[name].build().supports_transactional_enqueue:
            continue  # In memory, each is a new one.
        if (other := names.setdefault(store if is_url else id(store), name)) != name:
            raise ConfigurationError(
                f"Shards {other!r} and {name!r} have the same store: "
                "give each a database or a schema of its own."
            )
    return sources


def _no_store() -> Store:
    raise ConfigurationError("An app with shards has no store of its own.")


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
