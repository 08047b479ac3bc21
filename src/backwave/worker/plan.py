"""What one worker is to do, worked out from an app's declarations before anything starts."""

import os
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager

from backwave.core.errors import ConfigurationError
from backwave.core.groups import WorkerGroup
from backwave.core.instants import SECOND, span
from backwave.core.records import Claimer
from backwave.jobs.app_context import AppContext
from backwave.store.rows import GroupPresence, Presence
from backwave.worker.attempts import WaitFor
from backwave.worker.maintenance import Announcing, MaintenanceTask, Purging, Reaping, Settling
from backwave.worker.observing import Delivering, Observer

_BATCH_BYTES = 128 * 2**20


class Plan:
    def __init__(
        self,
        app_context: AppContext,
        groups: Sequence[WorkerGroup],
        lifespan: Callable[[], AbstractAsyncContextManager[object]],
        observers: Sequence[Observer],
        schedules: Sequence[str],
        ticking: Callable[[int], MaintenanceTask],
    ) -> None:
        if not app_context.jobs:
            raise ConfigurationError(
                "The app has no jobs, so a worker would have nothing to run: declare one with "
                '@app.job("name"), and check that its module is imported.'
            )
        for job in app_context.jobs.values():
            job._codec  # noqa: B018 - An annotation that cannot be resolved raises here.
        self.app_context = app_context
        self.groups = tuple(groups)
        self.lifespan = lifespan
        self.observers = tuple(observers)
        self.claimer = Claimer(
            f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(4)}",
            {name: job._retry.max_attempts for name, job in app_context.jobs.items()},
        )
        self.ticking = ticking
        self._schedules = tuple(schedules)

    @property
    def max_batch(self) -> int:
        """The most jobs in one claim or report, however far the bounds on sizes were raised."""
        bounds = self.app_context.engine.bounds
        largest = max(bounds.max_payload_bytes, bounds.max_output_bytes)
        return min(bounds.max_claim_batch, _BATCH_BYTES // largest)

    def maintenance(self, wait_for: WaitFor) -> list[MaintenanceTask]:
        app_context = self.app_context
        poll = min(span(group.poll_interval, "poll_interval") for group in self.groups)
        lease = min(span(group.lease, "lease") for group in self.groups)
        kept = min(app_context.retention._spans().values())
        presence = Presence(
            self.claimer.worker,
            socket.gethostname(),
            os.getpid(),
            app_context.now(),
            tuple(GroupPresence(g.name, g.policy.queues, g.concurrency) for g in self.groups),
            tuple(self.claimer.max_attempts),
            self._schedules,
        )
        return [
            Reaping(app_context, min(poll, lease // 2)),
            Settling(app_context),
            Purging(app_context, min(max(kept // 2, poll), 5 * SECOND)),
            Announcing(app_context, presence),
            self.ticking(poll),
            *(
                Delivering(app_context, observer, poll, wait_for, lease)
                for observer in self.observers
            ),
        ]
