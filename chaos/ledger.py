"""What producers and handlers did, written by themselves to files that backwave knows nothing of.

A line is one `write` to a file opened for appending, so it outlives a SIGKILL of its writer.
"""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Self

Token = tuple[int, int]
"""A job: the number of its batch, and its place there."""

FOLLOWERS = "followers"
"""The queue of the jobs that are enqueued just before a batch's transaction, and again in it."""

STORIES = "stories"
"""The queue of each batch's durable job, its children and the job that signals it."""

CHILDREN = 3
"""How many the gather of each batch's durable job starts."""


class Fate(StrEnum):
    """What a producer knows of a batch. The last line about it stands."""

    BEGUN = "begun"
    COMMITTING = "committing"
    """Then the reply was lost, or the producer: the application's own row says what happened."""
    COMMITTED = "committed"
    ROLLED_BACK = "rolled_back"


class Sight(StrEnum):
    """What a batch's producer and its followers saw."""

    DUPLICATE = "duplicate"
    """The producer: a job that was unique until it started still waited."""
    NO_ROW = "no_row"
    ROW = "row"
    """That job: the batch's own row."""
    DEBOUNCED = "debounced"
    """The producer: a job under its debounce key still waited."""
    FIRST_ARGUMENTS = "first_arguments"
    LAST_ARGUMENTS = "last_arguments"
    """That job: the arguments that were given in the transaction, and the batch's row."""
    UNCOMMITTED = "uncommitted"
    """That job: those arguments, but not the row."""


class Fact(StrEnum):
    """What a batch's durable job and its children were given. Each comes with a number."""

    DRAWN = "drawn"
    """The result of a checkpoint, whose function gives another each time that it runs."""
    CHILD = "child"
    """The id of a child that ran."""
    GATHERED = "gathered"
    """An id among the gather's outputs."""
    RECEIVED = "received"
    """The signal's value, at the end of the job."""


class Book:
    """One file of the ledger, which any number of processes write to."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._read = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        os.close(self._descriptor)

    def write(self, *fields: object) -> None:
        # A kill can cut a write short between two pages. The marks keep its stump from counting.
        os.write(self._descriptor, f"\n{' '.join(map(str, fields))} .\n".encode())

    def news(self) -> Iterator[list[str]]:
        """The fields of each line that was written since the last call."""
        with self._path.open("rb") as file:
            file.seek(self._read)
            whole = file.read().rpartition(b"\n")[0]
        self._read += len(whole)
        return (line.split()[:-1] for line in whole.decode().split("\n") if line.endswith(" ."))


@dataclass(frozen=True)
class Evidence:
    batches: dict[int, tuple[Fate, int]]
    """From the ledger: each batch's fate and size."""
    runs: Counter[Token]
    """From the ledger: how often each handler came to its end."""
    rows: set[int]
    """From the application's table: the batches whose own row is in the database."""
    effects: Counter[Token]
    """From the application's table, which has no unique index: the writes of `complete_in`."""
    states: dict[str, int]
    """From backwave: how many jobs it has in each state, followers and stories aside."""
    sights: set[tuple[int, Sight]]
    """From the ledger, by batch."""
    facts: dict[tuple[int, Fact], set[int]]
    """From the ledger, by batch."""
    steps: Counter[int]
    """From a table of the application's with no unique index: the writes of `checkpoint_in`."""

    @property
    def committed_batches(self) -> set[int]:
        return {
            batch
            for batch, (fate, _) in self.batches.items()
            if fate is Fate.COMMITTED or (fate is Fate.COMMITTING and batch in self.rows)
        }

    @property
    def committed(self) -> set[Token]:
        batches = self.committed_batches
        return {(batch, place) for batch in batches for place in range(self.batches[batch][1])}

    def saw(self, sight: Sight) -> set[int]:
        return {batch for batch, seen in self.sights if seen is sight}

    def given(self, batch: int, fact: Fact) -> set[int]:
        return self.facts.get((batch, fact), set())


def has_effect(token: Token) -> bool:
    return sum(token) % 5 == 0


def _durable_wrongs(evidence: Evidence) -> dict[str, set[int]]:
    batches, given = evidence.committed_batches, evidence.given
    return {
        "stored checkpoints ran again": {b for b in batches if len(given(b, Fact.DRAWN)) > 1},
        "writes of checkpoint_in did not happen once": {
            b for b in batches | evidence.steps.keys() if evidence.steps[b] != (b in batches)
        },
        "gathers doubled or lost a child": {
            b
            for b in batches
            if len(given(b, Fact.CHILD)) != CHILDREN
            or given(b, Fact.CHILD) != given(b, Fact.GATHERED)
        },
        "signals or wake-ups were lost": {b for b in batches if given(b, Fact.RECEIVED) != {b}},
    }


def audit(evidence: Evidence) -> list[str]:
    """Every way in which the evidence breaks a promise."""
    committed, effects = evidence.committed, evidence.effects
    acknowledged = {each for each, (fate, _) in evidence.batches.items() if fate is Fate.COMMITTED}
    owed = set(filter(has_effect, committed))
    batches, saw = evidence.committed_batches, evidence.saw
    undone = evidence.batches.keys() - batches
    wrongs = {
        "acknowledged commits are not in the database": acknowledged - evidence.rows,
        "committed jobs never ran": committed - evidence.runs.keys(),
        "jobs ran that were never committed": evidence.runs.keys() - committed,
        "effects are missing": owed - effects.keys(),
        "effects happened more than once": {token for token, times in effects.items() if times > 1},
        "effects belong to no committed job": effects.keys() - owed,
        "commits were seen by no run of their unique job": batches - saw(Sight.ROW),
        "committed debounced arguments never ran": batches - saw(Sight.LAST_ARGUMENTS),
        "debounced arguments ran without their commit": saw(Sight.UNCOMMITTED),
        "rollbacks lost the earlier debounced arguments": (
            (undone & saw(Sight.DEBOUNCED)) - saw(Sight.FIRST_ARGUMENTS)
        ),
        **_durable_wrongs(evidence),
    }
    findings = [
        f"{len(found):,} {wrong}, such as {min(found)}" for wrong, found in wrongs.items() if found
    ]
    states = {state: count for state, count in evidence.states.items() if count}
    if states != {"succeeded": len(committed)}:
        findings.append(f"{len(committed):,} jobs were committed, but the store has {states}")
    return findings
