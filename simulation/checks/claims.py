"""A claim takes due jobs in order, within every limit, and passes over none that it could take."""

from collections import Counter
from collections.abc import Callable

from simulation.ledger import Call, Job, Ledger, Move
from simulation.timeline import fail


def check_claim(ledger: Ledger, call: Call, moves: list[Move]) -> None:
    now, claimer, request = call.args
    leased = {(job.row.id, job.row.attempt, job.row.failures) for job, _, _ in moves}
    if leased != {(lease.id, lease.attempt, lease.failures) for lease in call.answer.leases}:
        fail(f"A claim leased {sorted(leased)}, but answered {call.answer.leases}.")
    if len(moves) > min(request.total, ledger.scenario.bounds.max_claim_batch):
        fail(f"A claim for {request.total} jobs took {len(moves)}.")
    for job, _, _ in moves:
        row = job.row
        if (row.worker, row.lease_expires) != (claimer.worker, now + request.lease):
            fail(f"{claimer.worker} claimed {row} at {now}, for {request.lease}.")
        if row.due_at > now or job.ticket.name not in claimer.max_attempts:
            fail(f"{job} was claimed early, or by a worker that does not know it.")

    left = request.total
    for quota in request.quotas:
        answered = (lease for lease in call.answer.leases if lease.queue == quota.queue)
        taken = [ledger.jobs[lease.id] for lease in answered]
        if taken:
            _check_limits(ledger, quota.queue, taken, now)
        if taken != sorted(taken, key=_place) or len(taken) > quota.jobs:
            fail(f"A claim for {quota} answered {[_place(job) for job in taken]}.")
        has_room = len(taken) < min(quota.jobs, left)
        left -= len(taken)
        looked = request.suspects != "solo" and not call.answer.last_chance
        if looked and (has_room or (taken and quota.cursor is None)):
            _check_none_passed_over(ledger, call, quota.queue, taken, has_room)


def _place(job: Job) -> tuple[int, int]:
    return job.row.due_at, job.row.id


def _check_limits(ledger: Ledger, queue: str, taken: list[Job], now: int) -> None:
    rules, leased = ledger.rules[queue], ledger.leased(queue)
    if rules.get("paused"):
        fail(f"Queue {queue} is paused, yet gave {taken[0]}.")
    if limit := rules.get("job_limit"):
        ledger.seen["limit reached"] += len(leased) == limit
        if len(leased) > limit:
            fail(f"Queue {queue} runs {len(leased)} jobs, past its limit of {limit}.")
    if limit := rules.get("key_limit"):
        by_key = Counter(job.ticket.limit_key for job in leased)
        for key in (job.ticket.limit_key for job in taken if job.ticket.limit_key):
            ledger.seen["key limit reached"] += by_key[key] == limit
            if by_key[key] > limit:
                fail(f"Key {key} of queue {queue} runs {by_key[key]} jobs, past {limit}.")
    if rate := rules.get("rate"):
        ledger.starts[queue] += [now] * len(taken)
        # A clock that is ahead ends the window early for everyone.
        recent = sum(at > ledger.latest - rules["rate_per"] for at in ledger.starts[queue])
        ledger.seen["rate reached"] += recent == rate
        if recent > rate:
            fail(f"Queue {queue} started {recent} jobs in its window, past its rate of {rate}.")


def _check_none_passed_over(
    ledger: Ledger, call: Call, queue: str, taken: list[Job], has_room: bool
) -> None:
    now, claimer, _ = call.args
    rules = ledger.rules[queue]
    if rules.get("paused") or (has_room and (rules.get("job_limit") or rules.get("rate"))):
        return
    if rules.get("key_limit") and call.answer.again:
        return  # It stopped part of the way through a saturated key's backlog, and says so.
    jobs = [job for job in ledger.unfinished.values() if job.ticket.queue == queue]

    def has_key_room(job: Job) -> bool:
        key, limit = job.ticket.limit_key, rules.get("key_limit")
        if not (key and limit):
            return True
        running = [other for other in ledger.leased(queue) if other.ticket.limit_key == key]
        overtaking = [other for other in running if other in taken and _place(other) > _place(job)]
        return len(running) - len(overtaking) < limit

    def was_passed_over(job: Job) -> bool:
        return (
            job.row.state == "pending"
            and job.row.due_at <= now
            and job.ticket.name in claimer.max_attempts
            and job.history[-1].cause != "lease_expired"
            and (has_room or _place(job) < _place(taken[-1]))
            and has_key_room(job)
        )

    for job in filter(was_passed_over, jobs):
        if job.ticket.order_key:
            if _has_order_key(job, jobs, call.answer.unsettled, was_passed_over):
                fail(f"A claim passed over {job}, which was due and next on its order key.")
        elif job.ticket.limit_key and rules.get("key_limit"):
            fail(f"A claim passed over {job}, which was due and within its key's limit.")
        else:
            fail(f"A claim passed over {job}, which was due.")


def _has_order_key(
    job: Job, jobs: list[Job], unsettled: bool, was_passed_over: Callable[[Job], bool]
) -> bool:
    """Whether its key's holder was passed over, whichever of the possible jobs that is."""
    line = [other for other in jobs if other.ticket.order_key == job.ticket.order_key]
    if not job.was_retried and job.row.attempt:
        return True  # It has run, and keeps the key through its retries.
    if unsettled:
        return False  # A worker may have yet to pass the key on.
    # A job that an operator has put back may be ahead of the first of the others, or behind it.
    heads = [other for other in line if other.was_retried]
    heads += sorted(set(line) - set(heads), key=lambda other: other.row.id)[:1]
    return job in heads and all(map(was_passed_over, heads))
