"""One loop, one lock and one set of handlers, over a machine and a store for each shard."""

import functools
from contextlib import suppress
from typing import cast

from backwave.core import messages as m
from backwave.core.errors import BackwaveError, ConfigurationError, SchemaError
from backwave.core.machine import FEW_RIDING, MOST_RIDING
from backwave.core.sharded.machine import ShardedMachine
from backwave.core.sharded.shard import ShardMachine
from backwave.worker.runtime import RETIRE_SECONDS, Worker
from backwave.worker.sharded.opening import Opening, ShardLog, open_any
from backwave.worker.sharded.threads import CallThreads
from backwave.worker.store_calls import StoreCalls

_FEW = 8
_SLOWER = 60
"""With more than a few shards, a lookout says when each needs a poll, so its own are this rare."""


class ShardedWorker(Worker):
    _machine: ShardedMachine | None

    @property
    def _reaches_store(self) -> bool:
        return bool(self._in_service())

    def _in_service(self) -> list[str]:
        machine = self._machine
        working = (name for name, calls in self._calls.items() if calls.fault is None)
        return [name for name in working if machine and machine.is_open(name)]

    def _open(self) -> None:
        open_any(list(self.plan.shards.values()))

    def _apply_limits(self) -> None:
        """Each shard's `Opening` does."""

    def _new_machine(self) -> ShardedMachine:
        self._threads = CallThreads()
        self._calls: dict[str, StoreCalls] = {}
        self._openings: list[Opening] = []
        machines, count = [], len(self.plan.shards)
        for number, (name, plan) in enumerate(self.plan.shards.items(), 1):
            is_remote = plan.app_context.engine.raw_backend.place.is_remote
            looks_out = count > _FEW and is_remote
            slower = _SLOWER if looks_out else 1
            log = ShardLog(name)
            opening = Opening(plan, log, functools.partial(self._feed_from, name), looks_out)
            maintenance = [opening, *plan.maintenance(self._handlers.wait_for, slower)]
            self._openings.append(opening)
            self._calls[name] = StoreCalls(
                plan.app_context, plan.claimer, maintenance, log, plan.isolated
            )
            machines.append(
                ShardMachine(
                    name,
                    plan.groups,
                    [task.spec for task in maintenance],
                    max_batch=plan.max_batch,
                    most_riding=FEW_RIDING if is_remote else MOST_RIDING,
                    burst=self._burst,
                    isolated=plan.isolated,
                    is_mixed=plan.is_mixed,
                    slower=slower,
                    phase=number / count,
                )
            )
        return ShardedMachine(
            machines,
            self.plan.groups,
            burst=self._burst,
            stop_when_stuck=self._stop_when_stuck,
            isolated=self.plan.isolated,
        )

    def _feed_from(self, shard: str, event: m.Hint | m.Poll) -> None:
        self._feed(m.OnShard(shard, event))

    def _execute(self, command: m.Command) -> None:
        if type(command) is not m.OnShard:
            return super()._execute(command)
        if type(call := cast(m.Call, command.message)) is m.Heartbeat:
            self._handlers.check_loop()
        self._threads.run(functools.partial(self._perform_on, command.shard, call))

    def _perform_on(self, shard: str, call: m.Call) -> None:
        self._feed(m.OnShard(shard, self._answer(self._calls[shard], call)))

    @property
    def _mistake(self) -> BackwaveError | None:
        """Only if every shard has one."""
        faults = [calls.fault for calls in self._calls.values()]
        mistakes = [each for each in faults if isinstance(each, ConfigurationError | SchemaError)]
        return mistakes[0] if len(mistakes) == len(faults) else None

    def _disconnect(self) -> None:
        for opening in self._openings:
            opening.close()
        self._threads.close()

    def _retire(self) -> None:
        self._threads.join(RETIRE_SECONDS / 2)
        threads = CallThreads()
        for name in self._in_service():
            threads.run(functools.partial(self._retire_from, name))
        threads.close()
        threads.join(RETIRE_SECONDS)

    def _retire_from(self, shard: str) -> None:
        with suppress(BackwaveError):  # Its presence lapses by itself.
            self.plan.shards[shard].app_context.engine.backend.retire(self.plan.claimer.worker)
