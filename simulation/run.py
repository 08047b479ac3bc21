"""One run: a storm of faults and enqueues, then a calm in which everything must finish."""

import logging
from collections import Counter
from collections.abc import Callable
from random import Random
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from backwave.jobs.durable import journal
from backwave.worker import observing
from simulation import databases
from simulation.checks import lifecycle
from simulation.databases import Entry
from simulation.hosts import Host
from simulation.ledger import Call
from simulation.operators import Operator
from simulation.processes import Fleet
from simulation.producers import Producer
from simulation.scenario import KINDS, Feature, draw
from simulation.storm import Storm
from simulation.timeline import MS, SECOND, Life, fail
from simulation.world import World

PATIENCE = 180 * SECOND
"""How long the calm may last."""


class Result(NamedTuple):
    histories: dict[int, list[Entry]]
    seen: Counter[str]


class SeedFailed(Exception):
    """A check failed, or the product raised. The cause says which."""


def simulate(
    seed: int,
    dsn: str | None = None,
    trace: Callable[[str], object] | None = None,
    without: Feature = Feature.NONE,
) -> Result:
    """Run a seed on PostgreSQL at `dsn`, or else on SQLite. Raises `SeedFailed`."""
    random = Random(seed)
    scenario = draw(random, without)
    with databases.fresh(dsn, scenario.bounds) as database:
        world = World(random, scenario, database, trace)
        try:
            # Outside the machine, the product times an observer's batch and a step's next try.
            pauses = SimpleNamespace(
                sleep=lambda seconds: world.timeline.sleep(round(seconds * SECOND))
            )
            with (
                patch.object(observing, "time", world.timeline),
                patch.object(journal, "time", pauses),
                patch.object(logging.getLogger("backwave"), "disabled", True),
            ):
                try:
                    _run(world)
                finally:
                    world.timeline.close()
        except Exception as error:
            store = "postgres" if dsn else "sqlite"
            raise SeedFailed(
                f"Seed {seed} failed at {world.timeline.now / SECOND:.6f} s: "
                f"{type(error).__name__}: {error}\n"
                f"Replay it with: python -m simulation --seed {seed} --store {store} --trace"
                + " --comparable"
                * bool(without)
            ) from error
    return Result({i: job.history for i, job in world.ledger.jobs.items()}, world.ledger.seen)


def _run(world: World) -> None:
    scenario, timeline, ledger = world.scenario, world.timeline, world.ledger
    if world.trace:
        world.trace(str(scenario))
    old_names = [name for name in KINDS if name != "new"]
    workers = [
        Host(world, f"host-{number}", old_names if number else KINDS, groups)
        for number, groups in enumerate(scenario.groups)
    ]
    shop, context = Host(world, "producer"), Host(world, "operator", ["quick"])
    fleet = Fleet(world)
    storm = Storm(world, fleet, [*workers, shop, context])
    world.on_due.append(storm.hint)
    operator = Operator(world, context)
    operator.declare_schedules(workers)
    for host in workers:
        fleet.start(host)
    storm.brew()
    people = [timeline.spawn(Life(), each.run) for each in (Producer(world, shop), operator)]

    timeline.run(scenario.storm)
    world.stormy = False
    storm.clear()
    while not (all(task.dead for task in people) and _is_done(world)):
        if timeline.now > scenario.storm + PATIENCE:
            left = [job.row for job in ledger.unfinished.values()] or sorted(ledger.undelivered)
            fail(f"Long after the last fault, these are unfinished or undelivered: {left}")
        timeline.spawn(Life(), operator.let_all_finish)
        timeline.run(timeline.now + 500 * MS)
    world.database.changed = True
    world.audit.after(Call("nothing", (), None))
    lifecycle.check_counts(ledger, context.app.monitor.counts())


def _is_done(world: World) -> bool:
    ledger = world.ledger
    return not ledger.unfinished and not (world.uses(Feature.OBSERVERS) and ledger.undelivered)
