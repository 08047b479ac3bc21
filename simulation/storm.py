"""The faults that strike from outside. Those of single store calls are in `network`."""

from contextlib import suppress

from backwave import JobState, StoreUnavailable
from backwave.core.states import Cause
from backwave.store.durable import StepResult
from backwave.store.rows import OutcomeGroup
from simulation.hosts import Host
from simulation.processes import Fleet, Process
from simulation.scenario import Fault
from simulation.timeline import MS, SECOND, Life
from simulation.world import World


class Storm:
    def __init__(self, world: World, fleet: Fleet, hosts: list[Host]) -> None:
        self._world = world
        self._random = world.random
        self._processes = fleet.processes
        self._hosts = hosts
        self._stranger = hosts[-1]

    def brew(self) -> None:
        world, random = self._world, self._random
        strikes = {
            Fault.CRASHES: self._crash,
            Fault.FREEZES: self._freeze,
            Fault.SKEW: self._skew,
            Fault.OUTAGES: self._cut_off,
            Fault.SHUTDOWNS: self._shut_down,
            Fault.FORGERIES: self._forge,
        }
        for fault, strike in strikes.items():
            for _ in range(random.randint(1, 4) if world.suffers(fault) else 0):
                world.ledger.seen[fault.name.lower()] += 1
                world.timeline.after(random.randrange(world.scenario.storm), strike)

    def clear(self) -> None:
        for host in self._hosts:
            host.skew = host.link.down_until = 0

    def hint(self, queue: str) -> None:
        """Tell every worker that a queue has work, as reliably as the scenario allows."""
        world, random = self._world, self._random
        for process in self._processes.values():
            if not world.suffers(Fault.BAD_HINTS):
                process.hint(queue, MS)
                continue
            for _ in range(random.choice((0, 0, 1, 2))):
                process.hint(random.choice((queue, queue, None)), random.randint(0, 2 * SECOND))

    def _victim(self) -> Process:
        return self._random.choice(list(self._processes.values()))

    def _until(self) -> int:
        return self._world.timeline.now + self._random.randint(100 * MS, 5 * SECOND)

    def _crash(self) -> None:
        self._victim().exit()

    def _freeze(self) -> None:
        self._victim().frozen_until = self._until()

    def _shut_down(self) -> None:
        if self._random.random() < 0.2:
            self._victim().drain()
        else:
            self._victim().stop(hurry=self._random.random() < 0.25)

    def _skew(self) -> None:
        most = self._random.choice((200 * MS, 4 * SECOND))
        self._random.choice(self._hosts).skew = self._random.randint(-most, most)

    def _cut_off(self) -> None:
        until = self._until()
        for host in self._random.choice((self._hosts, [self._victim().host])):
            host.link.down_until = until

    def _forge(self) -> None:
        """Each write breaks just one condition of the fence, which honest workers seldom do."""
        now = self._stranger.app._app_context.now()
        for job in self._world.ledger.unfinished.values():
            if (row := job.row).worker:
                forgeries = [
                    (now, "stranger", row.attempt),
                    (now, row.worker, row.attempt - 1),
                    (now + 3_600 * SECOND, row.worker, row.attempt),
                ]
                self._world.timeline.spawn(
                    Life(), self._send, row.id, *self._random.choice(forgeries)
                )

    def _send(self, job_id: int, now: int, worker: str, attempt: int) -> None:
        link = self._stranger.link
        with suppress(StoreUnavailable):
            if self._world.scenario.is_durable:
                link.save_checkpoints(now, [StepResult(job_id, attempt, worker, "forged", "0")])
            link.heartbeat(now, worker, {job_id: attempt}, SECOND, {})
            for state, cause in ((JobState.PENDING, Cause.RELEASED), (JobState.SUCCEEDED, None)):
                link.report(now, worker, [OutcomeGroup(state, cause, 0, [job_id], [attempt], {})])
