"""A worker's plan, which is worked out from an app's declarations before anything starts."""

import copy
import os
import secrets
import socket
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol

from backwave.core.attempts import HeldLease
from backwave.core.errors import ConfigurationError
from backwave.core.groups import WorkerGroup
from backwave.core.instants import SECOND, span
from backwave.core.queue_patterns import QueuePatterns
from backwave.core.records import SERVES_SHARDS, Claimer
from backwave.core.settings import retention_spans
from backwave.jobs.app_context import AppContext
from backwave.jobs.current import Around
from backwave.store.migrations import SCHEMA_VERSION
from backwave.store.rows import GroupPresence, Presence
from backwave.worker.isolation_settings import Isolation
from backwave.worker.lifespans import OpenLifespan
from backwave.worker.maintenance import Announcing, MaintenanceTask, Purging, Reaping, Settling
from backwave.worker.observing import Delivering, Observer

_BATCH_BYTES = 128 * 2**20


class WaitFor(Protocol):
    """Blocks a thread on an awaitable that runs on the handlers' loop, as part of `lease`'s job."""

    def __call__(self, awaitable: Awaitable[Any], lease: HeldLease | None = None, /) -> Any: ...


class Limits(MaintenanceTask, Protocol):
    """Keeps the store's limits as the app declares them."""

    fingerprints: tuple[str, ...]

    def apply(self) -> None: ...


class Plan:
    def __init__(
        self,
        app_context: AppContext,
        groups: Sequence[WorkerGroup],
        lifespan: OpenLifespan,
        around: Sequence[Around],
        observers: Sequence[Observer],
        schedules: Sequence[str],
        ticking: Callable[[int], MaintenanceTask],
        limits: Limits,
        isolation: Isolation,
    ) -> None:
        if not app_context.jobs:
            raise ConfigurationError(
                "The app has no jobs, so a worker would have nothing to run: declare one with "
                '@app.job("name"), and check that its module is imported.'
            )
        for spec in app_context.jobs.values():
            spec.codec  # noqa: B018 - An annotation that cannot be resolved raises here.
        self.app_context = app_context
        self.groups = tuple(groups)
        self.lifespan = lifespan
        self.around = around
        self.observers = tuple(observers)
        self.claimer = Claimer(
            f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}"
            + SERVES_SHARDS * bool(app_context.shards),
            {name: spec.retry.max_attempts for name, spec in app_context.jobs.items()},
        )
        self.ticking = ticking
        self.limits = limits
        self.isolation = isolation
        self.isolated = {name for name, spec in app_context.jobs.items() if isolation.covers(spec)}
        """The wire names that a real worker runs in children."""
        self.shards: dict[str, Plan] = {}
        """For an app with shards, the plan for each that this worker serves."""
        self.schedules = tuple(schedules)

    def add_shard(
        self,
        app_context: AppContext,
        schedules: Sequence[str],
        ticking: Callable[[int], MaintenanceTask],
        limits: Limits,
    ) -> None:
        plan = self.shards[app_context.shard or ""] = copy.copy(self)
        plan.app_context, plan.ticking, plan.limits = app_context, ticking, limits
        plan.shards, plan.schedules = {}, tuple(schedules)

    def each_store(self) -> list["Plan"]:
        return list(self.shards.values()) or [self]

    @property
    def is_mixed(self) -> bool:
        """Whether some of its jobs are isolated, and some are not."""
        return 0 < len(self.isolated) < len(self.claimer.max_attempts)

    @property
    def max_batch(self) -> int:
        """The most jobs in one claim or report, however far the bounds on sizes were raised."""
        bounds = self.app_context.engine.bounds
        largest = max(bounds.max_payload_bytes, bounds.max_output_bytes)
        return min(bounds.max_claim_batch, _BATCH_BYTES // largest)

    @property
    def children(self) -> int:
        """More than there are slots could never be busy."""
        return min(self.isolation.count, sum(group.concurrency for group in self.groups))

    @property
    def shortest_poll(self) -> int:
        return min(span(group.poll_interval, "poll_interval") for group in self.groups)

    @property
    def shortest_lease(self) -> int:
        return min(span(group.lease, "lease") for group in self.groups)

    def maintenance(self, wait_for: WaitFor, slower: int = 1) -> list[MaintenanceTask]:
        poll, lease = self.shortest_poll, self.shortest_lease
        return [
            *self.housekeeping(slower),
            self.limits,
            *(
                Delivering(self.app_context, each, slower * poll, wait_for, lease)
                for each in self.observers
            ),
        ]

    def housekeeping(self, slower: int = 1) -> list[MaintenanceTask]:
        """The maintenance that runs none of the application's code. `slower` spaces its polls."""
        app_context, poll, lease = self.app_context, self.shortest_poll, self.shortest_lease
        kept = min(retention_spans(app_context.retention).values())
        presence = Presence(
            self.claimer.worker,
            socket.gethostname(),
            os.getpid(),
            app_context.now(),
            tuple(map(_presence, self.groups)),
            tuple(self.claimer.max_attempts),
            self.schedules,
            self.limits.fingerprints,
            tuple(sorted(self.isolated)),
            self.children if self.isolated else 0,
            SCHEMA_VERSION,
        )
        return [
            Reaping(app_context, slower * min(poll, lease // 2)),
            Settling(app_context),
            Purging(app_context, min(slower, 10) * min(max(kept // 2, poll), 5 * SECOND)),
            Announcing(app_context, presence),
            self.ticking(slower * poll),
        ]


def _presence(group: WorkerGroup) -> GroupPresence:
    patterns = QueuePatterns(group.policy.queues)
    return GroupPresence(group.name, tuple(patterns.names), group.concurrency, patterns.regexes)
