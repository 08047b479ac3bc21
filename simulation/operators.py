"""An operator at the admin's API: rules, priorities, schedules, cancellations and retries."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from backwave import NotFound, OperationRefused, StoreUnavailable
from simulation.hosts import Host
from simulation.ledger import FAILED, Job, Ticket
from simulation.producers import prepare
from simulation.scenario import BUDGETS, LARGEST_COST, QUEUES, Feature
from simulation.timeline import MS, SECOND
from simulation.world import World


class Operator:
    def __init__(self, world: World, host: Host) -> None:
        self._world = world
        self._random = world.random
        self._host = host
        self._admin = host.app.admin
        self._schedules: list[str] = []

    def declare_schedules(self, hosts: list[Host]) -> None:
        """One in every host's code. `run` adds another to the store."""
        if self._world.uses(Feature.SCHEDULES):
            ticket = self._schedule_ticket()
            for host in (*hosts, self._host):
                self._schedule(host.app.schedule, "declared", host, ticket)
            self._schedules.append("declared")

    def run(self) -> None:
        world, app = self._world, self._host.app
        if world.uses(Feature.SCHEDULES) and self._random.random() < 0.5:
            add = partial(self._schedule, app.schedules.add, "added", self._host)
            self._insist(partial(add, self._schedule_ticket()))
            self._schedules.append("added")
        rules = {
            Feature.LIMITS: self._change_rules,
            Feature.FAIRNESS: self._set_fair,
            Feature.KEY_RATES: self._set_key_rate,
        }
        acts = rules | {
            Feature.BUDGETS: self._set_budget,
            Feature.PRIORITIES: self._set_priority,
            Feature.CANCELS: self._cancel,
            Feature.RETRIES: self._retry,
        }
        chosen = [act for feature, act in acts.items() if world.uses(feature)]
        for name in BUDGETS if world.uses(Feature.BUDGETS) else ():
            self._insist(partial(self._admin.set_budget, name, LARGEST_COST + 1, per=1))
        for feature, act in rules.items():
            for _ in range(3 if world.uses(feature) else 0):
                self._insist(act)
        while world.stormy:
            world.timeline.sleep(self._random.randint(0, 600 * MS))
            with suppress(StoreUnavailable, NotFound, OperationRefused):
                self._meddle_with_stories()
            if chosen:
                with suppress(StoreUnavailable, NotFound, OperationRefused):
                    self._random.choice(chosen)()
        for name in self._schedules:
            self._insist(partial(app.schedules.pause, name))

    def let_all_finish(self) -> None:
        for name, budget in list(self._world.ledger.budgets.items()):
            if budget.limit < LARGEST_COST:
                self._admin.set_budget(name, LARGEST_COST, per=0.5)
        for queue, rules in self._world.ledger.rules.items():
            if rules.get("paused"):
                self._admin.resume(queue)
        for job in list(self._world.ledger.unfinished.values()):
            for key in (key for key in job.ticket.plot if key not in job.signals):
                with suppress(NotFound):
                    self._signal(job, key)

    def _meddle_with_stories(self) -> None:
        world, random = self._world, self._random
        stories = [job for job in world.ledger.jobs.values() if job.ticket.plot]
        for job in random.sample(stories, min(3, len(stories))):
            self._signal(job, random.choice(job.ticket.plot))
            if job.row.state in FAILED and world.uses(Feature.RETRIES):
                start = random.choice((None, *job.checkpoints))
                self._admin.retry(job.row.id, from_checkpoint=start)
            elif job.checkpoints and world.uses(Feature.CANCELS) and random.random() < 0.2:
                self._admin.cancel(job.row.id)
        if world.uses(Feature.CANCELS) and world.uses(Feature.RETRIES):
            self._cancel_and_retry_a_tree()

    def _cancel_and_retry_a_tree(self) -> None:
        children = [job for job in self._world.ledger.unfinished.values() if job.ticket.spawner]
        if children and self._random.random() < 0.5:
            parent = self._random.choice(children).ticket.spawner.row.id
            self._admin.cancel(parent)
            self._world.timeline.sleep(self._random.randint(0, SECOND))
            self._admin.retry(parent)

    def _signal(self, job: Job, key: str) -> None:
        if key.startswith("receive"):
            self._host.app.signal(job.row.id, key, self._random.randrange(1_000))

    def _insist(self, act: Callable[[], object]) -> None:
        while True:
            try:
                act()
                return
            except StoreUnavailable:
                self._world.timeline.sleep(300 * MS)

    def _schedule_ticket(self) -> Ticket:
        ticket = self._world.ledger.ticket("quick", self._random.choice(QUEUES))
        ticket.interval = self._random.choice((1, 2)) * SECOND
        if self._world.uses(Feature.PRIORITIES):
            ticket.priority = self._random.choice((0, 1))
        ticket.catch_up = self._random.choice(("latest", "all", "none"))
        return ticket

    def _schedule(self, how: Callable[..., object], name: str, host: Host, ticket: Ticket) -> None:
        call, overlap = prepare(host, ticket), ticket.catch_up != "none"
        how(name, ticket.interval / SECOND, call, catch_up=ticket.catch_up, overlap=overlap)

    def _change_rules(self) -> None:
        random, admin = self._random, self._admin
        queue, amount = self._queue(), random.choice((1, 1, 2, 3, None))
        match random.randrange(8):
            case 0 | 1:
                admin.set_limit(queue, amount)
            case 2 | 3 | 4:
                admin.set_key_limit(queue, amount)
            case 5:
                admin.set_rate(queue, amount, per=random.choice((0.2, 0.6)))
            case 6:
                admin.pause(queue)
            case 7:
                admin.resume(queue)

    def _queue(self) -> str:
        return self._random.choice((*QUEUES, QUEUES[0]))

    def _set_fair(self) -> None:
        self._admin.set_fair(self._queue(), self._random.random() < 0.8)

    def _set_key_rate(self) -> None:
        choice = self._random.choice
        self._admin.set_key_rate(self._queue(), choice((1, 1, 2, None)), per=choice((0.3, 1)))

    def _set_budget(self) -> None:
        choice = self._random.choice
        amount = choice((2, LARGEST_COST, LARGEST_COST, 7, 12, None))
        self._admin.set_budget(choice((*BUDGETS, BUDGETS[0])), amount, per=choice((0.4, 1, 1.5)))

    def _set_priority(self) -> None:
        if ids := sorted(self._world.ledger.unfinished):
            self._admin.set_priority(self._random.choice(ids), self._random.choice((-1, 0, 1, 2)))

    def _cancel(self) -> None:
        jobs = self._world.ledger.unfinished
        running = [job_id for job_id, job in jobs.items() if job.row.state == "leased"]
        if ids := sorted(self._random.choice((running, jobs))):
            self._admin.cancel(self._random.choice(ids))
            if self._world.uses(Feature.RETRIES) and self._random.random() < 0.3:
                self._retry()

    def _retry(self) -> None:
        jobs = self._world.ledger.jobs
        failed = [job_id for job_id, job in jobs.items() if job.row.state in FAILED]
        if self._random.random() < 0.25:
            self._admin.retry_many(self._random.choice(FAILED))
        elif failed:
            self._admin.retry(self._random.choice(failed))
