"""`/metrics`: the store as it stands, for Prometheus."""

from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta

from prometheus_client import CollectorRegistry, Metric
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector
from starlette.responses import Response

from backwave.app import App
from backwave.dashboard.context import PageContext
from backwave.dashboard.replies import respond
from backwave.monitor import BudgetInfo, Monitor, QueueInfo
from backwave.monitor.surveys import survey

_PATIENCE = 3
"""Seconds. Prometheus gives up on a whole scrape after 10."""

_OF_QUEUE: dict[str, tuple[str, Callable[[QueueInfo], float | None]]] = {
    "queue_due_jobs": ("Pending jobs whose time has come.", lambda queue: queue.due),
    "queue_oldest_due_age_seconds": (
        "How long the oldest due job has waited; 0 if none is due.",
        lambda queue: (queue.oldest_due_age or timedelta()).total_seconds(),
    ),
    "queue_paused": ("1 if the queue is paused.", lambda queue: queue.paused),
    "queue_limit": ("The most jobs that may run at once, where set.", lambda queue: queue.limit),
    "queue_fair": ("1 where the queue serves its keys in turn.", lambda queue: queue.fair or None),
    "queue_rate_per_second": (
        "The most starts in a second, where a rate is set.",
        lambda queue: _per_second(queue.rate, queue.rate_per),
    ),
    "queue_key_rate_per_second": (
        "The most starts in a second for each limit key, where a key rate is set.",
        lambda queue: _per_second(queue.key_rate, queue.key_rate_per),
    ),
    "queue_overrides": (
        "Declared settings that an operator has overridden, where there are any.",
        lambda queue: len(queue.overrides) or None,
    ),
    "queue_workers": ("Live workers that serve the queue.", lambda queue: len(queue.workers)),
}
_OF_BUDGET: dict[str, tuple[str, Callable[[BudgetInfo], float | None]]] = {
    "budget_amount": ("The most that may be spent in a period.", lambda budget: budget.amount),
    "budget_period_seconds": (
        "A budget's period.",
        lambda budget: budget.per.total_seconds() if budget.per else None,
    ),
    "budget_spent": ("What was spent in the last period.", lambda budget: budget.spent),
    "budget_overridden": (
        "1 where an operator has overridden the code's budget.",
        lambda budget: len(budget.overrides) or None,
    ),
}


def scrape(context: PageContext) -> Response:
    registry = CollectorRegistry()
    app = context.app
    registry.register(_Shards(app) if app.shards else _Store(app.monitor))
    encode, kind = choose_encoder(context.request.headers.get("accept", ""))
    return respond(encode(registry), 200, kind)


class _Store(Collector):
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        queues, workers = self._monitor.queues(), self._monitor.workers()
        counts = [((q.name, state.value), n) for q in queues for state, n in q.counts.items()]
        yield _gauge("jobs", "Stored jobs.", ["queue", "state"], counts)
        for name, (meaning, read) in _OF_QUEUE.items():
            yield _gauge(name, meaning, ["queue"], [((q.name,), read(q)) for q in queues])
        expired = self._monitor.expired(timedelta(minutes=5))
        lately = [((q.name,), expired.get(q.name, 0)) for q in queues]
        yield _gauge(
            "queue_expired_jobs", "Jobs that expired in the last 5 minutes.", ["queue"], lately
        )
        budgets = self._monitor.budgets()
        for name, (meaning, measure) in _OF_BUDGET.items():
            yield _gauge(name, meaning, ["budget"], [((b.name,), measure(b)) for b in budgets])
        yield _gauge("workers", "Live worker processes.", [], [((), len(workers))])
        slots = sum(worker.concurrency for worker in workers)
        yield _gauge("worker_slots", "How many jobs the live workers can hold.", [], [((), slots)])
        backlogs = [((each.name,), each.backlog) for each in self._monitor.observers()]
        yield _gauge("observer_backlog", "Transitions yet to be delivered.", ["observer"], backlogs)


class _Shards(Collector):
    """Each shard's metrics, with a `shard` label. One that does not answer has only `shard_up`."""

    def __init__(self, app: App) -> None:
        self._stores = {name: _Store(app.shard(name).monitor) for name in app.shards}

    def collect(self) -> Iterator[Metric]:
        answers = survey(self._stores, lambda store: [*store.collect()], patience=_PATIENCE)
        up = [((name,), isinstance(answer, list)) for name, answer in answers.items()]
        yield _gauge("shard_up", "1 if the shard answers, and is migrated.", ["shard"], up)
        merged: dict[str, Metric] = {}
        for name, answer in answers.items():
            for family in answer if isinstance(answer, list) else ():
                samples, family.samples = family.samples, []
                merged.setdefault(family.name, family).samples += (
                    each._replace(labels={"shard": name, **each.labels}) for each in samples
                )
        yield from merged.values()


def _per_second(rate: int | None, per: timedelta | None) -> float | None:
    return rate / per.total_seconds() if rate and per else None


def _gauge(
    name: str,
    meaning: str,
    labels: list[str],
    samples: Iterable[tuple[tuple[str, ...], float | None]],
) -> Metric:
    family = GaugeMetricFamily(f"backwave_{name}", meaning, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, value)
    return family
