"""A worker process: the real machine, store calls and maintenance, with tasks for its threads."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from backwave import StoreUnavailable
from backwave.app import declarations_of
from backwave.core import messages as m
from backwave.core import verdicts
from backwave.core.attempts import Outcome
from backwave.core.instants import NEVER
from backwave.core.machine import Machine
from backwave.core.records import Claimer, Lease
from backwave.jobs.job import spec_of
from backwave.worker.attempts import Attempts
from backwave.worker.store_calls import StoreCalls
from simulation.checks.workers import Watch
from simulation.hosts import Host
from simulation.ledger import Attempt, Call
from simulation.scenario import KINDS
from simulation.timeline import MS, SECOND, Life, Task, fail
from simulation.world import World

_EXIT_TIME = 3 * SECOND
"""How long after its grace a stopping worker may take to exit."""

_LISTED_AFTER_EXIT = 4 * SECOND
"""Longer than a last announcement takes to land."""


class Process(Life):
    def __init__(
        self, world: World, host: Host, name: str, on_exit: Callable[[Host], object]
    ) -> None:
        self.name = name
        self.host = host
        self._world = world
        self._on_exit = on_exit
        self._timeline = world.timeline
        plan = declarations_of(host.app).plan()
        plan.claimer = Claimer(name, plan.claimer.max_attempts)
        maintenance = plan.maintenance(_never_waits)
        self._groups = plan.groups
        self._store_calls = StoreCalls(plan.app_context, plan.claimer, maintenance)
        self._attempts = Attempts(plan, _never_waits)
        self._machine = Machine(
            plan.groups,
            [task.spec for task in maintenance],
            max_batch=world.scenario.bounds.max_claim_batch,
            burst=world.stormy and world.random.random() < 0.08,
            stop_when_stuck=world.random.random() < 0.7,
        )
        self._handlers: dict[Lease, Task] = {}
        self._watch = Watch(name, plan.groups, host.jobs.keys(), world.ledger, world.timeline)
        self._ended: list[Outcome] = []
        self._told_to_stop = False
        self._timer_at = NEVER
        self._rings: Counter[int] = Counter()
        self._later(0, m.Timer())

    def hint(self, queue: str | None, delay: int) -> None:
        self._later(delay, m.Hint(queue))

    def stop(self, hurry: bool) -> None:
        self._later(0, m.Stop(hurry))
        grace = 0 if hurry else round(max(group.grace for group in self._groups) * SECOND)
        self._timeline.after(grace + _EXIT_TIME, self._check_exited, life=self)

    def drain(self) -> None:
        self._machine.drain()
        self._later(0, m.Timer())

    def exit(self) -> None:
        if self.alive:
            self.alive = False
            self._on_exit(self.host)

    def _later(self, delay: int, event: m.Event) -> None:
        self._timeline.after(delay, self._feed, event, life=self)

    def _feed(self, event: m.Event) -> None:
        machine, now = self._machine, self._timeline.now
        for command in machine.step(event, now):
            self._obey(command)
        self._told_to_stop |= isinstance(event, m.Stop) or machine.has_stuck
        if self._told_to_stop:
            for lease in self._handlers:
                self._attempt(lease).shut_down = True
        if machine.finished:
            self.exit()
        elif machine.wake_at < self._timer_at:
            self._timer_at = machine.wake_at
            self._timeline.after(max(0, self._timer_at - now), self._ring, life=self)

    def _ring(self) -> None:
        if (now := self._timeline.now) >= self._timer_at:
            self._timer_at = NEVER
            self._rings[now] += 1
            if self._rings[now] > 10:
                fail(f"{self.name} spins: its timer is due again as soon as it has gone off.")
            self._feed(m.Timer())
            if not (self._machine.stopping or self._machine.finished):
                self._watch.check_busy()

    def _obey(self, command: m.Command) -> None:
        match command:
            case m.Start(leases):
                for lease in leases:
                    self._start(lease)
            case m.Interrupt(leases):
                for lease in leases:
                    task = self._handlers.get(lease)
                    if task and KINDS[lease.name].is_async and not hasattr(task, "is_deaf"):
                        self._timeline.rouse(task)
            case m.Stuck():
                self._world.ledger.seen["stuck"] += 1
            case m.Abandon(leases):
                self._abandon(leases)
            case _:
                self._timeline.spawn(self, self._perform, command)

    def _perform(self, call: m.Call) -> None:
        answer = self._store_calls.perform(call)
        if not isinstance(self._store_calls.fault, StoreUnavailable | None):
            fail(f"{call} raised {self._store_calls.fault!r}.")
        self._later(0, answer)

    def _attempt(self, lease: Lease) -> Attempt:
        return self._world.ledger.attempts[lease.id, lease.attempt]

    def _start(self, lease: Lease) -> None:
        self._watch.started(lease)
        delay = self._world.random.randint(0, 2 * MS)
        self._handlers[lease] = self._timeline.spawn(self, self._run, lease, delay=delay)

    def _run(self, lease: Lease) -> None:
        spec, kind = spec_of(self.host.jobs[lease.name]), KINDS[lease.name]
        self._attempt(lease).began_at = self._timeline.now
        if kind.timeout:
            self._later(0, m.Began(lease, kind.timeout))
        if kind.is_async:
            outcome = _finish(self._attempts.run_async(spec, lease))
        else:
            outcome = self._attempts.run_plain(spec, lease)
        if not self.alive:
            return
        self._watch.ended(lease)
        self._handlers.pop(lease, None)
        if not self._ended:
            self._timeline.after(self._world.random.randint(0, 3 * MS), self._flush, life=self)
        self._ended.append(outcome)

    def _flush(self) -> None:
        outcomes, self._ended = self._ended, []
        self._feed(m.Ended(outcomes))

    def _abandon(self, leases: list[Lease]) -> None:
        outcomes = []
        for lease in leases:
            kind = KINDS[lease.name]
            self._attempt(lease).shut_down = True
            self._world.ledger.seen["abandoned"] += 1
            outcomes.append(verdicts.interrupted(lease, kind.retry, (kind.timeout or 0) / SECOND))
        if outcomes:
            self._later(0, m.Ended(outcomes))

    def _check_exited(self) -> None:
        if not self.frozen_until:
            fail(f"{self.name} still runs, well after its grace.")


class Fleet:
    """One process on each host, which is replaced soon after it has gone."""

    def __init__(self, world: World) -> None:
        self.processes: dict[Host, Process] = {}
        self._world = world
        self._started = 0

    def start(self, host: Host) -> None:
        self._started += 1
        name = f"{host.name}:{self._started}"
        self.processes[host] = Process(self._world, host, name, self._replace)

    def _replace(self, host: Host) -> None:
        world = self._world
        if world.trace:
            world.trace(f"{world.timeline.now / SECOND:10.6f} {self.processes[host].name} is gone")
        world.timeline.after(_LISTED_AFTER_EXIT, self._strike_off, self.processes[host].name)
        world.timeline.after(world.random.randint(50 * MS, SECOND), self.start, host)

    def _strike_off(self, name: str) -> None:
        """Budgets are kept only for live workers, so both stores must learn of a death at once.

        Left alone, SQLite would look for the process, and PostgreSQL wait for its entry to lapse.
        """
        self._world.database.backend.retire(name)
        self._world.landed(Call("retire", (name,), None))


def _finish(coroutine: Any) -> Outcome:
    """A simulated handler waits by giving up its task, so its coroutine never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
    raise AssertionError("A simulated handler awaited something.")


def _never_waits(*args: Any) -> None:
    raise AssertionError("No simulated hook or observer is async.")
