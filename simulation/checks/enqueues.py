"""What an enqueue does besides storing jobs: it refuses costs, and debounces."""

import json
from collections.abc import Iterator

from backwave.store.rows import OVER_BUDGET
from simulation.checks.budgets import is_over
from simulation.ledger import FINAL, Call, Job, Ledger, Ticket
from simulation.timeline import fail


def asked(ledger: Ledger, call: Call) -> Iterator[tuple[Ticket, int, int | None]]:
    """Each ticket of an enqueue, with the id set aside for it and its group's verdict."""
    if call.method == "enqueue":
        ids, verdicts, place = call.answer.ids, call.answer.verdicts, 0
        for group in call.args[1].runs:
            verdict = verdicts[place] if verdicts else None
            for payload in group.payloads:
                yield ledger.tickets[json.loads(payload)["ticket"]], ids[place], verdict
                place += 1


def check_enqueue(ledger: Ledger, call: Call) -> None:
    moved = {}
    for ticket, job_id, verdict in asked(ledger, call):
        ticket.refused = verdict == OVER_BUDGET
        if ticket.refused != is_over(ledger, ticket.cost):
            fail(f"A cost of {ticket.cost} got the verdict {verdict}, under {ledger.budgets}.")
        if ticket.debounce_key and not ticket.refused:
            job = _debounce(ledger, ticket, ledger.jobs[verdict or job_id], call.now)
            moved[job] = min(call.now + ticket.delay, job.debounce_until)
    for job, due_at in moved.items():
        ledger.seen["max_delay reached"] += due_at == job.debounce_until
        if job.row.due_at != due_at:
            fail(f"{job} was debounced to {job.row.due_at}, where its delays give {due_at}.")


def _debounce(ledger: Ledger, ticket: Ticket, job: Job, now: int) -> Job:
    key = ticket.name, ticket.debounce_key
    holder, ledger.debounced[key] = ledger.debounced.get(key), job
    waits = holder is not None and holder.row.attempt == 0 and holder.row.state not in FINAL
    if job.ticket is ticket:
        # The key of a cancelled job may have been tidied away before an operator put it back.
        if waits and not holder.was_retried:
            fail(f"{job} was stored, though {holder} waits under its debounce key.")
    elif job is holder and waits:
        ledger.seen["debounced"] += 1
        ticket.replaced, job.latest, job.enqueued_at = job, ticket, now
    else:
        fail(f"An enqueue gave its arguments to {job}, which does not wait under its key.")
    if ticket.max_delay is not None:
        job.debounce_until = min(job.debounce_until, job.history[0].at + ticket.max_delay)
    return job
