"""The arguments of the schema's functions, in the text forms that PostgreSQL reads."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.json import encode

from backwave.core.enqueues import JobGroup
from backwave.store.rows import Batch, OutcomeGroup, ScheduleChange


def number(value: int) -> bytes:
    return b"%d" % value


def numbers(values: Sequence[int | None]) -> bytes:
    return b"{%b}" % encode(values)[1:-1]


def texts(values: Iterable[str]) -> bytes:
    escaped = (value.replace("\\", "\\\\").replace('"', '\\"') for value in values)
    return b"{%b}" % ",".join(f'"{value}"' for value in escaped).encode()


def plain_run(batch: Batch) -> tuple[str | None, ...] | None:
    """What the function `enqueue_run` takes, if the batch asks for no more than that can do."""
    run = batch.runs[0]
    options, origin = run.options, run.origin
    if len(batch.runs) > 1 or batch.workflow or not options.is_plain:
        return None
    instants, payloads = (str(origin.at), str(run.due_at)), "\n".join(run.payloads)
    return options.name, options.queue, *instants, origin.context, origin.trace, payloads


def request(batch: Batch, patient: bool) -> dict[str, Any]:
    """What the function `enqueue` takes. A flag that is absent lets it skip a statement."""
    runs: list[dict[str, Any]] = []
    asked: dict[str, Any] = {"size": batch.size, "runs": runs}
    first = 1
    for run in batch.runs:
        runs.append(_run(run, first, asked))
        first += len(run.payloads)
    if head := batch.workflow:
        asked["guarded"] = True
        asked["workflow"] = {
            "name": head.name,
            "key": head.idempotency_key,
            "key_expires_at": batch.runs[0].origin.at + head.idempotency_ttl,
        }
    if patient:
        asked["patient"] = True
    return asked


def _run(run: JobGroup, first: int, flags: dict[str, Any]) -> dict[str, Any]:
    options, origin = run.options, run.origin
    fields: dict[str, Any] = {
        "first": first,
        "size": len(run.payloads),
        "payloads": "\n".join(run.payloads),
        "name": options.name,
        "queue": options.queue,
        "enqueued_at": origin.at,
        "due_at": run.due_at,
    }
    if origin.context or origin.trace:
        fields.update(context=origin.context, trace=origin.trace)
    if options.scheduled_for is not None or options.limit_key:
        fields.update(scheduled_for=options.scheduled_for, limit_key=options.limit_key)
    if options.tags:
        flags["linked"] = True
        fields["tags"] = options.tags
    if options.order_key:
        flags["linked"] = True
        fields["order_key"] = options.order_key
    if options.parents:
        flags["linked"] = flags["guarded"] = True
        fields.update(parents=options.parents, despite_parents=options.despite_parents)
    if options.idempotency_key:
        flags["guarded"] = True
        fields["idempotency_key"] = options.idempotency_key
        fields["key_expires_at"] = origin.at + options.idempotency_ttl
    if options.unique_key:
        flags["guarded"] = True
        fields["unique_key"] = options.unique_key
        fields["unique_until_started"] = options.unique_until_started
    return fields


def outcome_group(group: OutcomeGroup) -> dict[str, Any]:
    return {
        "state": group.state,
        "cause": group.cause,
        "spent": group.spent,
        "ids": numbers(group.ids).decode(),
        "attempts": numbers(group.attempts).decode(),
        "notes": group.notes or None,
    }


def schedule_change(change: ScheduleChange) -> dict[str, Any]:
    row = change.row
    return {
        "name": row.name,
        "revision": row.revision,
        "was_passed": change.was_passed,
        "definition": row.definition,
        "in_code": row.in_code,
        "paused": row.paused,
        "passed": row.passed,
        "next_at": row.next_at,
        "skipped": row.skipped,
        "request": change.batch and request(change.batch, patient=True),
    }
