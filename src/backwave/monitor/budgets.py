"""Why a budget keeps a job waiting. It follows the rules by which a claim pays for a job."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from backwave.core.instants import as_datetime, as_timedelta
from backwave.core.phrases import allowance, counted, instant
from backwave.core.plain_codec import decode_plain
from backwave.core.states import Stage
from backwave.core.views import Obstacle, Reason, WorkerInfo
from backwave.store.reader import Reader
from backwave.store.reader_rows import Backlog, BudgetSettings, Contender, JobRow, QueueSettings

_LOOK_AHEAD = 1_000


class Budgets:
    """The budgets as they stand at one instant."""

    def __init__(
        self,
        reader: Reader,
        now: int,
        rules: dict[str, QueueSettings],
        workers: list[WorkerInfo],
    ) -> None:
        self._reader = reader
        self._backlogs = reader.backlogs
        self._now = now
        self._rules = rules
        self._workers = workers

    def reasons(self, job: JobRow) -> Iterator[Reason]:
        cost = self._cost(job)
        if over := self._over(cost):
            for name in over:
                message = (
                    f"It costs {cost[name]:,}, which {self._described(name)} can never cover: "
                    "raise the budget, or cancel the job."
                )
                yield Reason(Obstacle.OVER_BUDGET, message)
            return
        competes = cost and job.stage is Stage.READY and job.due_at <= self._now
        ahead = self._ahead(job) if competes else []
        for name, amount in cost.items():
            first = [each for each in ahead if name in self._cost(each)]
            reserved = sum(self._cost(each)[name] for each in first)
            if reason := self._reason(job, name, amount, first, reserved):
                yield reason

    def is_spent_for(self, backlog: Backlog) -> bool:
        """Whether the backlog's next job cannot be paid for, so that others pass it."""
        if not backlog.budgets or (head := self._head(backlog)) is None:
            return False
        return any(amount > self._left(name) for name, amount in self._cost(head).items())

    def _reason(
        self, job: JobRow, name: str, amount: int, first: list[Contender], reserved: int
    ) -> Reason | None:
        left, budget = self._left(name), self._set[name]
        if left >= amount + reserved:
            return None
        message = f"It costs {amount:,}, and {self._described(name)} has {left:,} left"
        if left < amount:
            message += f", too little until {self._covers_at(budget, amount)}"
        if not first:
            return Reason(Obstacle.BUDGET, f"{message}.")
        head, needs = first[0], self._cost(first[0])[name]
        rank = f"has priority {head.priority} and " * (head.priority > job.priority)
        message += f". Job {head.id} of queue {head.queue!r} comes first: it {rank}costs {needs:,}"
        if left < needs:
            message += f", which is there at {self._covers_at(budget, needs)}"
        if first[1:]:
            more = counted(len(first) - 1, "more job")
            message += f". Then at least {more} will take {reserved - needs:,}"
        obstacle = Obstacle.BUDGET if left < amount else Obstacle.BUDGET_RESERVED
        return Reason(obstacle, f"{message}.", (head.id,))

    def _ahead(self, job: JobRow) -> list[Contender]:
        """The jobs that get one of this job's budgets before it does, in order."""
        wanted = self._cost(job).keys()
        ahead = [*filter(self._is_served, self._backlogs.last_chances(job.priority))]
        for backlog in sorted(self._backlogs.costed(), key=lambda each: -each.priority):
            if backlog.priority < job.priority or len(ahead) >= _LOOK_AHEAD:
                break
            if wanted.isdisjoint(backlog.names):
                continue
            if (head := self._head(backlog)) is None or not self._is_served(head):
                continue
            if backlog.priority > job.priority:
                ahead += self._backlogs.oldest(self._now, backlog, _LOOK_AHEAD)
            elif backlog.holds(job):
                ahead += [head] * (head.id != job.id)
            else:
                oldest = self._backlogs.oldest(self._now, backlog, 1)
                ahead += (head for x in oldest if (x.due_at, x.id) < (job.due_at, job.id))
        payable = (each for each in ahead if not self._over(self._cost(each)))
        return sorted(payable, key=lambda each: (-each.priority, each.due_at, each.id))

    def _head(self, backlog: Backlog) -> Contender | None:
        is_fair = backlog.queue in self._rules and self._rules[backlog.queue].fair
        in_turn = self._backlogs.next_in_turn(self._now, backlog) if is_fair else None
        return in_turn or next(iter(self._backlogs.oldest(self._now, backlog, 1)), None)

    def _is_served(self, job: Contender) -> bool:
        if job.queue in self._rules and self._rules[job.queue].paused:
            return False
        return any(each.serves(job.queue) and job.name in each.names for each in self._workers)

    @cached_property
    def _set(self) -> dict[str, BudgetSettings]:
        return {name: each for name, each in self._reader.budgets().items() if each.amount}

    @cached_property
    def _spent(self) -> Counter[str]:
        return self._backlogs.spent(self._now)

    def _cost(self, job: JobRow | Contender) -> dict[str, int]:
        """The cost without the budgets that are not set, which are unlimited."""
        cost = decode_plain(job.cost or "{}")
        return {name: cost[name] for name in sorted(cost) if name in self._set}

    def _over(self, cost: dict[str, int]) -> list[str]:
        return [name for name, amount in cost.items() if amount > (self._set[name].amount or 0)]

    def _left(self, name: str) -> int:
        return max(0, (self._set[name].amount or 0) - self._spent[name])

    def _covers_at(self, budget: BudgetSettings, amount: int) -> str:
        allowed = (budget.amount or 0) - amount
        at = self._backlogs.frees_at(self._now, "", budget.name, budget.per or 0, allowed)
        return instant(as_datetime(at or self._now))

    def _described(self, name: str) -> str:
        budget = self._set[name]
        return f"budget {name!r} ({allowance(budget.amount or 0, as_timedelta(budget.per or 0))})"
