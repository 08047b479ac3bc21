"""No attempt starts after a job's expiry, and the reaper then cancels the job, and no other."""

from simulation.ledger import FINAL, Call, Ledger, Move
from simulation.timeline import fail


def check_move(ledger: Ledger, call: Call, move: Move) -> None:
    job, before, entry = move
    revived = before is not None and before.state in FINAL
    if (entry.state == "leased" or revived) and job.has_expired(call.now):
        fail(f"{job} became {entry.state} after its expiry.")
    if entry.state == "cancelled" and entry.cause is None:
        ledger.seen["expired"] += 1
        if call.method != "reap" or before.state == "leased" or not job.has_expired(call.now):
            fail(f"{job} was cancelled for no reason, while it was {before.state}.")
        if not (entry.detail or "").startswith("Expired"):
            fail(f"{job} does not show that it expired: {entry}.")


def check_reap(ledger: Ledger, call: Call) -> None:
    for job in ledger.unfinished.values():
        if job.row.state != "leased" and job.has_expired(call.now):
            fail(f"The reaper left {job} waiting after its expiry.")
