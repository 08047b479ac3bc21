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
_FLOORS = "tests/store/test_floors.py"
_SCHEDULES = "tests/store/test_schedules.py"
_CLAIM = "tests/store/test_claim.py"
_PRIORITY = "tests/store/test_priority.py"
_FAIRNESS = "tests/store/test_fairness.py"
_BUDGETS = "tests/store/test_budgets.py"
_RETENTION = "tests/store/test_retention.py"
_CRASHES = "tests/store/test_crashes.py"
_DURABLE = "tests/store/test_durable.py"
_STEPS = "tests/orchestration/test_checkpoints.py"
_WAITS = "tests/orchestration/test_waits.py"
_CHILDREN = "tests/orchestration/test_children.py"
_TIMING = "tests/engine/test_debounce_and_expiry.py"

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


def _both(
    name: str, tests: str, postgres: tuple[str, str, str], sqlite: tuple[str, str, str]
) -> list[Mutant]:
    """Each is a place, `old` and `new`. On SQLite: `file:function` or `queries:statement`."""
    (function, *on_postgres), (place, *on_sqlite) = postgres, sqlite
    file, part = place.split(":")
    return [
        _postgres(name, function, *on_postgres, tests),
        Mutant("sqlite", name, file, f"def {part}(", *on_sqlite, tests)
        if file.endswith(".py")
        else _sqlite(name, f"sql/queries/{file}.sql", part, *on_sqlite, tests),
    ]


_RULES = [
    *_both(
        "rule-high-priority-overlooked",
        _PRIORITY,
        ("next_priority", "p_below > 0 THEN 0 ELSE", "p_below > 0 THEN 100 ELSE"),
        ("claiming/backlog.py:next_priority", "max(found or 0, 0)", "0"),
    ),
    _postgres("rule-costed-job-passed", "jobs_of_priority", "budgets > ''", "false", _PRIORITY),
    _postgres("rule-keyed-job-passed", "jobs_of_priority", "(SELECT false)", "NULL", _PRIORITY),
    *_both(
        "rule-priority-not-changed",
        _TIMING,
        ("set_priority", "live SET priority = p_priority", "live SET priority = priority"),
        ("operating.py:set_priority", "yield moves.", "return True; yield moves."),
    ),
    *_both(
        "rule-turn-forgotten",
        _FAIRNESS,
        ("take_ranked", "q.turns <> v_turns", "false"),
        ("claiming/__init__.py:_serve", "chooser.turned", "False"),
    ),
    *_both(
        "rule-fair-slots-idle",
        _FAIRNESS,
        ("jobs_by_turn", "v_deepest > 0", "false"),
        ("claiming/backlog.py:_deepen", "and deepest:", "and False:"),
    ),
    *_both(
        "rule-key-rate-uncounted",
        _FAIRNESS,
        ("charge", "q.key_rate IS NOT NULL", "false"),
        ("claiming/keys.py:charge", "if self.rate:", "if False:"),
    ),
    *_both(
        "rule-budget-not-summed-in-a-claim",
        _BUDGETS,
        ("sift", "v_spent := v_after;", ""),
        ("claiming/choosing.py:_sift", "spent[name] + ", ""),
    ),
    *_both(
        "rule-budget-charged-in-part",
        _BUDGETS,
        ("charge", "jsonb_each(cost) GROUP BY key", "jsonb_each(cost) GROUP BY key LIMIT 1"),
        (
            "claiming/budgets.py:charge",
            "total.keys() & self.known.keys()",
            "sorted(total.keys() & self.known.keys())[:1]",
        ),
    ),
    *_both(
        "rule-budget-ignores-priority",
        _BUDGETS,
        ("reserved", "other.priority > p_priority", "false"),
        ("claiming/budgets.py:reserved", "level > priority", "False"),
    ),
    *_both(
        "rule-budget-starves-costly-jobs",
        _BUDGETS,
        ("reserved", "(v_head.due_at, v_head.id) < (p_next.due_at, p_next.id)", "false"),
        ("claiming/budgets.py:reserved", "age(head) < age(job)", "False"),
    ),
    *_both(
        "rule-debounce-keeps-first-arguments",
        _TIMING,
        ("replace_arguments", "payload = g.payloads", "payload = payload"),
        ("enqueue:replace_arguments", "= :payload", "= coalesce(payload, :payload)"),
    ),
    *_both(
        "rule-debounce-passes-max-delay",
        _TIMING,
        ("replace_arguments", "least(g.due_at, debounce_until)", "g.due_at"),
        ("enqueueing.py:_replace_arguments", "due_at=due_at", "due_at=group.due_at"),
    ),
    *(
        Mutant(store, "rule-expired-job-starts", file, f"-- name: {part}\n", old, "true", _PRIORITY)
        for store, file, part, old in [
            ("postgres", "sql/fragments.sql", "may_run", "expires_at > c.now"),
            ("sqlite", "sql/queries/fragments.sql", "may_run_ranked", "expires_at > :now"),
        ]
    ),
    *_both(
        "rule-expired-job-stays",
        _TIMING,
        ("cancel_expired", "worker IS NULL", "false"),
        ("outcomes:late", "worker IS NULL", "worker = ''"),
    ),
    _postgres("rule-budget-row-lock", "lock_budgets", "BEGIN\n", "BEGIN RETURN true;\n", _RACES),
]

_LOST_WORK = [
    *_both(
        "lost-parent-of-a-dead-letter",
        _RETENTION,
        ("purgeable", "SELECT state <> 'succeeded' AND", "SELECT false AND"),
        ("sweep:unneeded", "SELECT state <> 'succeeded' AND", "SELECT false AND"),
    ),
    *_both(
        "lost-step-of-a-running-workflow",
        _RETENTION,
        ("purgeable", "workflow_id IS NOT NULL", "false"),
        ("sweeping.py:_purgeable", "workflow not in kept", "True"),
    ),
    *_both(
        "lost-child-of-a-dead-letter",
        _RETENTION,
        ("purgeable", "p_state <> 'cancelled'", "true"),
        ("sweeping.py:_purgeable", "free.issuperset(failed_parents or ())", "True"),
    ),
    *_both(
        "lost-neighbour-of-a-crash",
        _CRASHES,
        ("reap", "worker <> ALL (v_shared)", "true"),
        ("outcomes.py:_end_expired_leases", "worker not in shared", "True"),
    ),
]

_SPAWN_AGAIN = """ELSIF p_children IS NOT NULL THEN PERFORM backwave.enqueue(
    s, p_children - 'guarded' || jsonb_build_object('spawner', p_job, 'gather', c.id, 'root', p_job)
);
"""

_DURABLE_JOBS = [
    *_both(
        "durable-step-not-stored",
        _STEPS,
        ("save_checkpoints", "WHERE is_held\n", "WHERE false\n"),
        ("durable:save_steps", "json_each(:steps);", "json_each(:steps) WHERE false;"),
    ),
    *_both(
        "durable-step-not-replayed",
        _STEPS,
        ("checkpoint_rows", "p_key IS NULL", "p_key IS NULL AND kind <> 'step'"),
        ("durable:checkpoints", "{checkpoint_rows}", "{checkpoint_rows} AND kind <> 'step'"),
    ),
    *_both(
        "durable-step-unfenced",
        _STEPS,
        ("save_checkpoints", "AND lease_expires > s.now", ""),
        ("durable:refused", " AND lease_expires > :now", ""),
    ),
    *_both(
        "durable-signal-wakes-nothing",
        _WAITS,
        ("signal", "backwave.wake(s, ARRAY[p_job]), ", ""),
        ("durable.py:signal", "yield sql.wake(ids=[job_id], now=now)", "pass"),
    ),
    *_both(
        "durable-suspension-not-checked-again",
        _DURABLE,
        ("put_back", "IF v_suspended THEN", "IF false THEN"),
        ("moves.py:put_back", "if suspended:", "if False:"),
    ),
    *_both(
        "durable-children-doubled",
        _DURABLE,
        ("wait", "    END IF;\n\n    IF c.state", _SPAWN_AGAIN + "    END IF;\n\n    IF c.state"),
        ("durable.py:wait", "if is_new and children:", "if children:"),
    ),
    *_both(
        "durable-cancel-spares-children",
        _CHILDREN,
        ("settle_waits", "WHEN state = 'cancelled'", "WHEN false"),
        ("durable:orphans", "+f.state = 'cancelled'", "false"),
    ),
    *_both(
        "durable-retry-spares-children",
        _CHILDREN,
        ("retry", "c.kind = 'gather'", "false"),
        ("operate:failed_children", "kind = 'gather'", "kind = 'none'"),
    ),
    _postgres(
        "durable-tree-purged", "purgeable", "WHERE spawner IS NOT NULL", "WHERE false", _CHILDREN
    ),
    _sqlite(
        "durable-tree-purged",
        "sql/queries/sweep.sql",
        "unneeded",
        "WHERE NOT EXISTS (",
        "WHERE f.id IN (SELECT id FROM backwave_children) OR NOT EXISTS (",
        _CHILDREN,
    ),
    _postgres("durable-step-takes-no-lock", "save_checkpoints", "FOR KEY SHARE", "", _DURABLE),
    _postgres(
        "durable-cancel-takes-no-lock", "settle_waits", "FOR KEY SHARE SKIP LOCKED", "", _DURABLE
    ),
]

MUTANTS = [
    *_DURABLE_JOBS,
    *_RULES,
    *_LOST_WORK,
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
        "parent-taken-for-untouched",
        "settle_edges",
        " AND xmax = 0",
        "",
        _RACES,
    ),
    _postgres(
        "parent-not-locked",
        "settle_edges",
        "ORDER BY id FOR UPDATE SKIP LOCKED\n    ) parents",
        "ORDER BY id\n    ) parents",
        _RACES,
    ),
    _postgres("parent-outcome-not-passed-on", "tell_children", "NOT met;", "false;", _SETTLE),
    _postgres("parent-success-not-passed-on", "tell_children", "NOT met", "false", _SETTLE),
    _postgres(
        "order-floor-passes-open-enqueue",
        "hand_over",
        "least(id, greatest(floor, v_visible))",
        "id",
        _FLOORS,
    ),
    _postgres(
        "floor-passes-open-enqueue",
        "first_plain_jobs",
        "backwave.visible_ids()",
        "{last_job_id}",
        _FLOORS,
    ),
    _postgres("floor-hides-released-job", "put_back", "readied = {xid}", "readied = NULL", _FLOORS),
    _postgres("order-floor-hides-retry", "hand_over", "hold = 'retried'", "false", _FLOORS),
    _postgres(
        "unsettled-floor-passes-open-enqueue",
        "unsettled",
        "v_first, v_oldest",
        "v_first, {xid}",
        _FLOORS,
    ),
    _postgres(
        "child-freed-by-one-parent",
        "meet_parents",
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
