"""What holds between jobs: parents and children, order keys, and the keys that refuse twins."""

from simulation.ledger import FAILED, FINAL, Call, Job, Ledger, Move
from simulation.timeline import fail


def check_move(ledger: Ledger, call: Call, move: Move) -> None:
    job, before, entry = move
    ticket = job.ticket
    if before is None:
        if any(not parent.jobs or parent.jobs[0].purged for parent in ticket.parents):
            fail(f"{job} was stored, though one of its parents is not.")
        _check_idempotency_key(ledger, job)
    if ticket.unique_key and (before is None or before.state in FINAL):
        _check_unique_key(ledger, job)
    if entry.state in ("pending", "leased"):
        for parent in job.parents:
            if not _is_met(job, parent):
                fail(f"{job} is {entry.state}, while its parent, {parent}, is {parent.row.state}.")
    if entry.cause == "parent_failed" and (
        ticket.despite_parents or not any(parent.row.state in FAILED for parent in job.parents)
    ):
        fail(f"{job} was cancelled for a parent, with no reason.")
    if entry.state == "leased" and ticket.order_key:
        _check_order(ledger, job)


def _is_met(child: Job, parent: Job) -> bool:
    if child.ticket.despite_parents:
        return any(entry.state in FINAL for entry in parent.history)
    return parent.row.state == "succeeded"


def _check_order(ledger: Ledger, job: Job) -> None:
    key = job.ticket.queue, job.ticket.order_key
    for other in ledger.unfinished.values():
        if other is not job and (other.ticket.queue, other.ticket.order_key) == key:
            ledger.seen["order key shared"] += 1
            if other.row.state == "leased":
                fail(f"{job} and {other} share an order key, and run at once.")
            # A job that an operator puts back waits for the one that has the key by then.
            if other.row.id < job.row.id and not other.was_retried:
                fail(f"{job} runs before {other}, which is ahead of it on their order key.")


def _check_unique_key(ledger: Ledger, job: Job) -> None:
    key = job.ticket.name, job.ticket.unique_key
    for other in ledger.unfinished.values():
        if other is not job and (other.ticket.name, other.ticket.unique_key) == key:
            ends = [entry.state for entry in other.history if entry.state in ("leased", *FINAL)]
            started = bool(ends) and ends[-1] == "leased"
            if not (other.ticket.unique_until == "started" and started):
                fail(f"{job} was let in while {other} holds its unique key.")


def _check_idempotency_key(ledger: Ledger, job: Job) -> None:
    if not job.ticket.idempotency_key:
        return
    key = job.ticket.name, job.ticket.idempotency_key
    for other in ledger.jobs.values():
        if other is not job and (other.ticket.name, other.ticket.idempotency_key) == key:
            lapsed = other.history[0].at + other.ticket.idempotency_ttl <= ledger.latest
            if not (lapsed and any(entry.state in FINAL for entry in other.history)):
                fail(f"{job} was let in while {other} holds its idempotency key.")


def check_retry(ledger: Ledger, call: Call, moves: list[Move]) -> None:
    revived = [move.job for move in moves]
    for job in ledger.jobs.values():
        if not job.purged and job.history[-1].cause == "parent_failed":
            parents = job.parents
            blocked = job.has_expired(call.now) or any(
                parent.row.state in FAILED for parent in parents
            )
            if not blocked and any(parent in revived for parent in parents):
                fail(f"{job} stays cancelled, though the parent that failed it was retried.")
