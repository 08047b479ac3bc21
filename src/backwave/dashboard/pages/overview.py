"""The overview, of one store or of every shard, and what a queue's page shares with it."""

from dataclasses import dataclass
from datetime import timedelta

import msgspec

from backwave.core.instants import as_timedelta
from backwave.core.states import JobState, Stage
from backwave.dashboard import attention
from backwave.dashboard.context import PageContext
from backwave.dashboard.replies import Page
from backwave.monitor import Activity, BudgetInfo, Monitor, QueueInfo, WorkerInfo, showing
from backwave.monitor.holds import Survey
from backwave.store.reader_rows import Cohort

RANGES = {
    "15m": (timedelta(minutes=15), timedelta(minutes=1)),
    "1h": (timedelta(hours=1), timedelta(minutes=1)),
    "6h": (timedelta(hours=6), timedelta(minutes=5)),
    "24h": (timedelta(hours=24), timedelta(minutes=20)),
}
MAX_ROWS = 200


@dataclass(frozen=True)
class Leases:
    running: int = 0
    expired: int = 0
    longest: timedelta | None = None


class Standing:
    """One store's queues. All but the count of its unfinished jobs is read afresh."""

    def __init__(self, context: PageContext) -> None:
        reader, self.now = context.reader, context.app_context.now()
        self.workers = context.client.monitor.workers()
        totals, cohorts = reader.totals(), context.cohorts()
        self.survey = Survey(reader, self.now, cohorts)
        rules = self.survey.around.rules
        self.queues = showing.queues(self.now, cohorts, totals, rules, self.workers)
        self._leased: dict[str, list[Cohort]] = {}
        for cohort in cohorts:
            if cohort.stage is Stage.LEASED:
                self._leased.setdefault(cohort.queue, []).append(cohort)

    def leases(self, queue: QueueInfo) -> Leases:
        leased = self._leased.get(queue.name, [])
        expired = sum(each.due for each in leased)
        start = min((each.first_due_at for each in leased if not each.due), default=None)
        longest = None if start is None else as_timedelta(self.now - start)
        return Leases(queue.counts[JobState.LEASED] - expired, expired, longest)


@dataclass(frozen=True)
class _Part:
    queues: list[tuple[QueueInfo, Leases]]
    workers: list[WorkerInfo]
    budgets: list[BudgetInfo]
    concerns: list[attention.Concern]
    steps: list[Activity]


def overview(context: PageContext) -> Page:
    over = context.request.choice("over", RANGES, "1h")

    def read(one: PageContext) -> _Part:
        monitor = one.client.monitor
        budgets, steps = monitor.budgets(), one.shared(activity, monitor, None, over)
        failing, standing = attention.of_observers(one.shared(monitor.observers)), Standing(one)
        return _Part(
            [(queue, standing.leases(queue)) for queue in standing.queues],
            standing.workers,
            budgets,
            attention.of_queues(standing.survey, standing.now, standing.queues) + failing,
            steps,
        )

    parts = context.each(read)
    queues = [(shard, *each) for shard, part in parts.items() for each in part.queues]
    deepest = sorted(queues, key=lambda each: -each[1].due)[:MAX_ROWS]
    concerns = [(shard, each) for shard, part in parts.items() for each in part.concerns]
    workers: dict[str, list[tuple[str | None, WorkerInfo]]] = {}
    for shard, part in parts.items():
        for worker in part.workers:
            workers.setdefault(worker.id, []).append((shard, worker))
    return Page(
        "overview.html",
        {
            "queues": sorted(deepest, key=lambda each: (each[1].name, each[0] or "")),
            "more_queues": len(queues) - len(deepest),
            "workers": [*workers.values()],
            "budgets": [(shard, each) for shard, part in parts.items() for each in part.budgets],
            "totals": totals([each[1:] for each in queues]),
            "concerns": sorted(concerns, key=lambda each: attention.TONES.index(each[1].tone)),
            **charts(over, [part.steps for part in parts.values()]),
        },
    )


def totals(queues: list[tuple[QueueInfo, Leases]]) -> dict[str, object]:
    """For the tiles."""
    return {
        **{state: sum(queue.counts[state] for queue, _ in queues) for state in JobState},
        "due": sum(queue.due for queue, _ in queues),
        "running": sum(leases.running for _, leases in queues),
        "expired": sum(leases.expired for _, leases in queues),
        "longest": max(filter(None, (leases.longest for _, leases in queues)), default=None),
    }


def activity(monitor: Monitor, queue: str | None, over: str) -> list[Activity]:
    return monitor.activity(queue, over=RANGES[over][0], step=RANGES[over][1])


def charts(over: str, of_stores: list[list[Activity]]) -> dict[str, object]:
    by_time: dict[float, list[Activity]] = {}
    for step in sorted((step for own in of_stores for step in own), key=lambda step: step.at):
        by_time.setdefault(step.at.timestamp(), []).append(step)
    steps = by_time.values()
    series = {
        "at": [*by_time],
        "succeeded": [sum(x.succeeded for x in each) for each in steps],
        "failures": [sum(x.failures for x in each) for each in steps],
        "dead": [sum(x.dead_lettered for x in each) for each in steps],
        "wait": (waits := [*map(_mean_wait, steps)]),
    }
    last_wait = next((timedelta(seconds=x) for x in reversed(waits) if x is not None), None)
    encoded = msgspec.json.encode(series).decode()
    return {
        "ranges": RANGES,
        "over": over,
        "series": series,
        "encoded_series": encoded,
        "last_wait": last_wait,
    }


def _mean_wait(steps: list[Activity]) -> float | None:
    """Over shards, weighted by the jobs that finished in each."""
    waits = [
        (step.mean_wait.total_seconds(), step.succeeded + step.dead_lettered or 1)
        for step in steps
        if step.mean_wait is not None
    ]
    return sum(wait * jobs for wait, jobs in waits) / sum(x[1] for x in waits) if waits else None
