"""Turning a reader's rows into the monitor's records."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import timedelta
from itertools import groupby

from backwave.core import views
from backwave.core.instants import as_datetime, as_timedelta, optional_datetime
from backwave.core.plain_codec import decode_context, decode_plain, decode_progress
from backwave.core.queue_patterns import entry_of
from backwave.core.states import JobState, Stage
from backwave.jobs.app_context import AppContext
from backwave.limits import stored
from backwave.store.actions import ActionRow
from backwave.store.durable import END_OF_TIME
from backwave.store.reader_rows import (
    ActivityRow,
    BudgetSettings,
    Depth,
    JobRow,
    KeyRow,
    QueueSettings,
    StepCount,
    Total,
)
from backwave.store.rows import Entry, Presence

_NOT_PENDING = {Stage.AWAITING_PARENTS: JobState.AWAITING_PARENTS, Stage.LEASED: JobState.LEASED}
_WORST_FIRST = (JobState.DEAD_LETTERED, JobState.CANCELLED, JobState.SUCCEEDED)


def state_of(stage: Stage) -> JobState:
    return _NOT_PENDING.get(stage, JobState.PENDING)


def job(row: JobRow, app_context: AppContext) -> views.JobInfo:
    """From a row that was read whole. `listed.job` takes any other."""
    return views.JobInfo(
        id=row.id,
        name=row.name,
        queue=row.queue,
        state=row.state,
        attempt=row.attempt,
        failures=row.failures,
        arguments=decode_plain(row.payload),
        output=app_context.decode_output(row.name, row.output),
        error=row.error,
        tags=row.tags or (),
        parents=row.parents or (),
        context=decode_context(row.context),
        progress=decode_progress(row.progress),
        enqueued_at=as_datetime(row.enqueued_at),
        due_at=as_datetime(row.due_at),
        scheduled_for=optional_datetime(row.scheduled_for),
        started_at=optional_datetime(row.started_at),
        finished_at=optional_datetime(row.finished_at),
        worker=row.worker,
        lease_expires_at=optional_datetime(row.lease_expires),
        cancel_requested=row.cancel_requested,
        workflow_id=row.workflow_id,
        unique_key=row.unique_key,
        limit_key=row.limit_key,
        order_key=row.order_key,
        priority=row.priority,
        cost=decode_plain(row.cost or "{}"),
        expires_at=optional_datetime(row.expires_at),
        gathered_by=row.spawner,
        has_due_time=row.due_at != END_OF_TIME,
        shard=app_context.chosen().shard,
    )


def transitions(
    shard: str | None, job_id: int, name: str, queue: str, entries: list[Entry]
) -> list[views.Transition]:
    return [
        views.Transition(
            job_id=job_id,
            name=name,
            queue=queue,
            state=entry.state,
            at=as_datetime(entry.at),
            attempt=entry.attempt,
            cause=entry.cause,
            detail=entry.detail,
            shard=shard,
        )
        for entry in entries
    ]


def worker(presence: Presence, running: int) -> views.WorkerInfo:
    return views.WorkerInfo(
        id=presence.id,
        host=presence.host,
        pid=presence.pid,
        started_at=as_datetime(presence.started_at),
        groups=tuple(group.name for group in presence.groups),
        queues=tuple(sorted({queue for group in presence.groups for queue in group.queues})),
        names=tuple(sorted(presence.names)),
        concurrency=sum(group.concurrency for group in presence.groups),
        running=running,
        patterns=tuple(sorted({entry_of(x) for group in presence.groups for x in group.patterns})),
    )


def queues(
    now: int,
    depths: Iterable[Depth],
    totals: list[Total],
    rules: dict[str, QueueSettings],
    workers: list[views.WorkerInfo],
) -> list[views.QueueInfo]:
    counts: dict[str, dict[JobState, int]] = defaultdict(lambda: dict.fromkeys(JobState, 0))
    due: dict[str, list[Depth]] = defaultdict(list)
    for total in totals:
        counts[total.queue][total.state] += total.jobs
    for depth in depths:
        counts[depth.queue][state_of(depth.stage)] += depth.jobs
        if depth.due and depth.stage not in _NOT_PENDING:
            due[depth.queue].append(depth)
    serving: dict[str, set[str]] = defaultdict(set)
    for each in workers:
        for name in each.queues:
            serving[name].add(each.id)
    for each in workers:
        for name in filter(each.serves, {*counts, *rules, *serving} if each.patterns else ()):
            serving[name].add(each.id)

    def queue(settings: QueueSettings) -> views.QueueInfo:
        name = settings.name
        oldest = min((depth.first_due_at for depth in due[name]), default=None)
        return views.QueueInfo(
            name=name,
            counts=counts[name],
            due=sum(depth.due for depth in due[name]),
            oldest_due_at=optional_datetime(oldest),
            oldest_due_age=None if oldest is None else as_timedelta(now - oldest),
            paused=settings.paused,
            limit=settings.job_limit,
            key_limit=settings.key_limit,
            rate=settings.rate,
            rate_per=as_timedelta(settings.rate_per) if settings.rate_per else None,
            workers=tuple(sorted(serving[name])),
            key_rate=settings.key_rate,
            key_rate_per=as_timedelta(settings.key_rate_per) if settings.key_rate_per else None,
            fair=settings.fair,
            overrides=_overrides(settings),
        )

    return [
        queue(rules.get(name, QueueSettings(name))) for name in sorted({*counts, *rules, *serving})
    ]


def key_backlog(now: int, row: KeyRow) -> views.KeyBacklog:
    age = None if row.first_due_at is None else as_timedelta(now - row.first_due_at)
    return views.KeyBacklog(
        key=row.key, waiting=row.waiting, due=row.due, running=row.running, oldest_due_age=age
    )


def action(row: ActionRow) -> views.ActionInfo:
    return views.ActionInfo(
        id=row.id,
        at=as_datetime(row.at),
        operator=row.operator,
        source=row.source,
        subject=row.subject,
        description=row.description,
        outcome=row.outcome,
        progress=None if row.total is None else (row.done or 0, row.total),
        updated_at=as_datetime(row.updated_at),
    )


def budgets(settings: dict[str, BudgetSettings], spent: Counter[str]) -> list[views.BudgetInfo]:
    return [
        views.BudgetInfo(
            name=name,
            amount=budget.amount,
            per=as_timedelta(budget.per) if budget.per else None,
            spent=spent[name],
            overrides=_overrides(budget),
        )
        for name, budget in sorted(settings.items())
        if budget.amount or budget.declared
    ]


def _overrides(row: stored.Row) -> tuple[views.Override, ...]:
    declared, overrides = stored.record_of(row).values, []
    for setting in stored.overridden(row):
        value, *per = (declared[column] for column in stored.SETTINGS[type(row)][setting])
        overrides.append(views.Override(setting, value, *map(as_timedelta, per)))
    return tuple(overrides)


def activity(stretch: ActivityRow) -> views.Activity:
    # A claimer whose clock is behind the enqueuer's can make a wait negative.
    waited = timedelta(milliseconds=max(0, stretch.waited))
    return views.Activity(
        at=as_datetime(stretch.at),
        succeeded=stretch.succeeded,
        dead_lettered=stretch.dead_lettered,
        cancelled=stretch.cancelled,
        failures=stretch.failures,
        mean_wait=waited / stretch.attempts if stretch.attempts else None,
    )


def workflows(rows: list[StepCount]) -> list[views.WorkflowInfo]:
    return [_workflow([*own]) for _, own in groupby(rows, lambda row: row.workflow_id)]


def _workflow(rows: list[StepCount]) -> views.WorkflowInfo:
    steps = {row.state: row.steps for row in rows}
    finished = all(state.is_final for state in steps)
    return views.WorkflowInfo(
        id=rows[0].workflow_id,
        name=rows[0].name,
        state=min(steps, key=_WORST_FIRST.index) if finished else JobState.PENDING,
        enqueued_at=as_datetime(min(row.enqueued_at for row in rows)),
        counts=dict.fromkeys(JobState, 0) | steps,
    )
