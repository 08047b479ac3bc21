"""Driving the worker's own machine on one thread, from one due instant to the next."""

from collections import deque
from collections.abc import Callable, Coroutine, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias, cast

from backwave.app import App, declarations_of
from backwave.core import messages as m
from backwave.core.attempts import HeldLease
from backwave.core.instants import LONGEST, MINUTE, NEVER, SECOND, as_timedelta, span
from backwave.core.machine import Machine
from backwave.core.pumps import RETRY
from backwave.core.records import Claimed
from backwave.core.settings import DEFAULT_RETENTION
from backwave.core.sharded.machine import ShardedMachine
from backwave.core.sharded.shard import ShardMachine
from backwave.testing.crashes import Crashes
from backwave.testing.failures import OnError, WatchedAttempts, WatchedDelivering
from backwave.testing.handlers import Handlers
from backwave.testing.ledger import Ledger
from backwave.testing.timers import Clock
from backwave.worker.maintenance import Purging
from backwave.worker.observing import Delivering
from backwave.worker.plan import Plan, WaitFor
from backwave.worker.store_calls import StoreCalls

Work: TypeAlias = Iterator[Callable[[], object] | Coroutine[Any, Any, object]]
"""What the harness must do next: call a function outside the loop, or await a coroutine on it."""

SHORT_SLEEP = MINUTE
"""A sleep that would end this soon after the clock stops is cut short, so that its job finishes."""


class _Store:
    """The worker's side of one store."""

    def __init__(self, plan: Plan, wait_for: WaitFor, on_error: OnError) -> None:
        self.plan = plan
        self.attempts = WatchedAttempts(plan, wait_for, on_error)
        plan.limits.apply()
        maintenance = plan.housekeeping()
        # A test that moves the clock on by days still wants to see its jobs.
        if plan.app_context.retention is DEFAULT_RETENTION:
            maintenance = [task for task in maintenance if not isinstance(task, Purging)]
        maintenance += [
            WatchedDelivering(plan, observer, wait_for, on_error) for observer in plan.observers
        ]
        self.maintenance = {task.spec: task for task in maintenance}
        self.calls = StoreCalls(plan.app_context, plan.claimer, maintenance)

    def next_expiry(self, now: int) -> int:
        return self.plan.app_context.engine.backend.reader.next_expiry(now) or NEVER


def _machine_for(plan: Plan, stores: Mapping[str | None, _Store]) -> Machine | ShardedMachine:
    if not plan.shards:
        return Machine(
            plan.groups, [*stores[None].maintenance], max_batch=plan.max_batch, most_riding=0
        )
    machines = [
        ShardMachine(
            name, plan.groups, [*stores[name].maintenance], max_batch=each.max_batch, most_riding=0
        )
        for name, each in plan.shards.items()
    ]
    return ShardedMachine(machines, plan.groups)


class Driver:
    """The machine polls every microsecond, so nudging its time by one has it look at everything.

    Nudges are added to the machine's time only. Leases are too long to lapse in a jump.
    """

    def __init__(
        self,
        app: App,
        clock: Clock,
        handlers: Handlers,
        ledgers: Mapping[str | None, Ledger],
        crashes: Crashes,
        raise_errors: bool,
    ) -> None:
        self.errors: list[BaseException] = []
        plan = declarations_of(app).plan(poll_interval=as_timedelta(1), lease=as_timedelta(LONGEST))
        self._app_context = plan.app_context
        self._worker = plan.claimer.worker
        self._clock = clock
        self._handlers = handlers
        self._ledgers = ledgers
        self._crashes = crashes
        plan.around = [*plan.around, crashes.around]
        self._grace = max(span(group.grace, "grace") for group in plan.groups) + SECOND
        wait_for = handlers.wait_for
        on_error: OnError = self.errors.append if raise_errors else lambda error: None
        self._stores: dict[str | None, _Store] = {}
        for each in plan.each_store():
            each.around = plan.around
            self._stores[each.app_context.shard] = _Store(each, wait_for, on_error)
        self._machine = _machine_for(plan, self._stores)
        self._commands: deque[m.Command] = deque()
        self._nudges = 0
        self._changed = False
        self._due_at = NEVER

    @property
    def holds_jobs(self) -> bool:
        return bool(self._machine.running or self._machine.unreported)

    def drive(self, until: int) -> Work:
        """Stops early, with the clock at the failure, if there is one to raise."""
        clock, handlers = self._clock, self._handlers
        if any(store.calls.fault for store in self._stores.values()):
            self._nudges += RETRY
        while True:
            yield from self._round()
            if self.errors:
                return
            if self._changed or handlers.wake(clock.now):
                continue
            if clock.now < until:
                expiry = min(store.next_expiry(clock.now) for store in self._stores.values())
                clock.now = min(until, self._due_at, handlers.next_at(), expiry)
            elif not handlers.wake(until + SHORT_SLEEP):
                return

    def shut_down(self) -> Work:
        """Interrupt the handlers that are asleep, and put their jobs back."""
        self._feed(m.Stop(hurry=True))
        yield from self._round()
        self._handlers.give_up(list(self._handlers.running))
        yield from self._round()

    def retire(self) -> None:
        for store in self._stores.values():
            if store.calls.fault is None:
                store.plan.app_context.engine.backend.retire(self._worker)

    def _round(self) -> Work:
        """Poll once, and follow up all that comes of it. If nothing did, `_due_at` is complete."""
        handlers = self._handlers
        self._changed, self._due_at = False, NEVER
        self._nudges += 1
        self._feed(m.Timer())
        handlers.pass_deadlines(self._grace)
        while True:
            while self._commands:
                yield from self._execute(self._commands.popleft())
            if handlers.running and not handlers.ended:
                yield handlers.run_until_idle()
            if crashed := self._crashes.expire():
                self._changed = True
                handlers.interrupt(crashed)
                handlers.give_up(crashed)
            if not handlers.ended:
                return
            outcomes, handlers.ended = handlers.ended, []
            self._changed = True
            self._feed(m.Ended(outcomes))

    def _feed(self, event: m.Event) -> None:
        self._commands += self._machine.step(event, self._clock.now + self._nudges)

    def _execute(self, command: m.Command) -> Work:
        match command:
            case m.Start(leases):
                self._changed = True
                for lease in leases:
                    yield from self._start(lease)
            case m.Interrupt(leases):
                self._handlers.interrupt(leases)
            case m.Stuck(leases) | m.Abandon(leases):
                self._handlers.give_up(leases)
            case m.OnShard(shard, call):
                yield from self._send(shard, cast(m.Call, call))
            case _:
                yield from self._send(None, command)

    def _send(self, shard: str | None, call: m.Call) -> Work:
        maintenance = self._stores[shard].maintenance
        match call:
            case m.Claim() if self.errors:
                self._answer(shard, m.ClaimDone(call, Claimed()))
            case m.MaintenanceSpec() if isinstance(maintenance[call], Delivering):
                yield partial(self._handlers.context.copy().run, self._call, shard, call)
            case m.MaintenanceSpec() if isinstance(maintenance[call], Purging):
                self._ledgers[shard].keep()
                self._call(shard, call)
            case _:
                self._call(shard, call)

    def _answer(self, shard: str | None, answer: m.Answer) -> None:
        self._feed(answer if shard is None else m.OnShard(shard, answer))

    def _start(self, lease: HeldLease) -> Work:
        spec, attempts = self._app_context.jobs[lease.name], self._stores[lease.shard].attempts
        if not spec.is_async:
            yield partial(self._handlers.run_plain, attempts, spec, lease)
            return
        if spec.timeout is not None:
            self._feed(m.Began(lease, spec.timeout))
        yield self._handlers.spawn(attempts, spec, lease)

    def _call(self, shard: str | None, call: m.Call) -> None:
        calls = self._stores[shard].calls
        answer = calls.perform(call)
        self._answer(shard, answer)
        wait = None
        match answer:
            case m.ClaimDone():
                wait = answer.claimed.wait
            case m.MaintenanceDone():
                wait = answer.wait
                self._changed |= answer.made_work
            case m.Failed() if calls.fault:
                # A worker would keep trying, but in a test nobody is going to fix the store.
                self.errors.append(calls.fault)
        if wait:
            self._due_at = min(self._due_at, self._clock.now + wait)
