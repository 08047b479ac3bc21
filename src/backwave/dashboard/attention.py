"""What is stuck, and why: the top of the overview."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from backwave.core.states import JobState
from backwave.dashboard.desk import Desk
from backwave.dashboard.phrases import counted, length
from backwave.dashboard.visit import address
from backwave.monitor import Monitor, QueueInfo, WorkerInfo

BEHIND = timedelta(minutes=1)
"""A queue whose oldest due job has waited this long is pointed out."""
_UNCLAIMED = timedelta(seconds=5)
_NAMES_CHECKED = 3


@dataclass(frozen=True)
class Concern:
    severe: bool
    subject: str
    message: str
    address: str | None = None
    label: str = ""


def concerns(desk: Desk, queues: list[QueueInfo], workers: list[WorkerInfo]) -> list[Concern]:
    """The severe ones first."""
    found = [*filter(None, map(of_queue, queues)), *_of_names(desk, queues, workers)]
    for observer in desk.shared(desk.app.monitor.observers):
        if observer.most_tries > 1:
            backlog = counted(observer.backlog, "transition")
            message = f"is a failing observer, with {backlog} waiting. The workers' log says why."
            found.append(Concern(True, observer.name, message))
    return sorted(found, key=lambda concern: not concern.severe)


def of_queue(queue: QueueInfo) -> Concern | None:
    if queue.oldest_due_age is None:
        return None
    waiting = f"{counted(queue.due, 'job')} due, the oldest for {length(queue.oldest_due_age)}."
    if not queue.workers:
        why = "has no live worker"
    elif queue.paused:
        why = "is paused"
    elif queue.oldest_due_age < BEHIND:
        return None
    elif queue.limit and queue.counts[JobState.LEASED] >= queue.limit:
        why = f"is at its limit of {queue.limit:,}"
    elif queue.rate and queue.rate_per:
        why = f"is behind, at a rate of {queue.rate:,} per {length(queue.rate_per)}"
    else:
        why = "is behind"
    jobs = address("/jobs", state=JobState.PENDING, queue=queue.name)
    return Concern(not queue.workers, queue.name, f"{why}: {waiting}", jobs, "See the jobs")


def _of_names(desk: Desk, queues: list[QueueInfo], workers: list[WorkerInfo]) -> Iterator[Concern]:
    """Each check reads every unfinished job, so it waits until a served queue has stalled."""
    served = (queue for queue in queues if queue.workers and not queue.paused)
    if not any((queue.oldest_due_age or timedelta()) > _UNCLAIMED for queue in served):
        return
    known = {name for worker in workers for name in worker.names}
    unknown = [name for name in desk.shared(desk.app.monitor.known).names if name not in known]
    for name in unknown[:_NAMES_CHECKED]:
        if pending := desk.shared(_pending, desk.app.monitor, name):
            message = f"is a name that no live worker knows: {counted(pending, 'job')} waiting."
            jobs = address("/jobs", state=JobState.PENDING, name=name)
            yield Concern(True, name, message, jobs, "See the jobs")


def _pending(monitor: Monitor, name: str) -> int:
    return monitor.counts(name=name)[JobState.PENDING]
