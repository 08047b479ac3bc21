"""Upgrade a large database that the release made, while a released worker and producer use it.

Fails if an enqueue waits too long or fails, or if any job does not run exactly once.
"""

import argparse
import asyncio
import ctypes
import subprocess
import sys
import time
from dataclasses import replace
from multiprocessing.sharedctypes import RawValue
from typing import Literal, NamedTuple

import psycopg

from benchmarks import past, roles, runs
from benchmarks.case import Case, RunFailed
from benchmarks.libraries import load
from benchmarks.options import positive
from benchmarks.processes import Line
from benchmarks.tally import Tally
from support import release
from support.postgres import Cluster

LONGEST_ENQUEUE = 1.0
GAP = 0.005
"""Seconds between the producer's enqueues."""
MARGIN = 1.0
"""Seconds for which it also runs before the migration, and after it."""
MOST_PRODUCED = 1_000_000

Holder = Literal["enqueued", "snapshot"]


class Scenario(NamedTuple):
    label: str
    store: Literal["postgres", "sqlite"]
    holder: Holder | None = None


SCENARIOS = {
    "postgres": Scenario("PostgreSQL", "postgres"),
    "enqueued": Scenario("PostgreSQL, an open enqueue", "postgres", "enqueued"),
    "snapshot": Scenario("PostgreSQL, an old snapshot", "postgres", "snapshot"),
    "sqlite": Scenario("SQLite", "sqlite"),
}


async def produce(line: Line, url: str, case: Case, first: int, enough: ctypes.c_bool) -> None:
    """Enqueue jobs from number `first` on, and tell how long each call took."""
    library, waits = load(url, case), []
    await library.connect()
    line.ready()
    while not enough.value:
        began = time.monotonic()
        await library.enqueue(first + len(waits))
        waits.append(time.monotonic() - began)
        await asyncio.sleep(GAP)
    line.send(waits)


async def hold(line: Line, url: str, case: Case, holder: Holder, n: int, seconds: float) -> None:
    """Keep a transaction open. Job `n` is enqueued inside it, or after it."""
    library = load(url, case)
    with psycopg.connect(url) as connection:
        if holder == "enqueued":
            library.job.using(tx=connection).enqueue(n, "")
        else:
            connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            connection.execute("SELECT 1")
        line.ready()
        await asyncio.sleep(seconds)
    if holder == "snapshot":
        await library.enqueue(n)
    line.send(None)


def migrate(url: str, *options: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "backwave", "migrate", url, *options]
    return subprocess.run(command, capture_output=True, text=True)


def measure(
    server: str, scenario: Scenario, jobs: int, pending: int, held_for: float
) -> runs.Figures:
    # At its default settings, the worker is still draining when the migration ends.
    case = Case("release", scenario.store, tuned=False)
    first = pending + bool(scenario.holder)
    tally, enough = Tally(first + MOST_PRODUCED, stride=MOST_PRODUCED), RawValue(ctypes.c_bool)
    with runs.staged(server, case) as stage:
        stage.ask()  # A SQLite file gets its tables on first use.
        if jobs > pending:
            past.fill(stage.url, jobs - pending)
        finished = stage.ask()
        stage.load(pending)
        if not migrate(stage.url, "--check").returncode:
            raise RunFailed("the release's schema is today's, so there is nothing to upgrade")

        workers = stage.start(roles.work, tally)
        [producer] = stage.start(produce, first, enough)
        time.sleep(MARGIN)
        holders = stage.start(hold, scenario.holder, pending, held_for) if scenario.holder else []
        began, waiting = time.monotonic(), tally.waiting()
        if (migration := migrate(stage.url)).returncode:
            raise RunFailed(f"the migration failed: {migration.stderr}")
        seconds, run = time.monotonic() - began, waiting - tally.waiting()
        for holder in holders:
            holder.receive()
        time.sleep(MARGIN)
        enough.value = True
        waits = producer.receive()

        if (check := migrate(stage.url, "--check")).returncode:
            raise RunFailed(f"the migration left the schema behind: {check.stderr}")
        tally.jobs = first + len(waits)
        stage.case = replace(case, tuned=True)
        stage.finish(tally, workers + stage.start(roles.work, tally), finished)
    return {"migration": seconds, "longest": max(waits), "enqueues": len(waits), "run": run}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("make bench-upgrade ARGS=", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", help=f"any of {', '.join(SCENARIOS)}; by default all")
    add("--jobs", type=int, default=1_000_000, help="how many are stored (%(default)s)")
    add("--pending", type=int, help="how many of them have yet to run (half)")
    add("--hold", type=positive, default=30, help="seconds that a transaction stays open (30)")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(SCENARIOS):
        parser.error(f"there is no scenario {unknown.pop()!r}: choose from {', '.join(SCENARIOS)}")
    if options.pending is None:
        options.pending = options.jobs // 2
    if not 0 <= options.pending <= options.jobs:
        parser.error("--pending must be from 0 to --jobs")
    return options


def main() -> int:
    options, failed = parse_options(), False
    release.unpacked()
    print(f"{options.jobs:,} stored jobs, of which {options.pending:,} are pending.\n")
    print("| | migration | longest enqueue | enqueues | jobs run during the migration |")
    print("| --- | --: | --: | --: | --: |", flush=True)
    with Cluster(runs.SERVER_SETTINGS) as cluster:
        for scenario in map(SCENARIOS.get, options.scenarios or SCENARIOS):
            try:
                got = measure(cluster.dsn, scenario, options.jobs, options.pending, options.hold)
                print(
                    f"| {scenario.label} | {got['migration']:.1f} s | {got['longest'] * 1e3:.0f} ms"
                    f" | {got['enqueues']:,} | {got['run']:,} |",
                    flush=True,
                )
                if got["longest"] > LONGEST_ENQUEUE:
                    raise RunFailed(f"an enqueue waited over {LONGEST_ENQUEUE:g} s")
            except RunFailed as error:
                print(f"FAILED  {scenario.label}: {error}", file=sys.stderr)
                failed = True
    return failed


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
