"""Sending an enqueue to the caller's transaction, or to the store's shared commit."""

import asyncio
import functools
from collections.abc import Awaitable, Sequence

from backwave.core.enqueue_status import REFUSALS
from backwave.core.enqueues import WorkflowHead
from backwave.core.errors import EnqueueRefused
from backwave.core.results import EnqueueResult
from backwave.jobs import costs, routing, telemetry
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call
from backwave.jobs.destination import Destination
from backwave.store.admission import Submission
from backwave.store.base import ambient_transaction


def submit(
    app_context: AppContext,
    calls: Sequence[Call],
    tx: object,
    workflow: WorkflowHead | None = None,
) -> Submission:
    if app_context.shards or type(tx) is Destination:
        return routing.send(app_context, tx, functools.partial(_submit, calls, workflow))
    return _submit(calls, workflow, app_context, tx)


def asubmit(
    app_context: AppContext,
    calls: Sequence[Call],
    tx: object,
    workflow: WorkflowHead | None = None,
) -> Awaitable[Submission]:
    if app_context.shards or type(tx) is Destination:
        return routing.asend(app_context, tx, functools.partial(_asubmit, calls, workflow))
    return _asubmit(calls, workflow, app_context, tx)


def _submit(
    calls: Sequence[Call], workflow: WorkflowHead | None, app_context: AppContext, tx: object
) -> Submission:
    engine = app_context.engine
    if tx is None:
        tx = ambient_transaction(app_context.store)
    budgets = app_context.budgets and costs.exceeded(app_context.budgets, calls)
    if budgets:
        budgets = costs.unstored(app_context, budgets, tx)
    with telemetry.sending(calls) as trace:
        origin = app_context.origin(trace)
        submission = Submission(calls, origin, engine.bounds, workflow, budgets, app_context.shard)
        while batch := submission.batch:
            if tx is None:
                admitted = engine.writer.write(origin.at, batch)
            else:
                admitted = engine.enlist(origin.at, batch, tx)
            submission.take(admitted)
        if submission.refusal and app_context.raises_refusals and not workflow:
            _raise_first_refusal(calls, submission.results)
    return submission


async def _asubmit(
    calls: Sequence[Call], workflow: WorkflowHead | None, app_context: AppContext, tx: object
) -> Submission:
    engine = app_context.engine
    budgets = app_context.budgets and costs.exceeded(app_context.budgets, calls)
    if budgets:
        budgets = await asyncio.to_thread(costs.unstored, app_context, budgets, tx)
    with telemetry.sending(calls) as trace:
        origin = app_context.origin(trace)
        submission = Submission(calls, origin, engine.bounds, workflow, budgets, app_context.shard)
        while batch := submission.batch:
            if tx is None:
                admitted = await engine.writer.awrite(origin.at, batch)
            else:
                admitted = await engine.aenlist(origin.at, batch, tx)
            submission.take(admitted)
        if submission.refusal and app_context.raises_refusals and not workflow:
            _raise_first_refusal(calls, submission.results)
    return submission


def _raise_first_refusal(calls: Sequence[Call], results: list[EnqueueResult]) -> None:
    for call, result in zip(calls, results, strict=True):
        if result.status in REFUSALS:
            raise EnqueueRefused(call.name, result, results)
