"""A job is made once, moves only along legal transitions, and goes only when it is purged."""

from backwave.core.states import LEGAL, JobState
from simulation.ledger import FAILED, FINAL, Call, Job, Ledger, Move
from simulation.timeline import fail


def check_move(ledger: Ledger, call: Call, move: Move) -> None:
    job, before, entry = move
    row = job.row
    if entry.state not in LEGAL[before and JobState(before.state)]:
        fail(f"{job} went from {before and before.state} to {entry.state}.")
    if (entry.at, entry.state, entry.attempt) != (call.now, row.state, row.attempt):
        fail(f"{call.method} at {call.now} recorded {entry} for {row}.")
    if row.attempt != (before.attempt if before else 0) + (row.state == "leased"):
        fail(f"Only a claim raises `attempt`, and by one: {before} became {row}.")
    if (row.state == "leased") != (call.method == "claim"):
        fail(f"{call.method} made {job} {row.state}.")
    if entry.cause == "operator" and row.state == "cancelled":
        asked = call.method == "cancel" and row.id in call.args[1] and before.state != "leased"
        asked |= call.method == "settle" and job.is_orphan
        ledger.seen["child cancelled"] += job.is_orphan
        if not asked and job.cancel_asked_at is None:
            fail(f"{job} was cancelled, though no operator had asked for that.")

    if before is None:
        _check_new(ledger, call, job)
    elif before.state in FINAL:
        if call.method not in ("retry", "restart") or row.failures:
            fail(f"{call.method} brought {job} back from {before.state} as {row}.")
    elif before.state != "leased" and row.failures != before.failures:
        fail(f"{job} was charged a failure while it was not running.")


def _check_new(ledger: Ledger, call: Call, job: Job) -> None:
    ticket = job.ticket
    if job.latest is ticket and job.row.due_at != call.now + ticket.delay:
        fail(f"{job} is due at {job.row.due_at}, not {ticket.delay} after {call.now}.")
    if ticket.interval is None:
        if len(ticket.jobs) > 1:
            fail(f"One enqueue made {ticket.jobs[0]} and {job}.")
        return
    ledger.seen["tick"] += 1
    earlier = [other.tick for other in ticket.jobs if other.row.id < job.row.id]
    if job.tick in earlier:
        fail(f"The tick at {job.tick} made a second job, {job}.")
    if job.tick is None or job.tick % ticket.interval or job.tick > call.now:
        fail(f"{job} is for {job.tick}, which at {call.now} is no tick of its schedule.")
    if ticket.catch_up == "all" and earlier and job.tick != earlier[-1] + ticket.interval:
        fail(f"A schedule that catches up on all ticks went from {earlier[-1]} to {job.tick}.")


def check_removal(ledger: Ledger, call: Call, job: Job) -> None:
    if call.method != "purge" or job.row.state not in FINAL:
        fail(f"{call.method} lost {job}, which was {job.row.state}.")
    if job.history[-1].at + ledger.scenario.retention[job.row.state] > call.now:
        fail(f"{job} was purged before its retention had passed.")
    for child in ledger.unfinished.values():
        if job in child.parents:
            fail(f"{job} was purged before its child, {child}, had finished.")
    for other in (other for other in ledger.jobs.values() if not other.purged):
        if other.row.state in FAILED and job.row.state == "succeeded" and job in other.parents:
            fail(f"{job} was purged while its child, {other}, could be retried.")
        revives = job.history[-1].cause == "parent_failed" and other in job.parents
        if revives and other.row.state in FAILED:
            fail(f"{job} was purged while a retry of its parent, {other}, could bring it back.")
        if job.ticket.workflow is not None and other.ticket.workflow is job.ticket.workflow:
            ledger.seen["step purged"] += 1
            if other.row.state not in FINAL:
                fail(f"{job} was purged before {other}, of the same workflow, had finished.")


def check_cancel(ledger: Ledger, call: Call, true_now: int) -> None:
    for job in (ledger.unfinished[each] for each in call.args[1] if each in ledger.unfinished):
        if job.row.state != "leased":
            fail(f"{job} is still {job.row.state} after it was cancelled.")
        if job.cancel_asked_at is None:
            job.cancel_asked_at = true_now


def check_set_priority(ledger: Ledger, call: Call) -> None:
    _, job_id, priority = call.args
    job = ledger.jobs[job_id]
    if call.answer != (job.row.state not in ("leased", *FINAL)):
        fail(f"set_priority answered {call.answer} for {job}, which is {job.row.state}.")
    if call.answer:
        ledger.seen["priority changed"] += 1
        job.priority = priority


def check_counts(ledger: Ledger, counts: dict[JobState, int]) -> None:
    for state in ("succeeded", *FAILED):
        kept = sum(job.row.state == state and not job.purged for job in ledger.jobs.values())
        if counts[JobState(state)] != kept:
            fail(f"The monitor counts {counts}, but {kept} jobs are {state}.")
