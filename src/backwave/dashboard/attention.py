"""What is stuck, and why: the top of the overview."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from backwave.core.phrases import allowance, counted, length
from backwave.core.states import JobState
from backwave.dashboard.context import PageContext
from backwave.dashboard.request import address
from backwave.monitor import QueueInfo, WorkerInfo

BEHIND = timedelta(minutes=1)
"""A queue whose oldest due job has waited this long is pointed out."""
_UNCLAIMED = timedelta(seconds=5)


@dataclass(frozen=True)
class Concern:
    severe: bool
    subject: str
    message: str
    address: str | None = None
    label: str = ""


def concerns(
    context: PageContext, queues: list[QueueInfo], workers: list[WorkerInfo]
) -> list[Concern]:
    """The severe ones first."""
    found = [*filter(None, map(of_queue, queues)), *_of_names(context, queues, workers)]
    for observer in context.shared(context.app.monitor.observers):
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
        why = f"is behind, at a rate of {allowance(queue.rate, queue.rate_per)}"
    elif queue.key_rate and queue.key_rate_per:
        why = (
            f"is behind, at a rate of {allowance(queue.key_rate, queue.key_rate_per)} for each key"
        )
    else:
        why = "is behind"
    jobs = address("/jobs", state=JobState.PENDING, queue=queue.name)
    return Concern(not queue.workers, queue.name, f"{why}: {waiting}", jobs, "See the jobs")


def _of_names(
    context: PageContext, queues: list[QueueInfo], workers: list[WorkerInfo]
) -> Iterator[Concern]:
    """This reads every unfinished job again, so it waits until a served queue has stalled."""
    stalled = {
        queue.name: {name for each in workers if each.serves(queue.name) for name in each.names}
        for queue in queues
        if queue.workers and not queue.paused and (queue.oldest_due_age or timedelta()) > _UNCLAIMED
    }
    for name, queue in context.shared(context.app.monitor.known).unfinished if stalled else ():
        if queue in stalled and name not in stalled[queue]:
            message = f"is a name that no live worker of queue {queue!r} knows, so its jobs wait."
            jobs = address("/jobs", state=JobState.PENDING, queue=queue, name=name)
            yield Concern(True, name, message, jobs, "See the jobs")
