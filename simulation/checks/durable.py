"""Checkpoints are fenced and kept, no signal or wake-up is lost, and a tree acts as one."""

from backwave.store.durable import END_OF_TIME
from simulation.databases import Database, Row
from simulation.ledger import FAILED, FINAL, Call, Checkpoint, Job, Ledger, Move, Signal
from simulation.timeline import fail


def _holds(job: Job, holder, now: int) -> bool:
    row = job.row
    return (row.worker, row.attempt) == (holder.worker, holder.attempt) and row.lease_expires > now


def check_stored(job: Job, database: Database) -> None:
    expected = [(key, c.state, c.value, c.deadline) for key, c in job.checkpoints.items()]
    if (stored := database.checkpoints(job.row.id)) != expected:
        fail(f"{job} has the checkpoints {stored}, not {expected}.")


def check_save(ledger: Ledger, call: Call, database: Database) -> None:
    for place, step in enumerate(call.args[1]):
        job = ledger.jobs[step.job_id]
        allowed = _holds(job, step, call.now)
        ledger.seen["step stored" if allowed else "stale step"] += 1
        if allowed == (place in call.answer):
            fail(f"The fence answered {call.answer} to {step}, for {job.row}.")
        if allowed:
            job.checkpoints.setdefault(step.key, Checkpoint("step", "done", step.value))
        if not job.purged:
            check_stored(job, database)


def check_wait(ledger: Ledger, call: Call, moves: list[Move], database: Database) -> None:
    now, holder, key, kind, deadline, batch = call.args
    job, children = ledger.jobs[holder.job_id], [move.job for move in moves]
    verdict = "ok" if job.cancel_asked_at is None else "cancelled"
    verdict = verdict if _holds(job, holder, now) else "stale"
    ledger.seen[f"wait {verdict}"] += 1
    is_new = verdict == "ok" and key not in job.checkpoints
    if call.answer.verdict != verdict:
        fail(f"A wait of {job.row} was answered with {call.answer}, not as {verdict}.")
    if len(children) != (batch.size if is_new and batch else 0):
        fail(f"A wait of {job} that was {verdict} stored {len(children)} children; {is_new=}.")
    if verdict != "ok":
        return
    if is_new:
        job.checkpoints[key] = Checkpoint(kind, "waiting", None, deadline, children)
    if (wait := job.checkpoints[key]).state == "waiting":
        if _is_over(job, key) or (is_new and key in job.signals):
            failed = [child.row.id for child in wait.children if child.row.state in FAILED]
            wait.state, wait.open_in = "waiting" if failed else "done", None
            if call.answer.failed_child != min(failed, default=None):
                fail(f"The children {failed} of {job} failed, but it was told {call.answer}.")
        elif wait.deadline is not None and wait.deadline <= now:
            wait.state, wait.open_in = "done" if kind == "sleep" else "timed_out", None
        else:
            wait.open_in = holder.attempt
    check_stored(job, database)


def check_signal(ledger: Ledger, call: Call) -> None:
    now, job_id, name, value, _ = call.args
    job = ledger.jobs[job_id]
    if job.row.state in FINAL:
        expected = "unknown" if job.purged else "finished"
    else:
        expected = "duplicate" if name in job.signals else "ok"
        job.signals.setdefault(name, Signal(int(value), now))
    ledger.seen[f"signal {expected}"] += 1
    if call.answer != expected:
        fail(f"A signal to {job} was answered with {call.answer}, not {expected}.")


def _is_over(job: Job, key: str) -> bool:
    wait = job.checkpoints[key]
    if wait.kind == "gather":
        return all(child.row.state in FINAL for child in wait.children)
    signal = job.signals.get(key)
    return signal is not None and (wait.deadline is None or signal.at <= wait.deadline)


def _open_waits(job: Job) -> list[str]:
    return [key for key, wait in job.checkpoints.items() if wait.open_in == job.row.attempt]


def _may_wake(job: Job) -> bool:
    return job.row.state == "pending" and any(_is_over(job, key) for key in _open_waits(job))


def is_wake_up(call: Call, job: Job, before: Row) -> bool:
    brought_forward = job.row == before._replace(due_at=call.now) and before.due_at > call.now
    return call.method in ("signal", "settle") and brought_forward


def check_wake_up(ledger: Ledger, job: Job) -> None:
    ledger.seen["woken"] += 1
    if not _may_wake(job):
        fail(f"{job} was woken, though none of its waits is over.")


def check_suspension(call: Call, job: Job) -> None:
    deadlines = [job.checkpoints[key].deadline or END_OF_TIME for key in _open_waits(job)]
    if job.row.due_at != max(call.now, min(deadlines, default=call.now)):
        fail(f"{job} waits until {deadlines}, but is due at {job.row.due_at}.")


def check_settle(ledger: Ledger, call: Call, database: Database, true_now: int) -> None:
    if not ledger.scenario.is_durable:
        return
    for job in (ledger.jobs[job_id] for job_id in database.asked_to_cancel()):
        if job.cancel_asked_at is None:
            if not job.is_orphan:
                fail(f"{job} is asked to cancel, though no operator cancelled it or its parent.")
            job.cancel_asked_at = true_now
    for job in () if call.answer.remaining else ledger.unfinished.values():
        if _may_wake(job) and job.row.due_at > ledger.furthest:
            fail(f"A wake-up was lost: a wait of {job} is over, and nothing is left to settle.")
        if job.is_orphan and job.cancel_asked_at is None and not job.was_retried:
            fail(f"The cancel of {job.ticket.spawner} did not reach its child, {job}.")


def note_restart(ledger: Ledger, call: Call, database: Database) -> None:
    _, job_id, key = call.args
    job = ledger.jobs[job_id]
    if call.answer and key in job.checkpoints:
        ledger.seen["started over"] += 1
        keys = list(job.checkpoints)
        for dropped in keys[keys.index(key) :]:
            del job.checkpoints[dropped]
            job.signals.pop(dropped, None)
    if not job.purged:
        check_stored(job, database)


def check_retry(ledger: Ledger, moves: list[Move]) -> None:
    for job, _, _ in moves:
        ledger.seen["child retried"] += job.ticket.spawner is not None
        for child in (child for wait in job.checkpoints.values() for child in wait.children):
            if child.row.state in FAILED:
                fail(f"{job} was retried without its failed child, {child}.")


def check_removal(ledger: Ledger, job: Job) -> None:
    root = spawner = job.ticket.spawner
    if spawner is None:
        return
    ledger.seen["child purged"] += 1
    while root.ticket.spawner:
        root = root.ticket.spawner
    for above in (spawner, root):
        if not above.purged and above.row.state != "succeeded":
            fail(f"{job} was purged while {above}, above it in its tree, could still run.")
