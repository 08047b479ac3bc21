"""A claim takes due jobs in order, within every limit, and passes over none that it could take."""

from collections import Counter

from simulation.checks import budgets
from simulation.checks.replay import Replay, age
from simulation.ledger import Call, Job, Ledger, Move
from simulation.timeline import fail

_MOST_EMPTY_CLAIMS = 60
"""More than it takes to step over every job of a run, one at a time."""


def check_claim(ledger: Ledger, call: Call, moves: list[Move]) -> None:
    _check_answer(ledger, call, moves)
    replay = Replay(ledger, call)
    precedence = budgets.Precedence(replay)
    request, left = replay.request, replay.request.total
    ordinary = request.suspects != "solo"
    for quota in request.quotas:
        taken = [job for job in replay.taken if job.ticket.queue == quota.queue]
        if len(taken) > quota.jobs:
            fail(f"A claim for {quota} took {len(taken)} jobs.")
        for job in taken:
            if ordinary:
                _check_order(replay, job, has_cursor=quota.cursor is not None)
            replay.start(job)
            _check_limits(replay, job)
            precedence.check_start(job)
        stopped_early = call.answer.last_chance or call.answer.again
        if ordinary and not stopped_early and len(taken) < min(quota.jobs, left):
            _check_nothing_left(replay, quota.queue)
        left -= len(taken)


def _check_answer(ledger: Ledger, call: Call, moves: list[Move]) -> None:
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
        if job.ticket.queue not in {quota.queue for quota in request.quotas}:
            fail(f"{job} was claimed by a worker that did not ask for its queue.")
    asker = claimer.worker, frozenset(quota.queue for quota in request.quotas)
    empty = call.answer.again and not moves
    ledger.empty_claims[asker] = ledger.empty_claims[asker] + 1 if empty else 0
    if ledger.empty_claims[asker] > _MOST_EMPTY_CLAIMS:
        fail(f"{claimer.worker} spins: claim after claim takes nothing, and asks for another.")


def _check_limits(replay: Replay, job: Job) -> None:
    ledger, queue, key = replay.ledger, job.ticket.queue, job.ticket.limit_key
    rules = ledger.rules[queue]
    if rules.get("paused"):
        fail(f"Queue {queue} is paused, yet gave {job}.")
    used = {}
    if limit := rules.get("job_limit"):
        used["limit"] = _running(replay, queue), limit
    if key and (limit := rules.get("key_limit")):
        used["key limit"] = replay.running_of_key(job), limit
    if rate := rules.get("rate"):
        # A clock that is ahead ends the window early for everyone.
        since = ledger.latest - rules["rate_per"]
        used["rate"] = (
            sum(at > since for at in ledger.starts[queue][ledger.rate_set[queue] :]),
            rate,
        )
    if key and (meter := ledger.key_rates.get(queue)):
        used["key rate"] = meter.limit - meter.left(replay.now, key), meter.limit
    for rule, (count, most) in used.items():
        ledger.seen[f"{rule} reached"] += count == most
        if count > most:
            fail(f"{job} makes {count} in queue {queue}, past its {rule} of {most}.")


def _running(replay: Replay, queue: str) -> int:
    return sum(job.ticket.queue == queue for job in replay.running)


def _could_start(replay: Replay, queue: str) -> list[Job]:
    """The waiting jobs that nothing but a lack of slots can be holding back."""
    return [
        job
        for job in replay.of_queue(queue)
        if replay.may_run(job)
        and replay.has_order_key(job)
        and replay.has_key_room(job)
        and budgets.surely_affordable(replay, job)
        and not budgets.may_be_behind_others(replay, job)
    ]


def _check_order(replay: Replay, job: Job, has_cursor: bool) -> None:
    ledger, queue = replay.ledger, job.ticket.queue
    is_fair = ledger.rules[queue].get("fair")
    rivals = [other for other in _could_start(replay, queue) if other is not job]
    for other in rivals:
        if other.priority != job.priority:
            ledger.seen["priority decided"] += 1
            if other.priority > job.priority:
                fail(f"{job} of priority {job.priority} passed {other} of {other.priority}.")
    # What was kept for a job of this claim may be free again only later in it.
    peers = [
        other
        for other in rivals
        if other.priority == job.priority and budgets.surely_affordable(replay, other, replay.taken)
    ]
    for other in peers:
        if age(other) < age(job):
            skipped = has_cursor and other.priority == 0 and not other.cost
            if _lane(other) == _lane(job) if is_fair else not skipped:
                _fail_passed_over(replay, other)
    if is_fair:
        _check_turn(ledger, job, peers)


def _lane(job: Job) -> tuple[str | None, frozenset[str]]:
    """In a fair queue, a key's jobs that wait for different budgets take their turns apart."""
    return job.ticket.limit_key, frozenset(job.cost)


def _check_turn(ledger: Ledger, job: Job, rivals: list[Job]) -> None:
    """No key starts twice while another waits that could have started both times."""
    turns = ledger.passed_by[job.ticket.queue]
    before, lane = turns.get(job.priority, {}), _lane(job)
    after = turns[job.priority] = {}
    for rival in rivals:
        if (waiting := _lane(rival))[0] != lane[0]:
            ledger.seen["key waited for its turn"] += 1
            after[waiting] = before.get(waiting, Counter()) + Counter([lane])
            # Jobs that a budget has held back may catch up by one round.
            if after[waiting][lane] > (1 if waiting[1] == lane[1] else 3):
                fail(f"{job} gave key {lane[0]} another turn, while {rival} waits for its own.")


def _check_nothing_left(replay: Replay, queue: str) -> None:
    ledger = replay.ledger
    rules = ledger.rules[queue]
    limit, rate = rules.get("job_limit"), rules.get("rate")
    if rules.get("paused") or (limit and _running(replay, queue) >= limit):
        return
    if rate and sum(at > replay.now - rules["rate_per"] for at in ledger.starts[queue]) >= rate:
        return
    for job in _could_start(replay, queue):
        _fail_passed_over(replay, job)


def _fail_passed_over(replay: Replay, job: Job) -> None:
    facts = {
        " and next on its order key": job.ticket.order_key,
        " and within its key's rules": replay.has_key_rules(job),
        " and covered by its budgets": job.cost,
    }
    told = "".join(fact for fact, holds in facts.items() if holds)
    fail(f"A claim passed over {job}, which was due{told}.")
