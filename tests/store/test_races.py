"""Calls that overlap. Those that hold a transaction open need PostgreSQL's row locks."""

import random
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import psycopg
import pytest

from backwave import UnsupportedTransaction
from backwave.core.instants import NEVER, SECOND
from backwave.core.records import QueueQuota, Renewed
from backwave.store.contract import KeyBusy
from backwave.store.rows import UNKNOWN_PARENT, UNSEEN_HOLDER
from support.waiting import wait_until
from tests.store.rig import LEASE, ids

WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"
BLOCKED_BY = "SELECT count(*) FROM pg_locks WHERE NOT granted AND %s = ANY (pg_blocking_pids(pid))"
CHANGE_WAITS = """
SELECT count(*) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event IN ('PgSleep', 'transactionid')
"""
RULES = [{"job_limit": 3}, {"key_limit": 3}, {"rate": 3, "rate_per": SECOND}]
KEY_RATE = {"key_rate": 3, "key_rate_per": SECOND}


@pytest.fixture
def pg(rigs):
    return rigs("postgres")


@contextmanager
def patient_claims(rig):
    """On PostgreSQL a claim gives a queue's row 100 ms, which a busy machine can use up."""
    if rig.backend.dialect == "SQLite":
        yield
        return
    (sql := rig.connect()).autocommit = True
    [usual] = sql.execute("SELECT pg_get_functiondef('backwave.lock_queue'::regproc)").fetchone()
    sql.execute("ALTER FUNCTION backwave.lock_queue SET lock_timeout = '1min'")
    try:
        yield
    finally:
        sql.execute(usual)


def together(*calls):
    barrier = threading.Barrier(len(calls))

    def call_with_the_rest(call):
        barrier.wait()
        return call()

    with ThreadPoolExecutor(len(calls)) as pool:
        return list(pool.map(call_with_the_rest, calls))


def snapshot(rig):
    tx = rig.connect()
    tx.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
    tx.execute("SELECT 1")
    return tx


@pytest.mark.parametrize("jobs", [4, 400])
@pytest.mark.parametrize("rule", [{"paused": True}, *RULES])
def test_a_queue_with_nothing_to_give_makes_no_claim_take_turns(pg, rule, jobs):
    pg.rule(**rule)
    pg.add_many(jobs, limit_key="k")
    pg.claim()
    other = pg.add(queue="other")
    quotas = [QueueQuota("q", 9), QueueQuota("other", 9)]
    row_lock = "SELECT xmax::text FROM backwave.queues"
    watcher = pg.connect()
    before = watcher.execute(row_lock).fetchone()
    assert ids(pg.claim(quotas=quotas)) == [other]
    assert watcher.execute(row_lock).fetchone() == before


def test_a_limited_queue_whose_row_stays_locked_holds_up_no_other(pg):
    pg.rule(job_limit=3)
    limited, other = pg.add(), pg.add(queue="other")
    quotas = [QueueQuota("q", 9), QueueQuota("other", 9)]
    holder = pg.connect()
    holder.execute("SELECT FROM backwave.queues FOR UPDATE")
    claimed = pg.claimed(quotas=quotas)
    assert (ids(claimed.leases), claimed.throttled) == ([other], True)
    holder.rollback()
    assert ids(pg.claim(quotas=quotas)) == [limited]


def test_concurrent_claimers_share_out_every_job_once(rig):
    jobs = rig.add_many(400)

    def drain():
        return [job for batch in iter(lambda: ids(rig.claim(7)), []) for job in batch]

    assert sorted(job for taken in together(*[drain] * 4) for job in taken) == jobs


@pytest.mark.parametrize("rule", [*RULES, KEY_RATE], ids=lambda rule: next(iter(rule)))
def test_concurrent_claimers_never_pass_a_queues_limit(rig, rule):
    rig.add_many(60, limit_key="k")
    rig.rule(**rule)
    with patient_claims(rig):
        for _ in range(10):
            leases = [lease for taken in together(*[lambda: rig.claim(2)] * 4) for lease in taken]
            assert len(leases) == 3
            rig.report(leases)
            rig.now += SECOND


def test_a_child_is_freed_once_however_its_parents_outcomes_and_settlers_interleave(rig):
    for _ in range(10):
        child = rig.add(parents=tuple(rig.add_many(4)), queue="children")

        def finish():
            rig.backend.settle(rig.now, 2)
            leases = wait_until(lambda: rig.claim(1))
            rig.report(leases)
            rig.backend.settle(rig.now, 2)

        together(*[finish] * 4)
        rig.settle()
        assert rig.moves(child) == [("awaiting_parents", 0, None), ("pending", 0, None)]


def test_an_outcome_and_the_reaper_never_both_land(rig):
    rig.add_many(200)
    leases = rig.claim(200)
    stale, _ = together(
        lambda: [job for n in range(0, 200, 10) for job in rig.report(leases[n : n + 10]).stale],
        lambda: [rig.backend.reap(rig.now + LEASE, 5, None) for _ in range(20)],
    )
    expected = ["pending" if lease.id in stale else "succeeded" for lease in leases]
    assert rig.states(*ids(leases)) == expected


def test_a_claimer_counts_a_limit_only_after_the_claim_before_it_has_committed(pg):
    first, _ = pg.add_many(2)
    pg.rule(job_limit=1)
    rival, observer = pg.connect(), pg.connect()
    rival.execute("SELECT FROM backwave.queues FOR UPDATE")
    rival.execute("UPDATE backwave.live SET stage = 'leased' WHERE id = %s", [first])
    with patient_claims(pg), ThreadPoolExecutor() as pool:
        claim = pool.submit(pg.claim)
        wait_until(lambda: observer.execute(WAITING).fetchone()[0])
        rival.commit()
        assert claim.result() == []


def test_a_claim_of_a_queue_without_rules_waits_for_no_lock(pg):
    first, second = pg.add_many(2)
    pg.rule(job_limit=None)
    rival = pg.connect()
    rival.execute("SELECT FROM backwave.queues FOR UPDATE")
    rival.execute("SELECT FROM backwave.live WHERE id = %s FOR UPDATE", [first])
    assert ids(pg.claim()) == [second]


def test_a_childs_open_transaction_blocks_nothing_of_its_parents_but_the_purge(pg):
    parent, tx = pg.leased(), pg.connect()
    child = pg.add(parents=(parent.id,), tx=tx)
    assert pg.heartbeat([parent]).renewed == [parent.id]
    assert pg.report([parent]).stale == []
    pg.settle()
    assert pg.purge() == 0
    tx.commit()
    assert pg.purge() == 0
    pg.settle()
    assert ids(pg.claim()) == [child]


def test_a_parent_is_purged_once_its_childs_transaction_rolls_back(pg):
    parent, tx = pg.leased(), pg.connect()
    pg.add(parents=(parent.id,), tx=tx)
    pg.report([parent])
    tx.rollback()
    assert pg.purge() == 1


def test_a_parent_purged_after_the_callers_snapshot_is_unknown(pg):
    gone, kept = pg.leased(), pg.leased()
    pg.report([gone])
    tx = snapshot(pg)
    pg.purge()
    admitted = pg.admit(pg.run(parents=(gone.id,)), pg.run(parents=(kept.id,)), tx=tx)
    assert admitted.verdicts == [UNKNOWN_PARENT, None]


def test_a_child_waits_out_its_parents_uncommitted_completion(pg):
    parent, tx = pg.leased(), pg.connect()
    assert pg.complete(parent, tx)
    child = pg.add(parents=(parent.id,))
    assert pg.backend.settle(pg.now, 10).remaining
    tx.commit()
    pg.settle()
    assert ids(pg.claim()) == [child]


def test_a_row_held_by_a_completion_is_skipped_and_not_called_stale(pg):
    lease, tx = pg.leased(), pg.connect()
    pg.complete(lease, tx)
    assert pg.heartbeat([lease]) == Renewed([], [], [])
    assert pg.backend.locked([lease.id]) == [lease.id]
    assert pg.cancel(lease.id) == ([], [lease.id])
    assert pg.expire() == 0
    tx.commit()
    assert pg.states(lease.id) == ["succeeded"]


def test_a_completion_needs_read_committed(pg):
    with pytest.raises(UnsupportedTransaction, match="READ COMMITTED"):
        pg.complete(pg.leased(), snapshot(pg))


def test_an_uncommitted_key_turns_the_shared_writer_away(pg):
    tx = pg.connect()
    holder = pg.add(unique_key="k", tx=tx)
    with pytest.raises(KeyBusy):
        pg.admit(pg.run(), pg.run(unique_key="k"))
    tx.commit()
    assert pg.verdict(unique_key="k") == holder
    assert ids(pg.claim()) == [holder]


def test_a_duplicates_open_transaction_does_not_delay_the_holders_outcome(pg):
    holder, tx = pg.leased(unique_key="k"), pg.connect()
    assert pg.admit(pg.run(unique_key="k"), tx=tx).verdicts == [holder.id]
    assert pg.report([holder]).stale == []


def test_a_holder_newer_than_the_callers_snapshot_has_no_id(pg):
    tx = snapshot(pg)
    pg.add(unique_key="k")
    assert pg.admit(pg.run(unique_key="k"), tx=tx).verdicts == [UNSEEN_HOLDER]


def test_a_job_that_commits_late_does_not_run_beside_its_order_keys_holder(pg):
    tx = pg.connect()
    late = pg.add(order_key="k", tx=tx)
    holder = pg.leased(order_key="k")
    tx.commit()
    pg.settle()
    assert pg.claim() == []
    pg.report([holder])
    pg.settle()
    assert ids(pg.claim()) == [late]


def until_done(rig, count=100):
    """What claims take until one no longer asks for another."""
    taken = []
    for _ in range(30):
        claimed = rig.claimed(count)
        taken += ids(claimed.leases)
        if not claimed.again:
            return taken
    raise AssertionError("Every claim asks for another, so a worker would spin.")


def debounced(rig, keys, **options):
    return [rig.run(debounce_key=key, limit_key=key, **options) for key in keys]


@pytest.mark.parametrize("fair", [False, True])
def test_concurrent_claimers_of_two_queues_never_pass_a_budget(rig, fair):
    rig.budget("a", 6), rig.budget("b", 100)
    for queue, cost in (("q", (("a", 2),)), ("r", (("a", 2), ("b", 1)))):
        rig.rule(queue, fair=fair)
        rig.admit(*(rig.run(5, queue=queue, cost=cost, limit_key=key) for key in "xyz"))
    orders = [[QueueQuota(queue, 1) for queue in order] for order in ("qr", "rq", "q", "r")]
    for _ in range(6):
        claims = [partial(rig.claim, 2, quotas=quotas) for quotas in orders]
        leases = [lease for taken in together(*claims) for lease in taken]
        # A claim that met a lock has given up, and the rest of the budget is still there.
        while more := rig.claim(2, quotas=orders[0]):
            leases += more
        assert len(leases) == 3
        rig.now += SECOND


def test_a_claimer_counts_a_budget_only_after_the_claim_before_it_has_committed(pg):
    pg.budget("a", 1)
    pg.add(cost=(("a", 1),))
    free, rival = pg.add(), pg.connect()
    rival.execute("SELECT FROM backwave.budgets FOR UPDATE")
    rival.execute("INSERT INTO backwave.spends VALUES ('', 'a', %s, 1, 1, %s)", [pg.now, NEVER])
    claimed = pg.claimed()
    assert (ids(claimed.leases), claimed.throttled) == ([free], True)
    rival.commit()
    assert pg.claim() == []


def test_a_job_over_two_budgets_comes_back_when_both_grow_at_once(pg):
    job = pg.add(cost=(("a", 5), ("b", 5)))
    pg.budget("a", 1), pg.budget("b", 1)
    assert pg.claim() == []
    rival, observer = pg.connect(), pg.connect()
    rival.execute("""SELECT backwave.change_budget(NULL, 'a', '{"amount": 5}')""")
    with ThreadPoolExecutor() as pool:
        other = pool.submit(pg.budget, "b", 5)
        wait_until(lambda: other.done() or observer.execute(WAITING).fetchone()[0])
        rival.commit()
        other.result()
    assert ids(pg.claim()) == [job]


def test_a_parked_job_that_an_open_debounce_has_locked_holds_up_no_other_of_its_key(pg):
    pg.rule(key_limit=1)
    running = pg.leased(limit_key="k")
    (locked,), behind = pg.admit(*debounced(pg, "k")).ids, pg.add(limit_key="k")
    assert pg.claim() == []
    pg.admit(*debounced(pg, "k"), tx=(tx := pg.connect()))
    pg.report([running])
    leases = pg.claim()
    assert ids(leases) == [behind]
    tx.rollback()
    pg.report(leases)
    assert ids(pg.claim()) == [locked]


def test_a_locked_job_in_a_long_backlog_holds_up_no_other_of_its_key(pg):
    pg.rule(key_limit=1)
    pg.admit(*debounced(pg, "k"))
    backlog = pg.add_many(20, limit_key="k")
    pg.admit(*debounced(pg, "k"), tx=pg.connect())
    assert until_done(pg, 5) == backlog[:1]


@pytest.mark.parametrize("locked", [1, 120])
def test_locked_jobs_among_many_parked_keys_spin_no_worker_and_hide_no_key(pg, locked):
    keys = [f"k{n:03}" for n in range(240)]
    pg.rule(key_limit=1)
    pg.admit(*(pg.run(limit_key=key) for key in keys))
    running, parked = pg.claim(240), pg.admit(*debounced(pg, keys)).ids
    assert until_done(pg) == []
    pg.admit(*debounced(pg, keys[:locked]), tx=(tx := pg.connect()))
    pg.report(running)
    taken = until_done(pg, 10) + ids(pg.claim(240))
    assert sorted(taken) == parked[locked:]
    tx.rollback()
    pg.now += SECOND
    assert sorted(until_done(pg, 240)) == parked[:locked]


@pytest.mark.parametrize(("jobs", "delay"), [(40, SECOND), (520, 0)], ids=["early", "due"])
def test_a_fair_queue_whose_jobs_an_open_debounce_has_locked_spins_no_worker(pg, jobs, delay):
    pg.rule(fair=True)
    keys = [f"k{n:03}" for n in range(jobs)]
    waiting = [*pg.admit(*debounced(pg, keys, delay=delay)).ids, pg.add(limit_key="z")]
    pg.admit(*debounced(pg, keys, delay=delay), tx=(tx := pg.connect()))
    claimed = pg.claimed(1)
    assert (claimed.leases, claimed.again, claimed.throttled) == ([], False, True)
    assert claimed.wait <= SECOND // 10
    tx.commit()
    pg.now += delay
    assert sorted(until_done(pg, jobs + 1)) == waiting


def test_every_job_starts_once_however_claims_and_changes_interleave(rig):
    """Time stands still while they race, so each key may start two jobs, and the budget 40."""
    rig.rule(fair=True, key_rate=2, key_rate_per=SECOND)
    rig.budget("a", 40)
    keys, cost = [f"k{n}" for n in range(30)], (("a", 1),)
    jobs = rig.admit(*(rig.run(3, limit_key=key, cost=cost) for key in keys)).ids
    chance, leases = random.Random(1), []

    def claim():
        claimed = rig.claimed(2)
        assert claimed.results[0].taken == len(claimed.leases)
        leases.extend(claimed.leases)

    def debounce():
        with suppress(KeyBusy):
            admitted = rig.admit(*debounced(rig, [chance.choice(keys)], cost=cost))
            jobs.append(admitted.verdicts[0] or admitted.ids[0])

    def prioritise():
        rig.backend.set_priority(rig.now, chance.choice(jobs), chance.choice((0, 0, 1)))

    def change_rules():
        rig.rule(fair=chance.random() < 0.8, key_limit=chance.choice((None, 1)))
        rig.budget("a", chance.choice((20, 40)))

    acts = (claim, claim, claim, debounce, prioritise, change_rules)
    together(*(lambda act=act: [act() for _ in range(25)] for act in acts))
    by_key = Counter(job.limit_key for job in rig.reader.jobs(ids(leases)))
    assert 20 <= len(leases) <= 40 and max(by_key.values()) <= 2

    def have_all_started():
        rig.report(leases)
        rig.now += SECOND
        leases.extend(rig.claim())
        return len(leases) >= len(set(jobs))

    wait_until(have_all_started)
    assert sorted(ids(leases)) == sorted(set(jobs))


def test_an_outcome_in_the_middle_of_a_claim_lets_no_lower_priority_pass(pg):
    pg.rule(key_limit=1)
    running = pg.leased(limit_key="k")
    jobs = [pg.add(limit_key="k", priority=priority) for priority in (1, 0)]
    # The claim stops where it notes the key of the first job that it parks.
    holder, watcher = pg.connect(), pg.connect()
    holder.execute("INSERT INTO backwave.parked_keys VALUES ('q', 'k', 0)")
    with ThreadPoolExecutor(1) as pool:
        claim = pool.submit(pg.claim)
        wait_until(lambda: watcher.execute(BLOCKED_BY, [holder.info.backend_pid]).fetchone()[0])
        pg.report([running])
        holder.rollback()
        assert claim.result() == []
    assert ids(pg.claim()) == jobs[:1]


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_lifting_a_key_limit_holds_no_job_while_it_waits_for_a_debounce(pg, order):
    def debounce(key, tx=None):
        run = pg.run(limit_key="k", debounce_key=key, max_delay=SECOND)
        return pg.admit(run, tx=tx).ids[0]

    pg.rule(key_limit=1)
    pg.leased(limit_key="k")
    jobs = [debounce(key) for key in "ab"]
    assert pg.claim() == []
    tx, watcher = pg.connect(), pg.connect()
    watcher.autocommit = True
    tx.execute("SET lock_timeout = 900")  # Before the server would end a deadlock.
    debounce(order[0], tx)
    with ThreadPoolExecutor(1) as pool:
        lifting = pool.submit(pg.rule, key_limit=None)
        wait_until(lambda: watcher.execute(CHANGE_WAITS).fetchone()[0])
        debounce(order[1], tx)
        tx.rollback()
        lifting.result()
    assert ids(pg.claim()) == jobs
