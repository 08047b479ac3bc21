"""No budget is passed, and a job leaves enough of it for those that come before it in any queue."""

from collections import defaultdict
from collections.abc import Iterable

from simulation.checks.replay import Replay, age
from simulation.ledger import Job, Ledger
from simulation.timeline import fail

Backlog = tuple[str, int, frozenset[str]]
"""The jobs of one queue and priority whose costs name the same budgets."""


def backlog_of(job: Job) -> Backlog:
    return job.ticket.queue, job.priority, frozenset(job.cost)


def is_over(ledger: Ledger, cost: dict[str, int]) -> bool:
    budgets = ledger.budgets
    return any(name in budgets and amount > budgets[name].limit for name, amount in cost.items())


def surely_affordable(replay: Replay, job: Job, also: Iterable[Job] = ()) -> bool:
    """Whether its budgets cover it, beside each waiting job, or of `also`, that may go first."""
    ledger = replay.ledger

    def may_be_first(other: Job) -> bool:
        if other.priority != job.priority:
            return other.priority > job.priority
        is_fair = ledger.rules[other.ticket.queue].get("fair")
        return is_fair or replay.is_suspect(other) or age(other) <= age(job)

    for name in job.cost.keys() & ledger.budgets.keys():
        early = (x for x in ledger.unfinished.values() if x.row.state == "pending")
        rivals = {*replay.waiting, *also, *filter(replay.is_suspect, early)}
        needed = sum(other.cost.get(name, 0) for other in rivals if may_be_first(other))
        if ledger.budgets[name].surely_left(replay.now) < needed:
            return False
    return True


def may_be_behind_others(replay: Replay, job: Job) -> bool:
    """A key's parked jobs that have a cost come back in one line, whichever budgets they name."""
    return bool(job.cost and replay.has_key_rules(job)) and any(
        (-other.priority, age(other)) < (-job.priority, age(job))
        and (other.cost.keys() != job.cost.keys() or is_over(replay.ledger, other.cost))
        for other in replay.waiting
        if other.key == job.key and other.cost
    )


class Precedence:
    """Who comes first for a budget, as things stood before one claim."""

    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._backlogs: dict[Backlog, list[Job]] = defaultdict(list)
        for job in sorted((job for job in replay.waiting if job.cost), key=age):
            self._backlogs[backlog_of(job)].append(job)

    def check_start(self, job: Job) -> None:
        """The job has just been charged."""
        replay, ledger = self._replay, self._replay.ledger
        for name in sorted(job.cost.keys() & ledger.budgets.keys()):
            left = ledger.budgets[name].left(replay.now)
            ledger.seen["budget reached"] += left == 0
            if left < 0:
                fail(f"{job} took budget {name} {-left} past its amount.")
            if replay.request.suspects == "solo":
                continue
            for backlog, jobs in self._backlogs.items():
                if name in backlog[2] and all(map(self._is_served, jobs)):
                    self._check_left_for(jobs, job, name, left)

    def _check_left_for(self, jobs: list[Job], job: Job, name: str, left: int) -> None:
        ledger, head = self._replay.ledger, jobs[0]
        is_fair = ledger.rules[head.ticket.queue].get("fair")
        own_head = self._backlogs[backlog_of(job)][0]
        is_older = age(head) < age(own_head) or (head is own_head and not is_fair)
        if head.priority > job.priority:
            if needed := sum(other.cost[name] for other in jobs if self._is_ready(other)):
                ledger.seen["budget kept for a higher priority"] += 1
            if left < needed:
                fail(
                    f"{job} left {left} of budget {name}, though jobs of a higher priority in "
                    f"queue {head.ticket.queue} wait for {needed}."
                )
        elif head.priority == job.priority and is_older and self._is_ready(head):
            ledger.seen["budget kept for an older job"] += 1
            # In a fair queue any of them may be next.
            if left < min(other.cost[name] for other in (jobs if is_fair else [head])):
                fail(f"{job} left {left} of budget {name}, which starves the older {head}.")

    def _is_ready(self, job: Job) -> bool:
        replay = self._replay
        return (
            job in replay.waiting
            and replay.has_order_key(job)
            and not replay.has_key_rules(job)
            and not job.has_expired(replay.now)
            and not is_over(replay.ledger, job.cost)
        )

    def _is_served(self, job: Job) -> bool:
        replay, queue = self._replay, job.ticket.queue
        own = {quota.queue for quota in replay.request.quotas}, replay.claimer.max_attempts
        return not replay.ledger.rules[queue].get("paused") and any(
            queue in queues and job.ticket.name in names
            for queues, names in (own, *replay.ledger.workers.values())
        )
