"""Enqueueing a random mix of jobs through the public API, and holding it to its answers."""

from backwave import EnqueueResult, EnqueueStatus, StoreUnavailable, Workflow
from backwave.jobs.call import Call
from simulation.hosts import Host
from simulation.ledger import Ticket
from simulation.scenario import BUDGETS, LARGEST_COST, QUEUES, Fault, Feature
from simulation.stories import plot
from simulation.timeline import SECOND, fail
from simulation.world import World

_NAMES = ("quick", "quick", "plain", "plain", "frail", "frail", "once", "new")
_TIMED_NAMES = ("timed", "timed-plain")


def prepare(host: Host, ticket: Ticket) -> Call:
    """The ticket's call. Parents that are not stored yet are its workflow's to add."""
    options = {
        "queue": ticket.queue,
        "delay": ticket.delay / SECOND,
        "after": [parent.jobs[0].row.id for parent in ticket.parents if parent.jobs],
        "on_parent_failure": "run" if ticket.despite_parents else "cancel",
        "idempotency_key": ticket.idempotency_key,
        "idempotency_ttl": ticket.idempotency_ttl / SECOND,
        "unique_key": ticket.unique_key,
        "unique_until": ticket.unique_until,
        "limit_key": ticket.limit_key,
        "order_key": ticket.order_key,
        "priority": ticket.priority,
        "cost": ticket.cost,
        "expires_in": ticket.expires_in and ticket.expires_in / SECOND,
        "debounce_key": ticket.debounce_key,
        "max_delay": ticket.max_delay and ticket.max_delay / SECOND,
    }
    return host.jobs[ticket.name].using(**options).prepare(ticket.number)


class Producer:
    def __init__(self, world: World, host: Host) -> None:
        self._world = world
        self._random = world.random
        self._host = host

    def run(self) -> None:
        world, random = self._world, self._random
        left = world.scenario.jobs
        while left > 0 and world.stormy:
            size = random.choice((1, 1, 1, 2, 4, 8))
            left -= size
            is_workflow = size > 1 and self._sometimes(Feature.PARENTS, 0.4)
            tickets = [self._ticket(may_debounce=not is_workflow) for _ in range(size)]
            try:
                if is_workflow:
                    self._enqueue_workflow(tickets)
                else:
                    calls = [prepare(self._host, ticket) for ticket in tickets]
                    results = self._host.app.enqueue_many(calls)
                    for ticket, result in zip(tickets, results, strict=True):
                        self._check(ticket, result)
            except StoreUnavailable:
                pass  # The jobs may or may not exist. If they do, the audit has them.
            share = world.scenario.storm * size // (world.scenario.jobs * world.scenario.rush)
            world.timeline.sleep(random.randint(0, share * 3 // 2))

    def _enqueue_workflow(self, tickets: list[Ticket]) -> None:
        flow, steps = Workflow("flow"), {}
        for place, ticket in enumerate(tickets):
            earlier = self._random.sample(tickets[:place], min(place, self._random.randint(0, 2)))
            ticket.parents += earlier
            ticket.workflow = flow
            after = [steps[parent] for parent in earlier]
            steps[ticket] = flow.add(prepare(self._host, ticket), after=after)
        result = self._host.app.enqueue_workflow(flow)
        self._world.ledger.seen[f"workflow {result.status}"] += 1
        if any(bool(ticket.jobs) != bool(result) for ticket in tickets):
            fail(f"A workflow was stored in part, or against its answer, {result}.")

    def _sometimes(self, feature: Feature, chance: float) -> bool:
        return self._world.uses(feature) and self._random.random() < chance

    def _ticket(self, may_debounce: bool) -> Ticket:
        world, random, sometimes = self._world, self._random, self._sometimes
        names = _TIMED_NAMES if sometimes(Feature.TIMEOUTS, 0.25) else _NAMES
        ticket = world.ledger.ticket(random.choice(names), random.choice((*QUEUES, QUEUES[0])))
        ticket.kills = world.suffers(Fault.KILLERS) and random.random() < 0.05
        if may_debounce and sometimes(Feature.DEBOUNCE, 0.25):
            ticket.name, ticket.debounce_key = random.choice(("quick", "quick", "plain")), "typing"
            ticket.delay = random.choice((0, SECOND, SECOND))
            ticket.max_delay = random.choice((None, SECOND, 2 * SECOND))
        else:
            self._relate(ticket)
            if sometimes(Feature.DURABLE, 0.2):
                ticket.name, ticket.plot = "story", plot(random)
        if sometimes(Feature.LIMITS | Feature.FAIRNESS | Feature.KEY_RATES, 0.7):
            ticket.limit_key = random.choice("xxxyyz")
        if sometimes(Feature.ORDER_KEYS, 0.3):
            ticket.order_key = random.choice("xxy")
        if sometimes(Feature.PRIORITIES, 0.5):
            ticket.priority = random.choice((-100, 1, 2, 100))
        if sometimes(Feature.BUDGETS, 0.7):
            names = random.choice((BUDGETS[:1], BUDGETS[:1], BUDGETS[1:], BUDGETS))
            ticket.cost = {name: random.choice((1, 2, 3, LARGEST_COST)) for name in names}
        if sometimes(Feature.EXPIRY, 0.25):
            ticket.expires_in = ticket.delay + random.randint(1, 4 * SECOND)
        return ticket

    def _relate(self, ticket: Ticket) -> None:
        """The options that cannot go with a debounce key."""
        world, random, sometimes = self._world, self._random, self._sometimes
        if sometimes(Feature.DELAYS, 0.25):
            ticket.delay = random.randint(0, 3 * SECOND)
        if sometimes(Feature.PARENTS, 0.35):
            recent = list(world.ledger.jobs.values())[-8:]
            stored = [job.ticket for job in recent if job.tick is None]
            ticket.parents = random.sample(stored, min(len(stored), random.randint(1, 3)))
        ticket.despite_parents = sometimes(Feature.PARENTS, 0.2)
        if sometimes(Feature.KEYS, 0.2):
            ticket.idempotency_key = "once"
            ticket.idempotency_ttl = random.choice((0, 2, 60)) * SECOND
        if sometimes(Feature.KEYS, 0.25):
            ticket.unique_key = "one"
            ticket.unique_until = random.choice(("finished", "started"))

    def _check(self, ticket: Ticket, result: EnqueueResult) -> None:
        ledger = self._world.ledger
        ledger.seen[f"enqueue {result.status}"] += 1
        stored = [job.row.id for job in (*ticket.jobs, ticket.replaced) if job]
        if stored != ([result.job_id] if result else []):
            fail(f"An enqueue answered {result}, and stored the jobs {stored}.")
        if result.status is EnqueueStatus.DUPLICATE:
            holder = ledger.jobs.get(result.job_id)
            if holder is None or not _keys(ticket) & _keys(holder.ticket):
                fail(f"An enqueue answered {result}, but that job never had its key.")
        elif ticket.refused != (result.status is EnqueueStatus.COST_OVER_BUDGET):
            fail(f"An enqueue answered {result}, for a cost of {ticket.cost}.")
        elif not (result or ticket.refused) and not any(
            parent.jobs[0].purged for parent in ticket.parents
        ):
            fail(f"An enqueue answered {result}, with no reason.")


def _keys(ticket: Ticket) -> set[tuple[str, str]]:
    return {(ticket.name, key) for key in (ticket.idempotency_key, ticket.unique_key) if key}
