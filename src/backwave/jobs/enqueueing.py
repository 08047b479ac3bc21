"""Sending an enqueue to the caller's transaction, or to the store's shared commit."""

from collections.abc import Sequence

from backwave.core.enqueues import WorkflowHead
from backwave.jobs import telemetry
from backwave.jobs.app_context import AppContext
from backwave.jobs.call import Call
from backwave.store.admission import Submission
from backwave.store.base import ambient_transaction


def submit(
    app_context: AppContext,
    calls: Sequence[Call],
    tx: object,
    workflow: WorkflowHead | None = None,
) -> Submission:
    engine = app_context.engine
    if tx is None:
        tx = ambient_transaction(app_context.store)
    with telemetry.sending(calls) as trace:
        origin = app_context.origin(trace)
        submission = Submission(calls, origin, engine.bounds, workflow)
        while batch := submission.batch:
            if tx is None:
                admitted = engine.writer.write(origin.at, batch)
            else:
                admitted = engine.enlist(origin.at, batch, tx)
            submission.take(admitted)
    return submission


async def asubmit(
    app_context: AppContext,
    calls: Sequence[Call],
    tx: object,
    workflow: WorkflowHead | None = None,
) -> Submission:
    engine = app_context.engine
    with telemetry.sending(calls) as trace:
        origin = app_context.origin(trace)
        submission = Submission(calls, origin, engine.bounds, workflow)
        while batch := submission.batch:
            if tx is None:
                admitted = await engine.writer.awrite(origin.at, batch)
            else:
                admitted = await engine.aenlist(origin.at, batch, tx)
            submission.take(admitted)
    return submission
