"""Telling whether two runs gave the same job histories."""

import hashlib
from itertools import zip_longest

from simulation.run import Result, SeedFailed, simulate
from simulation.scenario import Feature

INCOMPARABLE = Feature.DURABLE
"""PostgreSQL leaves a worker some waits to settle that SQLite need not, so their runs part ways."""


def digest(result: Result) -> str:
    return hashlib.sha256(repr(result.histories).encode()).hexdigest()[:16]


def simulate_both(seed: int, dsn: str) -> Result:
    """Run a seed on both stores. Raises `SeedFailed` if either fails, or if they differ."""
    ours, theirs = (simulate(seed, place, without=INCOMPARABLE) for place in (None, dsn))
    differences = [
        (min(entry.at for entry in pair if entry), job_id, pair)
        for job_id in ours.histories.keys() | theirs.histories.keys()
        for pair in zip_longest(ours.histories.get(job_id, ()), theirs.histories.get(job_id, ()))
        if pair[0] != pair[1]
    ]
    if differences:
        _, job_id, (on_sqlite, on_postgres) = min(differences, key=lambda each: each[:2])
        raise SeedFailed(
            f"Seed {seed} gives job {job_id} {on_sqlite} on SQLite, but {on_postgres} on "
            f"PostgreSQL.\nCompare the output of: python -m simulation --seed {seed} --trace "
            "--comparable --store sqlite (and --store postgres)"
        )
    return ours
