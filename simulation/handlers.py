"""The application's code: handlers and an observer that misbehave, and own up to the ledger."""

import asyncio
from datetime import timedelta
from typing import Any

from greenlet import getcurrent

from backwave import (
    NotFound,
    PermanentFailure,
    RetryAfter,
    Snooze,
    StaleLease,
    StoreUnavailable,
    Transition,
    current_job,
)
from backwave.jobs.current import CurrentJob, attempt_of
from backwave.store import scripts
from simulation.checks.leases import DELAY
from simulation.ledger import Attempt, Job
from simulation.scenario import KINDS, Feature
from simulation.stories import Story
from simulation.timeline import EPOCH, MS, SECOND, fail
from simulation.world import World

_FAILING = ("raise", "raise", "raise", "snooze", "snooze", "retry_after", "permanent", "oversized")


class Handlers:
    def __init__(self, world: World, declared: dict[str, Any]) -> None:
        self._world = world
        self._declared = declared

    def plain(self, ticket: int) -> object:
        return self._work(ticket, interruptible=False)

    async def awaited(self, ticket: int) -> object:
        return self._work(ticket, interruptible=True)

    def observe(self, transition: Transition) -> None:
        world = self._world
        if world.stormy and world.random.random() < 0.15:
            world.timeline.sleep(world.random.randint(0, 800 * MS))
            world.ledger.seen["observer failed"] += 1
            raise RuntimeError("The observer failed.")
        at = (transition.at - EPOCH) // timedelta(microseconds=1)
        world.ledger.undelivered.discard(
            (transition.job_id, at, transition.state.value, transition.attempt)
        )

    def _work(self, ticket: int, interruptible: bool) -> object:
        world, current = self._world, current_job()
        job = world.ledger.jobs[current.id]
        _check_inputs(job, current, ticket)
        Story(world, current, self._declared).run()
        if world.random.random() < 0.2:
            current.progress(current.attempt)
        world.timeline.sleep(self._duration(job))
        if job.ticket.kills:
            world.ledger.seen["killed by a job"] += 1
            getcurrent().life.exit()
            world.timeline.sleep(0)
        if interruptible and current.cancelled:
            raise asyncio.CancelledError
        return self._end(current, world.ledger.attempts[current.id, current.attempt])

    def _duration(self, job: Job) -> int:
        random = self._world.random
        luck = random.random() if self._world.stormy and not job.ticket.kills else 1
        if luck < 0.12 or (luck < 0.4 and KINDS[job.ticket.name].timeout):
            return random.randint(SECOND, 5 * SECOND)
        return random.randint(0, 600 * MS if luck < 0.6 else 20 * MS)

    def _end(self, current: CurrentJob, attempt: Attempt) -> object:
        world, attempt.act = self._world, "return"
        if world.stormy and world.uses(Feature.FAILURES) and world.random.random() < 0.35:
            attempt.act = world.random.choice(_FAILING)
        elif world.stormy and world.uses(Feature.COMPLETE_IN) and world.random.random() < 0.3:
            attempt.act = world.random.choice(("complete", "complete", "roll_back"))
        match attempt.act:
            case "raise":
                raise ValueError("The handler failed.")
            case "snooze":
                raise Snooze(DELAY / SECOND)
            case "retry_after":
                raise RetryAfter(DELAY / SECOND)
            case "permanent":
                raise PermanentFailure("It can never work.")
            case "oversized":
                return "x" * world.scenario.bounds.max_output_bytes
            case "complete":
                self._complete(current, attempt)
            case "roll_back":
                # All that a rollback leaves of `complete_in`.
                attempt_of(current).lease.completing = True
        return current.attempt

    def _complete(self, current: CurrentJob, attempt: Attempt) -> None:
        getcurrent().is_deaf = True
        lease, app_context, worker = attempt_of(current)
        script = app_context.engine.completion(app_context.now(), worker, lease, current.attempt)
        try:
            scripts.run(script, None)
        except (StaleLease, StoreUnavailable):
            attempt.act = "fail to complete"
            raise
        self._world.ledger.seen["complete_in"] += 1
        self._world.timeline.sleep(self._world.random.randint(0, SECOND))


def _check_inputs(job: Job, current: CurrentJob, ticket: int) -> None:
    if ticket != job.latest.number:
        fail(f"{job} was given the arguments {ticket}, not its last, {job.latest.number}.")
    # An attempt that has lost its lease may find that the job has finished, and its parents gone.
    if not job.ticket.despite_parents and job.row.state == "leased":
        earned = {parent.row.id: parent.row.attempt for parent in job.parents}
        try:
            outputs = current.parent_outputs
        except (StoreUnavailable, NotFound) as error:
            # The read takes time, in which the job can finish elsewhere.
            if isinstance(error, NotFound) and job.row.state == "leased":
                fail(f"{job} could not read its parents' outputs: {error}")
            return
        if outputs != earned and job.row.state == "leased":
            fail(f"{job} read the outputs {outputs}, not {earned}.")
