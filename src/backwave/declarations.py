"""What an app declares besides its jobs, and the plan of a worker that follows from it all."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Any

from backwave.core.errors import ConfigurationError
from backwave.core.groups import WorkerGroup, choose_groups
from backwave.core.instants import Duration
from backwave.core.settings import HistoryPolicy
from backwave.core.ticks import CatchUp, Definition
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call, shard_of
from backwave.jobs.current import Around
from backwave.limits.applying import Applying
from backwave.limits.declaring import DeclaredLimits
from backwave.schedules.declaring import check_name, check_size, define
from backwave.schedules.ticking import Ticking
from backwave.worker.isolation_settings import Isolation
from backwave.worker.lifespans import OpenLifespan
from backwave.worker.observing import Observer
from backwave.worker.plan import Plan


@dataclass(eq=False)
class Declarations:
    app_context: AppContext
    groups: Sequence[WorkerGroup] | None
    lifespan: OpenLifespan
    isolation: Isolation
    around: list[Around] = field(default_factory=list)
    observers: dict[str, Observer] = field(default_factory=dict)
    schedules: dict[str, Definition] = field(default_factory=dict)
    """Those that tick on every store."""
    shard_schedules: dict[str, dict[str, Definition]] = field(default_factory=dict)
    limits: DeclaredLimits = field(default_factory=DeclaredLimits)
    queues: list[str] = field(default_factory=list)
    """Served by the default group, besides the queues of the jobs, schedules and limits."""

    def add_observer(self, observer: Observer) -> None:
        name = observer.name
        if self.observers.setdefault(name, observer) is not observer:
            raise ConfigurationError(f"Two observers are named {name!r}: rename one of them.")
        self.app_context.subscriptions.append(observer.subscription)

    def add_schedule(
        self,
        name: str,
        when: str | Duration,
        call: Call,
        timezone: str | tzinfo,
        catch_up: CatchUp,
        overlap: bool,
    ) -> None:
        name = check_name(name)
        definition = define(name, when, call, timezone, catch_up, overlap)
        own = self.shard_schedules
        if (shard := shard_of(call)) is not None:
            self.app_context.named(shard)
        rivals = own.values() if shard is None else [own[shard]]
        if any(name in declared for declared in (self.schedules, *rivals)):
            raise ConfigurationError(f"Two schedules are named {name!r}: rename one.")
        (self.schedules if shard is None else own[shard])[name] = definition

    def schedules_on(self, shard: str | None) -> Mapping[str, Definition]:
        if shard is None:
            return self.schedules
        return ChainMap(self.shard_schedules.setdefault(shard, {}), self.schedules)

    def plan(
        self,
        only: Sequence[str] = (),
        queues: Sequence[str] = (),
        shards: Sequence[str] = (),
        **settings: Any,
    ) -> Plan:
        """A worker for `only` these groups, on these `queues` and `shards`, with these settings."""
        app_context = self.app_context
        stores = [app_context.named(name) for name in shards] or app_context.each_store()
        if self.observers and any(each.store.history is HistoryPolicy.OFF for each in stores):
            raise ConfigurationError(
                f"Observer {next(iter(self.observers))!r} would get no transitions, because the "
                "store's history is OFF: set it to TRANSITIONS or higher."
            )
        declared = [spec.queue for spec in app_context.jobs.values()]
        for schedules in (self.schedules, *self.shard_schedules.values()):
            declared += [each.options.queue for each in schedules.values()]
        groups = choose_groups(
            self.groups, [*declared, *self.limits.queues, *self.queues], only, queues
        )
        plan = Plan(
            app_context,
            [replace(group, **settings) for group in groups],
            self.lifespan,
            self.around,
            list(self.observers.values()),
            *self._of_store(app_context),
            self.isolation,
        )
        for shard in stores if app_context.shards else ():
            plan.add_shard(shard, *self._of_store(shard))
        return plan

    def _of_store(
        self, app_context: AppContext
    ) -> tuple[list[str], Callable[[int], Ticking], Applying]:
        schedules = self.schedules_on(app_context.shard)

        def ticking(interval: int) -> Ticking:
            for name, definition in schedules.items():
                check_size(name, definition, app_context.engine.bounds, app_context.budgets)
            return Ticking(app_context, schedules, interval)

        return list(schedules), ticking, Applying(app_context, self.limits)
