"""The way from a host to the database: every store call takes time, and some go wrong."""

from collections.abc import Generator
from functools import partial
from typing import Any

from msgspec.structs import replace

from backwave import StoreUnavailable
from backwave.store.contract import KeyHeld
from simulation.ledger import Call
from simulation.scenario import Fault
from simulation.timeline import MS, SECOND
from simulation.world import World

_FATES = ("error before commit", "error after commit", "commit after error")
_RISKS = {"wait": 0.35, "save_checkpoints": 0.35}
"""These calls are few, and are sent again after an error, which must do no harm."""


class Link:
    """A `Backend` that passes each call on to the real one, which runs it at a single instant.

    Other hosts' calls land between the steps of one call, and a call that is on its way lands even
    if its caller has died.
    """

    can_enlist = True

    def __init__(self, world: World) -> None:
        self.down_until = 0
        self.reader = world.database.backend.reader
        self.subscribe = world.database.backend.subscribe
        self._world = world

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def open(self, auto_migrate: bool) -> None:
        """The real store is open already."""

    def complete(self, *args: Any) -> Generator[Any, Any, bool]:
        """A script with no statements of its own, as the write commits when it lands."""
        yield from ()
        return self._call("complete", *args)

    def _call(self, method: str, *args: Any) -> Any:
        world = self._world
        random, timeline = world.random, world.timeline
        there, back = self._latency(), self._latency()
        fate = None
        if timeline.now < self.down_until:
            fate = "outage"
        elif world.suffers(Fault.STORE_ERRORS) and random.random() < _RISKS.get(method, 0.08):
            fate = random.choice(_FATES)
        answers: list[Any] = []
        if fate == "commit after error":
            timeline.after(random.randint(10 * MS, 3 * SECOND), self._land, method, args, answers)
        elif fate in (None, "error after commit"):
            timeline.after(there, self._land, method, args, answers)
        timeline.sleep(there + back)
        if fate:
            world.ledger.seen[fate] += 1
            raise StoreUnavailable(f"Simulated {fate}.")
        if isinstance(answers[0], KeyHeld):
            raise answers[0]
        return answers[0]

    def _latency(self) -> int:
        draw = self._world.random.random
        if self._world.suffers(Fault.SLOW_CALLS) and draw() < 0.04:
            return int(draw() * 2.5 * SECOND)
        return 100 + int(draw() ** 4 * 40 * MS)

    def _land(self, method: str, args: tuple[Any, ...], answers: list[Any]) -> None:
        world = self._world
        if method == "claim":  # The checks judge its outcomes and its leases apart.
            now, claimer, request, groups = args
            reports: list[Any] = []
            if groups:
                self._land("report", (now, claimer.worker, groups), reports)
            claimed = world.database.backend.claim(now, claimer, request)
            answers.append(
                replace(claimed, stale=reports[0].stale, freed=reports[0].freed)
                if groups
                else claimed
            )
            world.landed(Call(method, (now, claimer, request), claimed))
            return
        target = world.database if method == "complete" else world.database.backend
        try:
            answers.append(getattr(target, method)(*args))
        except KeyHeld as held:
            answers.append(held)
        world.landed(Call(method, args, answers[0]))
