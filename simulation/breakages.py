"""The faults that `python -m simulation.mutants` plants, one at a time."""

from typing import NamedTuple


class Mutant(NamedTuple):
    """`old` becomes `new` in a file of the store's package: its first occurrence after `after`."""

    store: str
    name: str
    file: str
    after: str
    old: str
    new: str
    tests: str
    """Where to look for a test that fails, beside the simulator."""


_LEASES = "tests/store/test_leases.py"
_RACES = "tests/store/test_races.py"
_SETTLE = "tests/store/test_settle.py"
_SCHEDULES = "tests/store/test_schedules.py"
_CLAIM = "tests/store/test_claim.py"

_POSTGRES_FENCE = {
    "worker": "worker = p_worker",
    "attempt": "attempt = p_attempts[width_bucket(id, p_ids)]",
    "expiry": "lease_expires > s.now",
}
_POSTGRES_FENCED = ("finish", "put_back", "heartbeat")
_SQLITE_FENCE = {
    "worker": "worker = :worker",
    "attempt": "attempt = held.value",
    "expiry": "lease_expires > :now",
}


def _postgres(name: str, function: str, old: str, new: str, tests: str) -> Mutant:
    return Mutant("postgres", name, f"sql/functions/{function}.sql", "AS $$", old, new, tests)


def _sqlite(name: str, file: str, statement: str, old: str, new: str, tests: str) -> Mutant:
    return Mutant("sqlite", name, file, f"-- name: {statement}\n", old, new, tests)


MUTANTS = [
    *(
        _postgres(f"fence-{part}-in-{function}", function, condition, "true", _LEASES)
        for part, condition in _POSTGRES_FENCE.items()
        for function in _POSTGRES_FENCED
    ),
    *(
        _sqlite(f"fence-{part}", "sql/queries/outcomes.sql", "fence", condition, "true", _LEASES)
        for part, condition in _SQLITE_FENCE.items()
    ),
    _postgres("queue-row-lock", "lock_queue", " FOR UPDATE SKIP LOCKED", "", _RACES),
    _postgres(
        "queue-slots-uncounted",
        "queue_room",
        " - count(*)",
        " + min(0)",
        _CLAIM,
    ),
    # SQLite has no row locks: a claim counts the slots under the file's write lock.
    _sqlite(
        "queue-slots-uncounted",
        "sql/queries/claim.sql",
        "running",
        "count(*)",
        "0 * count(*)",
        _CLAIM,
    ),
    _postgres(
        "parent-not-flagged",
        "settle_edges",
        "SET has_children = true",
        "SET has_children = false",
        _SETTLE,
    ),
    _postgres(
        "parent-flagged-unlocked",
        "settle_edges",
        "ORDER BY id FOR UPDATE SKIP LOCKED\n    ) parents",
        "ORDER BY id\n    ) parents",
        _RACES,
    ),
    _postgres("parent-outcome-not-passed-on", "finish", "NOT met", "false", _SETTLE),
    _postgres(
        "child-freed-by-one-parent",
        "meet",
        "count(*) AS parents",
        "(SELECT unmet_parents FROM backwave.live WHERE id = child) AS parents",
        _SETTLE,
    ),
    _sqlite(
        "parent-not-flagged", "sql/queries/settle.sql", "flag_parents", "true", "false", _SETTLE
    ),
    _sqlite(
        "parent-outcome-not-passed-on",
        "sql/queries/moves.sql",
        "unsettle_children",
        "NOT met",
        "false",
        _SETTLE,
    ),
    _sqlite(
        "child-freed-by-one-parent",
        "sql/queries/settle.sql",
        "count_parents",
        "unmet_parents - met.value",
        "0",
        _SETTLE,
    ),
    _postgres(
        "tick-written-twice",
        "save_schedules",
        " AND revision = c.revision AND passed = c.was_passed",
        "",
        _SCHEDULES,
    ),
    Mutant(
        "sqlite",
        "tick-written-twice",
        "schedules.py",
        "def _is_as_read(",
        "(stored.revision, stored.passed) == (change.row.revision, change.was_passed)",
        "True",
        _SCHEDULES,
    ),
]
