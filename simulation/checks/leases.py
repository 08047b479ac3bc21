"""Every write about an attempt is fenced, and its one outcome is what its handler earned."""

from collections import Counter

from simulation.checks import durable
from simulation.databases import Row
from simulation.ledger import Attempt, Call, Job, Ledger, Move
from simulation.scenario import KINDS
from simulation.timeline import MS, fail

DELAY = 700 * MS
"""What handlers pass to `Snooze` and `RetryAfter`."""

_HOPELESS = ("permanent", "oversized")
_ERRORS = ("raise", "retry_after", "roll_back", "fail to complete", *_HOPELESS)


def _named_attempts(call: Call) -> dict[int, int]:
    match call.method:
        case "report":
            groups = call.args[2]
            return {i: n for g in groups for i, n in zip(g.ids, g.attempts, strict=True)}
        case "heartbeat":
            return call.args[2]
        case "complete":
            return {call.args[2]: call.args[3]}
    return {}


def _breach(call: Call, row: Row) -> str | None:
    """Which condition of the fence the call does not meet."""
    if row.worker != call.args[1]:
        return f"it was leased to {row.worker}, not to {call.args[1]}"
    if call.method != "release_claims" and _named_attempts(call).get(row.id) != row.attempt:
        return f"it was on another attempt, {row.attempt}"
    if row.lease_expires is None or row.lease_expires <= call.now:
        return "its lease had expired"
    return None


def check_renewal(call: Call, job: Job, before: Row) -> None:
    """The row has changed, with no transition."""
    row = job.row
    unrenewed = row._replace(lease_expires=before.lease_expires, progress=before.progress)
    if call.method != "heartbeat" or unrenewed != before:
        fail(f"{call.method} changed {before} to {row}, and recorded no transition.")
    if breach := _breach(call, before):
        fail(f"A heartbeat renewed {job}, though {breach}.")


def check_answer(ledger: Ledger, call: Call, moves: list[Move]) -> None:
    """What the fence allows does land, and the caller is told what did not."""
    before = {move.job.row.id: move.before for move in moves}
    for job_id in _named_attempts(call):
        job = ledger.jobs[job_id]
        allowed = _breach(call, before.get(job_id) or job.row) is None
        if call.method == "heartbeat":
            landed = allowed and job.row.lease_expires == call.now + call.args[3]
        else:
            landed = job_id in before
        stale = not call.answer if call.method == "complete" else job_id in call.answer.stale
        ledger.seen[f"stale {call.method}"] += stale
        if landed != allowed or stale == allowed:
            fail(f"{call.method} for {job}: {allowed=}, {landed=}, {stale=}.")


def note_neighbours(ledger: Ledger, moves: list[Move]) -> None:
    """Before a reap's moves are judged: which workers lost one of several leases."""
    reaped = [move.before for move in moves if move.before and move.before.worker]
    running = [job.row for job in ledger.unfinished.values() if job.row.state == "leased"]
    held = Counter(row.worker for row in (*reaped, *running))
    shared = ledger.crashed | {row.worker for row in reaped if held[row.worker] > 1}
    for row in reaped:
        ledger.attempts[row.id, row.attempt].had_neighbours = row.worker in shared
    if reaped:
        ledger.crashed = shared & {row.worker for row in running}


def check_outcome(ledger: Ledger, call: Call, move: Move, true_now: int) -> None:
    job, before, entry = move
    attempt = ledger.attempts[before.id, before.attempt]
    if attempt.ended:
        fail(f"Attempt {before.attempt} at {job} has a second outcome.")
    attempt.ended = True
    if call.method == "reap":
        if before.lease_expires > call.now:
            fail(f"{job} was reaped before its lease had expired.")
        if ledger.scenario.keeps_leases:
            fail(f"The lease of {job} expired, though nothing had disturbed its worker.")
    elif breach := _breach(call, before):
        fail(f"{call.method} ended an attempt at {job}, though {breach}.")

    spent = job.row.failures - before.failures
    if job.cancel_asked_at is not None and entry.state in ("pending", "cancelled"):
        # The cancellation takes the place of whatever would have put the job back.
        if entry.state == "pending" or spent not in (0, 1):
            fail(f"{job} was cancelled while it ran, yet became {job.row}.")
        return
    if not _earned(call, move, attempt, true_now):
        fail(f"{call.method} recorded {entry} for {job}, after {attempt}.")
    if entry.cause == "lease_expired" and before.failures + 1 >= job.max_attempts:
        # Its last attempt goes only if it may be what killed the process.
        ledger.seen["neighbour spared"] += not spent
        ledger.seen["only attempt spared"] += not spent and job.max_attempts == 1
        if not spent if attempt.suspect else spent == attempt.had_neighbours:
            fail(f"The expiry of the last attempt at {job} cost {spent} failures, after {attempt}.")
    elif spent != (entry.cause in ("error", "timeout", "lease_expired")):
        fail(f"{entry} cost {job} {spent} failures.")
    hopeless = entry.cause == "error" and attempt.act in _HOPELESS
    if (entry.state == "dead_lettered") != (hopeless or job.row.failures >= job.max_attempts):
        fail(f"{job} is {entry.state} after {job.row.failures} of {job.max_attempts} failures.")
    if attempt.act == "suspend" and entry.cause == "snooze":
        durable.check_suspension(call, job)
    chose_delay = attempt.act in ("snooze", "retry_after") and entry.cause in (
        "snooze",
        "error",
    )
    if chose_delay and entry.state == "pending" and job.row.due_at != call.now + DELAY:
        fail(f"{job} asked to wait {DELAY} from {call.now}, but is due at {job.row.due_at}.")


def _earned(call: Call, move: Move, attempt: Attempt, true_now: int) -> bool:
    job, _, entry = move
    if call.method == "reap":
        return entry.cause == "lease_expired"
    match entry.cause:
        case None:
            acts = ("complete", "fail to complete") if call.method == "complete" else ("return",)
            succeeded = entry.state == "succeeded" and job.row.output == str(entry.attempt)
            return succeeded and attempt.act in acts
        case "error":
            return attempt.act in _ERRORS
        case "snooze":
            return attempt.act in ("snooze", "suspend")
        case "timeout":
            timeout, began_at = KINDS[job.ticket.name].timeout, attempt.began_at
            return timeout is not None and began_at is not None and began_at + timeout <= true_now
        case "released":
            return attempt.began_at is None or attempt.shut_down
    return False
