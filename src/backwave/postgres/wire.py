"""The arguments of the schema's functions, in the text forms that PostgreSQL reads."""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.json import encode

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
    groups: list[dict[str, Any]] = []
    asked: dict[str, Any] = {"size": batch.size, "runs": groups}
    first = 1
    for group in batch.runs:
        options, fields, size = group.options, group.fields(), len(group.payloads)
        fields.update(first=first, size=size, payloads="\n".join(group.payloads))
        groups.append(fields)
        first += size
        if options.tags or options.order_key or options.parents:
            asked["linked"] = True
        if options.can_be_refused:
            asked["guarded"] = True
        if options.is_extended:
            asked["extended"] = True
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


def outcome_groups(groups: Sequence[OutcomeGroup]) -> bytes:
    return encode([_outcome_group(group) for group in groups])


def _outcome_group(group: OutcomeGroup) -> dict[str, Any]:
    return {
        "state": group.state,
        "cause": group.cause,
        "spent": group.spent,
        "ids": numbers(group.ids).decode(),
        "attempts": numbers(group.attempts).decode(),
        "notes": group.notes or None,
        "directly": True,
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
