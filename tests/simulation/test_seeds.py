import re
from collections import Counter

import pytest

from simulation.breakages import MUTANTS
from simulation.comparing import digest, simulate_both
from simulation.mutants import ROOT, mutated
from simulation.run import simulate

EVENTS = [
    *("crashes", "freezes", "skew", "outage", "shutdowns", "forgeries", "killed by a job"),
    *("error before commit", "error after commit", "commit after error"),
    *("stale report", "stale heartbeat", "last chance", "stuck", "abandoned", "complete_in"),
    *("limit reached", "key limit reached", "rate reached", "order key shared", "tick", "purged"),
    *("enqueue duplicate", "enqueue unknown_parent", "workflow ok", "observer failed"),
    *(f"pending: {why}" for why in ("error", "timeout", "lease_expired", "snooze", "released")),
    *(f"dead_lettered: {why}" for why in ("error", "lease_expired")),
    *("cancelled: operator", "cancelled: parent_failed", "pending: operator"),
    *("priority decided", "priority changed", "key waited for its turn", "key rate reached"),
    *("budget reached", "budget kept for a higher priority", "budget kept for an older job"),
    *("enqueue cost_over_budget", "debounced", "max_delay reached", "expired"),
    *("step purged", "neighbour spared", "only attempt spared"),
    *("step replayed", "signal received", "signal duplicate", "timed out", "woken", "started over"),
    *("gathered", "child failed", "child cancelled", "child retried", "child purged"),
]
DURABLE_SEEDS = (40, 42)


def test_a_hundred_seeds_keep_every_promise_and_reach_every_kind_of_event():
    seen = sum((simulate(seed).seen for seed in range(1, 101)), Counter())
    assert [event for event in EVENTS if not seen[event]] == []


@pytest.mark.parametrize("first", [101, 107])
def test_a_seed_gives_the_same_histories_on_both_stores(pg_dsn, first):
    for seed in range(first, first + 6):
        assert simulate_both(seed, pg_dsn).histories


def test_durable_jobs_keep_every_promise_on_postgres(pg_dsn):
    seen = sum((simulate(seed, pg_dsn).seen for seed in DURABLE_SEEDS), Counter())
    assert all(seen[event] for event in ("step replayed", "woken", "gathered", "child cancelled"))


def test_a_seed_replays_exactly_in_other_processes_with_other_hash_seeds(processes):
    runs = [
        processes.python("-m", "simulation", "--seed", 5, "--trace", PYTHONHASHSEED=hash_seed)
        for hash_seed in (1, 2)
    ]
    assert [run.wait() for run in runs] == [0, 0]
    moves = [re.findall(r"^ *[\d.]+ \w+|job \d+ .*Entry.*", run.output, re.M) for run in runs]
    assert moves[0] == moves[1] != []
    assert digest(simulate(5)) in runs[0].output
    assert digest(simulate(6)) not in runs[0].output


def test_every_mutant_can_still_be_planted():
    for mutant in MUTANTS:
        path, text = mutated(mutant, ROOT / "src")
        assert text != path.read_text(encoding="utf-8")
