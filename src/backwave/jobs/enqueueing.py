"""The way of an enqueue: onto the caller's transaction, or to the store's shared commit."""

import asyncio
from collections.abc import Sequence

from backwave.core.enqueues import WorkflowHead
from backwave.core.errors import UnsupportedTransaction
from backwave.jobs import telemetry
from backwave.jobs.app_context import AppContext
from backwave.store.admission import Prepared, Submission
from backwave.store.engine import Engine
from backwave.store.handles import arun_enlisted, run_enlisted


def submit(
    app_context: AppContext,
    calls: Sequence[Prepared],
    tx: object,
    workflow: WorkflowHead | None = None,
) -> Submission:
    engine = app_context.engine
    if tx is None:
        tx = app_context.store._ambient_transaction()
    with telemetry.sending(calls) as trace:
        origin = app_context.origin(trace)
        submission = Submission(calls, origin, engine.bounds, workflow)
        while batch := submission.batch:
            if tx is None or not enlists(engine):
                admitted = engine.writer.write(origin.at, batch)
            else:
                backend = engine.raw_backend
                if not (engine.is_open or backend.enlists_unopened):
                    engine.open()
                script = backend.enlist(origin.at, batch, engine.unsubscribed)
                admitted = run_enlisted(script, tx, backend.dialect)
            submission.take(admitted)
    return submission


async def asubmit(
    app_context: AppContext,
    calls: Sequence[Prepared],
    tx: object,
    workflow: WorkflowHead | None = None,
) -> Submission:
    engine = app_context.engine
    with telemetry.sending(calls) as trace:
        origin = app_context.origin(trace)
        submission = Submission(calls, origin, engine.bounds, workflow)
        while batch := submission.batch:
            if tx is None or not enlists(engine):
                admitted = await engine.writer.awrite(origin.at, batch)
            else:
                backend = engine.raw_backend
                if not (engine.is_open or backend.enlists_unopened):
                    await asyncio.to_thread(engine.open)
                script = backend.enlist(origin.at, batch, engine.unsubscribed)
                admitted = await arun_enlisted(script, tx, backend.dialect)
            submission.take(admitted)
    return submission


def enlists(engine: Engine) -> bool:
    """Whether a `tx` is written on. False only where a test harness ignores it."""
    if not (engine.can_enlist or engine.ignores_transactions):
        raise UnsupportedTransaction(
            "A store in memory has no transaction in common with yours: "
            "use a SQLite file, which takes a sqlite3 Connection, or leave out `tx=`."
        )
    return not engine.ignores_transactions
