"""What is stuck, and why: the top of the overview and of a queue's page."""

from dataclasses import dataclass
from datetime import timedelta

from backwave.core.instants import as_timedelta
from backwave.core.phrases import counted, length
from backwave.core.states import JobState
from backwave.dashboard.request import address
from backwave.monitor import Hold, ObserverInfo, Obstacle, QueueInfo
from backwave.monitor.holds import Survey

BEHIND = timedelta(minutes=1)
"""A queue whose oldest due job has waited this long is pointed out."""
TONES = ("severe", "warning", "calm")

_EXPLAINED = 12
"""How many of the queues that are behind the overview looks into, as each costs a few reads."""
_SEVERE = {
    Obstacle.UNSERVED_QUEUE,
    Obstacle.UNKNOWN_NAME,
    Obstacle.LEASE_EXPIRED,
    Obstacle.OVER_BUDGET,
    Obstacle.OLD_WORKERS,
}


@dataclass(frozen=True)
class Line:
    message: str
    address: str | None = None
    label: str = ""


@dataclass(frozen=True)
class Concern:
    tone: str
    subject: str
    summary: Line
    reasons: tuple[Line, ...] = ()


def of_queues(survey: Survey, now: int, queues: list[QueueInfo]) -> list[Concern]:
    """Only those that need someone, longest wait first."""
    found, left = [], _EXPLAINED
    for queue in sorted(queues, key=lambda each: -(each.oldest_due_age or timedelta())):
        holds = [each for each in survey.stoppages(queue.name) if _is_pressing(each, queue)]
        if _is_behind(survey, now, queue):
            left -= 1
            delays = survey.delays(queue.name) if left >= 0 else None
            found.append(_concern(queue, holds, delays, is_behind=True))
        elif holds:
            found.append(_concern(queue, holds, [], is_behind=False))
    return found


def of_queue(survey: Survey, now: int, queue: QueueInfo) -> list[Concern]:
    """Every reason, pressing or not."""
    holds, delays = survey.stoppages(queue.name), survey.delays(queue.name)
    is_behind = _is_behind(survey, now, queue)
    return [_concern(queue, holds, delays, is_behind)] if holds or delays or is_behind else []


def of_observers(observers: list[ObserverInfo]) -> list[Concern]:
    message = "is a failing observer, with {} waiting. The workers' log says why."
    return [
        Concern("severe", each.name, Line(message.format(counted(each.backlog, "transition"))))
        for each in observers
        if each.most_tries > 1
    ]


def _is_pressing(hold: Hold, queue: QueueInfo) -> bool:
    if hold.obstacle is Obstacle.UNSERVED_QUEUE and queue.counts[JobState.LEASED]:
        return True
    return bool(hold.due) or hold.obstacle is Obstacle.LEASE_EXPIRED


def _is_behind(survey: Survey, now: int, queue: QueueInfo) -> bool:
    runnable = survey.runnable(queue.name)
    return bool(runnable) and as_timedelta(now - runnable[0].first_due_at) >= BEHIND


def _concern(
    queue: QueueInfo, holds: list[Hold], delays: list[Hold] | None, is_behind: bool
) -> Concern:
    """`delays` is None if they were not looked for."""
    pressing = [each for each in holds if _is_pressing(each, queue)]
    reasons = [*map(_line, [*holds, *(delays or ())])]
    if delays is None:
        reasons.append(Line("", address("/queue", name=queue.name), "See what holds them"))
    elif is_behind and not (delays or queue.paused):
        reasons.append(Line("No limit, budget or key holds them at this moment."))
    is_severe = any(each.obstacle in _SEVERE for each in [*pressing, *(delays or ())])
    tone = "severe" if is_severe else "warning" if pressing or is_behind else "calm"
    return Concern(tone, queue.name, _summary(queue), tuple(reasons))


def _summary(queue: QueueInfo) -> Line:
    if queue.oldest_due_age is not None:
        message = (
            f"has {counted(queue.due, 'job')} due, the oldest for {length(queue.oldest_due_age)}."
        )
        return Line(
            message, address("/jobs", state=JobState.PENDING, queue=queue.name), "See the jobs"
        )
    if leased := queue.counts[JobState.LEASED]:
        jobs = address("/jobs", state=JobState.LEASED, queue=queue.name)
        return Line(f"has {counted(leased, 'job')} leased.", jobs, "See the jobs")
    return Line("has no job due.")


def _line(hold: Hold) -> Line:
    if hold.name is not None:
        jobs = address("/jobs", state=JobState.PENDING, queue=hold.queue, name=hold.name)
        return Line(hold.message, jobs, f"See its {counted(hold.jobs or 0, 'job')}")
    if hold.job_ids:
        return Line(hold.message, f"/jobs/{hold.job_ids[0]}", f"See job {hold.job_ids[0]}")
    return Line(hold.message)
