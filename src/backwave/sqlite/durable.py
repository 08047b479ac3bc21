"""Checkpoints, waits, signals and a job's children."""

from msgspec.json import Decoder

from backwave.sqlite import enqueueing, operating
from backwave.sqlite.claiming import budgets
from backwave.sqlite.statements import Stamp, Statements, gathered, one
from backwave.store.durable import CheckpointRow, ChildRow, Holder, Kind, Sent, StepResult, Waited
from backwave.store.rows import Batch
from backwave.store.scripts import Script

sql = Statements("durable")

_checkpoint_rows = Decoder(list[CheckpointRow]).decode
_child_rows = Decoder(list[ChildRow]).decode


def checkpoints(job_id: int, key: str | None) -> Script[list[CheckpointRow]]:
    statement = sql.checkpoints if key is None else sql.checkpoint
    rows = _checkpoint_rows((yield from one(statement(job=job_id, key=key))))
    return sorted(rows, key=lambda row: row.id)


def save(now: int, steps: list[StepResult]) -> Script[list[int]]:
    refused: list[int] = yield from gathered(sql.refused(steps=steps, now=now))
    if kept := [step for place, step in enumerate(steps) if place not in refused]:
        yield sql.save_steps(steps=kept, now=now)
        yield sql.hide_from_version_1(ids=[step.job_id for step in kept])
    return refused


def wait(
    stamp: Stamp, holder: Holder, key: str, kind: Kind, deadline: int | None, children: Batch | None
) -> Script[Waited]:
    job, attempt, now = holder.job_id, holder.attempt, stamp.now
    held = yield sql.holder(job=job, attempt=attempt, worker=holder.worker, now=now)
    if not held or held[0][0]:
        return Waited("cancelled" if held else "stale")
    if is_new := not (yield from checkpoints(job, key)):
        costs = [dict(run.options.cost) for run in children.runs] if children else []
        meters = yield from budgets.meters({name for cost in costs for name in cost})
        if any(budgets.is_over(cost, meters) for cost in costs):
            return Waited("over_budget")
        size = (children.size if children else 0) if kind is Kind.GATHER else None
        yield sql.add_wait(
            job=job, now=now, deadline=deadline, attempt=attempt, children=size, key=key, kind=kind
        )
        yield sql.hide_from_version_1(ids=[job])
    [row] = yield from checkpoints(job, key)
    if is_new and children:
        ids = (yield from enqueueing.enqueue(stamp, children)).ids
        first, last = ids[0], ids[-1]
        yield sql.add_children(job=job, gather=row.id, root=held[0][1], first=first, last=last)
        yield sql.keep_from_version_1(job=job, root=held[0][1], first=first, last=last)
        yield sql.hide_from_version_1(ids=ids)
        yield enqueueing.sql.rank(first=first, last=last)
    if row.state != "waiting":
        return Waited("ok", row)

    state, failed = "waiting", None
    # A signal that is there from the start counts, whatever its sender's clock said.
    if (is_new and row.signalled_at is not None) or (yield from one(sql.is_over(id=row.id))):
        failed = yield from one(sql.first_failed(job=job, gather=row.id))
        # An operator may yet retry a failed child, so that gather stays open.
        state, attempt = ("done", row.attempt) if failed is None else ("waiting", 0)
    elif row.deadline is not None and row.deadline <= now:
        state, attempt = "done" if row.kind is Kind.SLEEP else "timed_out", row.attempt
    yield sql.change_wait(id=row.id, state=state, attempt=attempt)
    return Waited("ok", (yield from checkpoints(job, key))[0], failed)


def children(job_id: int, gather: int, after: int, skip: int, limit: int) -> Script[list[ChildRow]]:
    # Version 1 may purge some children of a failed job. The others must not take their places.
    if not (after or skip or (yield from one(sql.is_whole(gather=gather)))):
        return []
    page = sql.child_page(job=job_id, gather=gather, after=after, skip=skip, limit=limit)
    return _child_rows((yield from one(page)))


def signal(now: int, job_id: int, name: str, value: str, most: int) -> Script[Sent]:
    for is_live, has_it, signals in (yield sql.addressee(job=job_id, name=name)):
        if not is_live:
            return "finished"
        if has_it or signals >= most:
            return "duplicate" if has_it else "too_many"
        yield sql.add_signal(job=job_id, now=now, name=name, value=value)
        yield sql.wake(ids=[job_id], now=now)
        return "ok"
    return "unknown"


def replace_signal(job_id: int, name: str, value: str) -> Script[bool]:
    return bool((yield sql.replace_signal(job=job_id, name=name, value=value)))


def settle_waits(stamp: Stamp, limit: int) -> Script[bool]:
    """Wake the jobs whose waits are over, and cancel the children of those that were cancelled."""
    if not (ids := (yield from gathered(sql.unsettled_waits(limit=limit)))):
        return False
    yield sql.wake(ids=ids, now=stamp.now)
    if orphans := (yield from gathered(sql.orphans(ids=ids, limit=limit))):
        yield from operating.cancel(stamp, [child for child, _ in orphans])
    if len(orphans) < limit:
        yield sql.settled_waits(ids=ids)
    return True
