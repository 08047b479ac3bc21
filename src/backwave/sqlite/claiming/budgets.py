"""Budgets, which all queues share."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

from msgspec.json import decode

from backwave.core.instants import NEVER
from backwave.sqlite.claiming.backlog import Backlog, Candidate, Rules, age
from backwave.sqlite.claiming.spending import Meter, sql
from backwave.sqlite.presence import is_alive
from backwave.sqlite.statements import gathered, one
from backwave.store.rows import Presence
from backwave.store.scripts import Script

_LOOK_AHEAD = 1_000


def meters(names: Iterable[str]) -> Script[dict[str, Meter]]:
    """Of those budgets that are set."""
    found = yield from gathered(sql.budgets(names=list(names)))
    return {name: Meter("", amount, per) for name, (amount, per) in found.items()}


def is_over(cost: Mapping[str, int], known: Mapping[str, Meter]) -> bool:
    """Whether one of the budgets can never cover the cost."""
    return any(name in known and amount > known[name].limit for name, amount in cost.items())


class Budgets:
    """For one claim, which serves `queues` and knows `names`."""

    def __init__(
        self,
        now: int,
        queues: Collection[str],
        names: Collection[str],
        rules_of: Callable[[str], Script[Rules]],
    ) -> None:
        self.known: dict[str, Meter] = {}
        """Those of the budgets met so far that are set."""
        self._now = now
        self._queues = queues
        self._names = names
        self._rules_of = rules_of
        self._asked: set[str] = set()
        self._workers: list[Presence] | None = None

    def room(
        self, cost: Mapping[str, int], reserved: Mapping[str, int]
    ) -> Script[tuple[dict[str, int], int | None]]:
        """What is left of each budget, and None if that covers the cost, or else when it will."""
        yield from self._learn(cost)
        room, openings, fits = {}, [], True
        for name in cost.keys() & self.known.keys():
            meter = self.known[name]
            kept = min(reserved.get(name, 0), meter.limit)
            left = (yield from meter.left(self._now, [name]))[name]
            room[name] = left - kept
            fits &= room[name] >= cost[name]
            if left < (need := min(cost[name] + kept, meter.limit)):
                openings.append((yield from meter.opens_at(self._now, name, need)))
        return room, None if fits else max(openings, default=NEVER)

    def reserved(self, priority: int, job: Candidate) -> Script[Counter[str]]:
        """What the job must leave for the jobs that come before it, in any queue.

        Those are up to a thousand due jobs of a higher priority, the next job of each older backlog
        of its own priority, and the jobs on their last chance. Its own backlog counts as older if
        the claimer cannot run the oldest job there.
        """
        wanted, costs = set(job.cost or ()), list[dict[str, int] | None]()
        backlogs = yield from gathered(sql.costed_backlogs())
        for budgets, other, level in sorted(backlogs, key=lambda b: (-b[2], b[1], b[0])):
            if level < priority or len(costs) >= _LOOK_AHEAD:
                break
            if wanted.isdisjoint(decode(budgets)):
                continue
            anyone = {"now": self._now, "names": None, "suspects": True}
            backlog = Backlog((yield from self._rules_of(other)), anyone)
            head = yield from backlog.next_job(level, budgets)
            if head is None or not (yield from self._is_served(other, head.name)):
                continue
            if level > priority:
                costs += (x.cost for x in (yield from backlog.oldest(level, budgets, _LOOK_AHEAD)))
            elif age(head) < age(job):
                costs.append(head.cost)
        for other, name, cost in (yield from gathered(sql.costed_last_chances(priority=priority))):
            if (yield from self._is_served(other, name)):
                costs.append(cost)
        yield from self._learn({name for cost in costs for name in cost or ()})
        total: Counter[str] = Counter()
        for cost in costs:
            if cost and not is_over(cost, self.known):
                total.update(cost)
        return total

    def charge(self, jobs: list[Candidate]) -> Script[None]:
        total: Counter[str] = Counter()
        for job in jobs:
            total.update(job.cost or ())
        for name in total.keys() & self.known.keys():
            yield from self.known[name].spend(self._now, {name: total[name]})

    def _learn(self, names: Iterable[str]) -> Script[None]:
        if new := set(names) - self._asked:
            self._asked |= new
            self.known |= yield from meters(new)

    def _is_served(self, queue: str, name: str) -> Script[bool]:
        """Whether a job of this queue and name could start: here, or in another live worker."""
        if (yield from self._rules_of(queue)).paused:
            return False
        if queue in self._queues and name in self._names:
            return True
        if self._workers is None:
            listed = decode((yield from one(sql.workers())), type=list[Presence])
            self._workers = [*filter(is_alive, listed)]
        return any(
            queue in group.queues or any(re.match(each, queue, re.S) for each in group.patterns)
            for worker in self._workers
            if name in worker.names
            for group in worker.groups
        )
