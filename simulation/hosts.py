"""A host: an `App` of its own, with its own clock and its own link to the database."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from backwave import App, HistoryPolicy, JobState, Store, WorkerGroup
from backwave.store.durable import StepResult
from simulation.handlers import Handlers
from simulation.ledger import OBSERVED
from simulation.network import Link
from simulation.scenario import KINDS, Feature
from simulation.timeline import EPOCH, SECOND, START
from simulation.world import World


class Host:
    def __init__(
        self,
        world: World,
        name: str,
        wire_names: Iterable[str] = KINDS,
        groups: Sequence[WorkerGroup] | None = None,
    ) -> None:
        self.jobs = {}
        scenario, handlers = world.scenario, Handlers(world, self.jobs)
        self.name = name
        self.skew = 0
        self.link = Link(world)
        self._timeline = world.timeline
        history = HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL
        store = Store(lambda recording: self.link, False, scenario.bounds, history)
        self.app = App(store, groups=groups, retention=scenario.app_retention, clock=self._clock)
        # Saves share commits by blocking their threads, and the simulator has only one.
        store._engine.saver.save = self._save
        for wire_name in wire_names:
            kind = KINDS[wire_name]
            timeout = kind.timeout and kind.timeout / SECOND
            declare = self.app.job(wire_name, retry=kind.retry, timeout=timeout)
            self.jobs[wire_name] = declare(handlers.awaited if kind.is_async else handlers.plain)
        if Feature.OBSERVERS in scenario.features:
            self.app.observer("watch", states=map(JobState, OBSERVED))(handlers.observe)

    def _save(self, now: int, step: StepResult) -> bool:
        return not self.link.save_checkpoints(now, [step])

    def _clock(self) -> datetime:
        return EPOCH + timedelta(microseconds=START + self._timeline.now + self.skew)
