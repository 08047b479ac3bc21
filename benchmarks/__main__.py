"""Measure backwave beside pgqueuer, huey, DBOS, Celery and its last release, with durability on.

`release --repeat 3` runs only the comparison with the release. `priority fair claims` runs
only what priorities and fairness cost a drain, and what a queue's size costs a claim.
`steps waiting gather` runs only checkpoints, signals and children.
`isolation` runs only the jobs in child processes, and needs redis-server on the PATH.
`shards idle-shards` runs only one worker over several stores, and what a job costs the server.
The databases are made under TMPDIR: point it at a real disk, since a RAM disk makes commits free.
"""

import argparse
import itertools
import json
import math
import os
import platform
import sqlite3
import statistics
import sys
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import psutil
import psycopg
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

from benchmarks import report, runs, scenarios
from benchmarks.case import RunFailed
from benchmarks.options import positive
from benchmarks.scenarios import Row, Run
from support import release
from support.postgres import Cluster

Measured = dict[Run, list[runs.Figures | None]]


def parse_options() -> argparse.Namespace:
    names = list(dict.fromkeys(row.scenario for row in scenarios.rows()))
    parser = argparse.ArgumentParser("make bench ARGS=", description=__doc__)
    add = parser.add_argument
    add("scenarios", nargs="*", help=f"any of {', '.join(names)}; by default all")
    add("--scale", type=positive, default=1, help="multiplies the jobs or seconds of each run")
    add("--repeat", type=positive, default=1, help="report the median of this many runs")
    add("--out", type=Path, default="benchmarks/results", help="the results' folder (%(default)s)")
    options = parser.parse_args()
    if unknown := set(options.scenarios) - set(names):
        parser.error(f"there is no scenario {unknown.pop()!r}: choose from {', '.join(names)}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out must be a folder that you can write to: {error}")
    options.scenarios = options.scenarios or names
    return options


def measure(server: str, rows: list[Row], repeat: int) -> Measured:
    """Do each distinct run `repeat` times, backwave and its peer in turn.

    Every other pass goes backwards, so that neither always follows the other.
    """
    labels: dict[Run, str] = {}
    for row in rows:
        for run in (row.ours, row.theirs):
            labels.setdefault(run, f"{row.label} ({row.peer if run is row.theirs else 'backwave'})")
    measured: Measured = {run: [] for run in labels}
    console = Console(stderr=True, markup=False, highlight=False)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    with Progress(*columns, console=console, refresh_per_second=1, transient=True) as progress:
        bar = progress.add_task("", total=len(labels) * repeat)
        passes = ([*labels.items()][:: -1 if number % 2 else 1] for number in range(repeat))
        for run, label in itertools.chain.from_iterable(passes):
            progress.update(bar, description=label, refresh=True)
            began = time.monotonic()
            try:
                measured[run].append(run.measure(server, run.case))
                console.print(f"{time.monotonic() - began:5.1f} s  {label}")
            except RunFailed as error:
                measured[run].append(None)
                console.print(f" FAILED  {label}: {error}", style="red")
            progress.advance(bar)
    return measured


def summarise(row: Row, measured: Measured) -> report.Result:
    ours, theirs = (
        statistics.median(figures[row.figure] for figures in repeats) if all(repeats) else None
        for repeats in (measured[row.ours], measured[row.theirs])
    )
    unit, ratio = scenarios.UNITS[row.figure], row.ratio(ours, theirs)
    return report.Result(row.scenario, row.label, unit, ours, row.peer, theirs, ratio)


def conditions(server: str) -> dict[str, object]:
    with psycopg.connect(server) as connection:
        settings = {
            name: connection.execute(f"SHOW {name}").fetchone()[0]
            for name in ("server_version", "fsync", "synchronous_commit", *runs.SERVER_SETTINGS)
        }
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cores": os.cpu_count(),
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "python": platform.python_version(),
        "sqlite": sqlite3.sqlite_version,
        **{
            package: version(package)
            for package in ("backwave", "pgqueuer", "huey", "dbos", "celery")
        },
        "release": release.COMMIT,
        **settings,
    }


def main() -> int:
    options = parse_options()
    rows = [row for row in scenarios.rows(options.scale) if row.scenario in options.scenarios]
    repeat = math.ceil(options.repeat)
    if "release" in options.scenarios:
        release.unpacked()
    with Cluster(runs.SERVER_SETTINGS) as cluster:
        setting = conditions(cluster.dsn) | {"scale": options.scale, "repeat": repeat}
        measured = measure(cluster.dsn, rows, repeat)

    results = [summarise(row, measured) for row in rows]
    record = {
        "conditions": setting,
        "results": [asdict(result) for result in results],
        "runs": [
            {"scenario": row.scenario, "case": asdict(run.case), "figures": measured.pop(run)}
            for row in rows
            for run in (row.ours, row.theirs)
            if run in measured
        ],
    }
    (options.out / "results.json").write_text(json.dumps(record, indent=1) + "\n")
    (options.out / "chart.svg").write_text(report.chart(results), encoding="utf-8")
    print(report.table(results), "A ratio above 1 is in backwave's favour.", sep="\n\n")
    print(", ".join(f"{name} {value}" for name, value in setting.items()))
    print(f"Wrote results.json and chart.svg in {options.out}.")
    return any(None in (result.ours, result.theirs) for result in results)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
