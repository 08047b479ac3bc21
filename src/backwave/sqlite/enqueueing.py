"""Storing a batch: its ids, the verdicts on its parents and keys, and its rows."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from msgspec.json import encode

from backwave.core.enqueues import EXTENDED_FIELDS, JobGroup
from backwave.core.states import JobState, Stage
from backwave.sqlite import moves
from backwave.sqlite.claiming import budgets
from backwave.sqlite.statements import Stamp, Statements, gathered
from backwave.store.rows import OVER_BUDGET, UNKNOWN_PARENT, Admitted, Batch
from backwave.store.scripts import Script

sql = Statements("enqueue")

Key: TypeAlias = tuple[str, str, str]
"""Its scope, the name of its job or workflow, and the key itself."""
_Placed: TypeAlias = list[tuple[int, JobGroup]]
"""Runs, each with the position of its first job in the batch."""


def enqueue(stamp: Stamp, batch: Batch) -> Script[Admitted]:
    yield sql.take_ids(size=batch.size)
    ((last, is_observed),) = yield sql.last_id()
    admitted = Admitted(list(range(last + 1 - batch.size, last + 1)))
    if len(batch.runs) == 1 and not batch.workflow and batch.runs[0].options.is_plain:
        yield from _store_plain(stamp, batch.runs[0], admitted.ids[0])
        if is_observed:
            yield from moves.observe(stamp, admitted.ids, JobState.PENDING)
        return admitted
    runs: _Placed = []
    position, guarded = 0, batch.workflow is not None
    for run in batch.runs:
        runs.append((position, run))
        position += len(run.payloads)
        guarded = guarded or run.options.can_be_refused
    kept = (yield from _admit(stamp.now, batch, runs, admitted)) if guarded else runs
    if kept:
        yield from _store(stamp, batch, kept, admitted.ids)
    for position, run in runs if len(kept) < len(runs) else ():
        holder = admitted.verdicts and admitted.verdicts[position]
        if run.options.debounce_key is not None and holder and holder > 0:
            yield from _replace_arguments(holder, run)
    return admitted


def holders(now: int, keys: list[Key]) -> Script[dict[Key, list[int]]]:
    if not keys:
        return {}
    held = yield from gathered(sql.holders(keys=keys, now=now))
    return {keys[place]: job_ids for place, job_ids in held}


def _admit(now: int, batch: Batch, runs: _Placed, admitted: Admitted) -> Script[_Placed]:
    """Fill in the verdicts, and take the keys of the runs that are to be stored. Returns those."""
    ids, head = admitted.ids, batch.workflow
    verdicts = admitted.verdicts = [None] * batch.size
    outside = {parent for _, run in runs for parent in run.options.parents if parent >= 0}
    if outside and (missing := set((yield from gathered(sql.missing_parents(ids=list(outside)))))):
        for position, run in runs:
            if not missing.isdisjoint(run.options.parents):
                verdicts[position] = UNKNOWN_PARENT

    if costs := [(position, dict(run.options.cost)) for position, run in runs if run.options.cost]:
        meters = yield from budgets.meters({name for _, cost in costs for name in cost})
        for position, cost in costs:
            if budgets.is_over(cost, meters):
                verdicts[position] = OVER_BUDGET

    taken: list[tuple[str, str, str, list[int], int | None]] = []
    if head and head.idempotency_key is not None:
        key = ("workflow", head.name, head.idempotency_key)
        admitted.earlier_steps = (yield from holders(now, [key])).get(key)
        if admitted.earlier_steps:
            return []
        taken.append((*key, ids, batch.runs[0].origin.at + head.idempotency_ttl))

    held = yield from holders(now, [key for _, run in runs for key, _ in _keys(run)])
    # All idempotency keys before any unique key, as on PostgreSQL, so that the verdicts agree.
    wanted = [(key, at, position) for position, run in runs for key, at in _keys(run)]
    wanted.sort(key=lambda each: each[0])
    for key, _, position in wanted:
        if verdicts[position] is None:
            if key in held:
                verdicts[position] = held[key][0]
            else:
                held[key] = [ids[position]]
    taken += [(*key, held[key], at) for key, at, position in wanted if verdicts[position] is None]

    kept = [(position, run) for position, run in runs if verdicts[position] is None]
    if head and len(kept) < len(runs):
        return []
    if taken:
        yield sql.take_keys(keys=taken)
    return kept


def _keys(run: JobGroup) -> Iterator[tuple[Key, int | None]]:
    options = run.options
    if options.idempotency_key is not None:
        expires_at = run.origin.at + options.idempotency_ttl
        yield ("idempotency", options.name, options.idempotency_key), expires_at
    if options.unique_key is not None:
        yield ("unique", options.name, options.unique_key), None
    if options.debounce_key is not None:
        # It has lapsed from the start, so housekeeping deletes it once its job has finished.
        yield ("debounce", options.name, options.debounce_key), run.origin.at


def _replace_arguments(job_id: int, group: JobGroup) -> Script[None]:
    """Give a waiting job the arguments, cost, start and expiry of a later enqueue."""
    fields = group.fields()
    enqueued_at, options = yield from gathered(sql.debounced(id=job_id))
    if group.options.max_delay is not None:
        until = enqueued_at + group.options.max_delay
        options["debounce_until"] = min(options.get("debounce_until", until), until)
    later = _extended_options(fields)
    options |= {name: later.get(name) for name in ("cost", "budgets", "expires_at")}
    origin, [payload] = group.origin, group.payloads
    yield sql.replace_arguments(
        id=job_id, payload=payload, context=origin.context, trace=origin.trace
    )
    yield moves.sql.change_options(id=job_id, options=options)
    due_at = min(group.due_at, options.get("debounce_until", group.due_at))
    yield sql.move_start(id=job_id, due_at=due_at)


def _store_plain(stamp: Stamp, group: JobGroup, first: int) -> Script[None]:
    options, origin, payloads = group.options, group.origin, group.payloads
    is_lone = len(payloads) == 1
    yield (sql.add_plain_job if is_lone else sql.add_plain_jobs)(
        first=first,
        at=origin.at,
        name=options.name,
        queue=options.queue,
        context=origin.context,
        trace=origin.trace,
        payload=payloads[0] if is_lone else payloads,
    )
    yield (sql.add_plain_live if is_lone else sql.add_plain_lives)(
        first=first,
        due_at=group.due_at,
        name=options.name,
        queue=options.queue,
        history=f'[[{origin.at},"pending",0,null,null]]' if stamp.keep else "[]",
    )


def _store(stamp: Stamp, batch: Batch, runs: _Placed, ids: list[int]) -> Script[None]:
    fields = [_fields(run, ids[position], ids) for position, run in runs]
    head = batch.workflow
    yield sql.add_jobs(runs=fields, workflow_id=head and ids[0], workflow=head and head.name)
    if extended := [f for f, (_, run) in zip(fields, runs, strict=True) if run.options.is_extended]:
        yield sql.add_options(groups=[*map(_extended, extended)])
    # After the options, as a trigger may rank a job as soon as it is here.
    yield sql.add_live(runs=[_live(run, ids[position], stamp.keep) for position, run in runs])
    if extended:
        yield sql.rank(first=ids[0], last=ids[-1])
    if any(run.options.tags for _, run in runs):
        yield sql.add_tags(first=ids[0], last=ids[-1])
    if any(run.options.order_key for _, run in runs):
        yield moves.sql.unsettle_orders(ids=ids)
    has_parents = any(run.options.parents for _, run in runs)
    if has_parents:
        yield sql.add_edges(first=ids[0], last=ids[-1])
        yield sql.unsettle_edges(first=ids[0], last=ids[-1])
    yield from moves.observe(stamp, ids, None if has_parents else JobState.PENDING)


def _fields(group: JobGroup, first: int, ids: list[int]) -> dict[str, Any]:
    fields = group.fields() | {"first": first, "payloads": group.payloads}
    if parents := group.options.parents:
        fields["parents"] = [ids[-parent - 1] if parent < 0 else parent for parent in parents]
    return fields


def _extended_options(fields: dict[str, Any]) -> dict[str, Any]:
    options = {name: fields[name] for name in EXTENDED_FIELDS if name in fields}
    if "cost" in options:
        options["budgets"] = encode(sorted(options["cost"])).decode()
    return options


def _extended(fields: dict[str, Any]) -> tuple[object, ...]:
    return fields["first"], fields["first"] + len(fields["payloads"]) - 1, _extended_options(fields)


def _live(run: JobGroup, first: int, keep: int) -> tuple[object, ...]:
    options, at = run.options, run.origin.at
    if options.parents:
        stage, state = Stage.AWAITING_PARENTS, JobState.AWAITING_PARENTS
    else:
        stage, state = Stage.BEHIND if options.order_key else Stage.READY, JobState.PENDING
    history = [(at, state, 0, None, None)] if keep else []
    return first, first + len(run.payloads) - 1, run.due_at, stage, history
