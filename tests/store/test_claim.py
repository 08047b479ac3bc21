from backwave.core.instants import SECOND
from backwave.core.records import Claimed, QueueClaimResult, QueueQuota
from tests.store.rig import LEASE, START, ids


def test_jobs_are_claimed_by_due_time_and_then_by_id(rig):
    late, early, earlier_steps, earliest = (rig.add(due_at=START - ago) for ago in (0, 5, 5, 9))
    assert ids(rig.claim(3)) == [earliest, early, earlier_steps]
    assert ids(rig.claim(3)) == [late]


def test_a_claim_raises_the_attempt_and_records_the_lease(rig):
    job = rig.add()
    rig.now += 7
    (lease,) = rig.claim()
    assert (lease.attempt, lease.failures, lease.suspect) == (1, 0, False)
    row = rig.job(job)
    assert (row.state, row.attempt, row.worker) == ("leased", 1, "w")
    assert (row.started_at, row.lease_expires) == (rig.now, rig.now + LEASE)
    assert rig.claim(worker="another") == []


def test_an_empty_queue_raises_no_flag(rig):
    assert rig.claimed() == Claimed([], [QueueClaimResult(0, None)])


def test_a_future_job_is_claimed_at_its_instant_and_the_claim_says_when(rig):
    rig.add(delay=9 * SECOND)
    job = rig.add(delay=SECOND)
    rig.now += SECOND - 1
    early = rig.claimed()
    assert (early.leases, early.wait) == ([], 1)
    rig.now += 1
    on_time = rig.claimed()
    assert (ids(on_time.leases), on_time.wait) == ([job], 8 * SECOND)


def test_queues_are_served_in_order_within_their_quotas_and_the_total(rig):
    a, b, _, _ = (rig.add_many(3, queue=queue) for queue in "abcd")
    quotas = [QueueQuota("b", 2), QueueQuota("empty", 2), QueueQuota("a", 5), QueueQuota("c", 5)]
    claimed = rig.claimed(4, quotas=quotas)
    assert ids(claimed.leases) == b[:2] + a[:2]
    assert claimed.results == [
        QueueClaimResult(2, (START, b[1])),
        QueueClaimResult(0, None),
        QueueClaimResult(2, (START, a[1])),
    ]


def test_an_unknown_wire_name_is_left_alone_and_starves_nothing(rig):
    unknown = rig.add_many(20, name="newer")
    known = rig.add()
    assert ids(rig.claim(1)) == [known]
    assert rig.moves(unknown[0]) == [("pending", 0, None)]


def test_a_cursor_is_dropped_before_a_claim_comes_back_short(rig):
    a, b, c, d = rig.add_many(4)
    assert ids(rig.claim(quotas=[QueueQuota("q", 1, (START, b))])) == [c]
    assert ids(rig.claim(quotas=[QueueQuota("q", 2, (START, c))])) == [a, b]
    assert ids(rig.claim()) == [d]


def test_a_limited_queue_uses_no_cursor(rig):
    a, b, _ = rig.add_many(3)
    rig.rule(job_limit=5)
    assert ids(rig.claim(quotas=[QueueQuota("q", 1, (START, b))])) == [a]


def test_a_lost_claim_is_released_with_no_failure_counted(rig):
    kept, lost, others = rig.add_many(3)
    rig.claim(1, number=1), rig.claim(1, number=2), rig.claim(1, number=2, worker="another")
    rig.backend.release_claims(rig.now, "w", [2, 3])
    assert rig.states(kept, lost, others) == ["leased", "pending", "leased"]
    assert rig.moves(lost)[-1] == ("pending", 1, "released")
    assert [(lease.attempt, lease.failures) for lease in rig.claim()] == [(2, 0)]


def test_a_lost_claim_that_has_expired_is_left_to_the_reaper(rig):
    lease = rig.leased()
    rig.backend.release_claims(rig.now + LEASE, "w", [1])
    assert rig.states(lease.id) == ["leased"]


def test_a_paused_queue_yields_nothing_until_it_is_resumed(rig):
    job, elsewhere = rig.add(), rig.add(queue="other")
    rig.rule(paused=True)
    claimed = rig.claimed(quotas=[QueueQuota("q", 5), QueueQuota("other", 5)])
    assert (ids(claimed.leases), claimed.throttled) == ([elsewhere], False)
    rig.rule(paused=False)
    assert ids(rig.claim()) == [job]


def test_a_change_to_a_queue_keeps_its_other_rules(rig):
    rig.rule(job_limit=2, key_limit=3, rate=4, rate_per=5)
    rig.rule(paused=True, key_limit=None)
    rules = rig.reader.rules()["q"]
    assert (rules.paused, rules.job_limit, rules.key_limit, rules.rate) == (True, 2, None, 4)


def test_a_limit_counts_every_workers_jobs(rig):
    jobs = rig.add_many(5)
    rig.rule(job_limit=2)
    first = rig.claim(1)
    second = rig.claimed(worker="another")
    assert (ids(second.leases), second.throttled) == ([jobs[1]], True)
    assert rig.claim() == []
    rig.report(first)
    assert ids(rig.claim()) == [jobs[2]]
    rig.rule(job_limit=1)
    assert rig.claim() == []
    rig.rule(job_limit=None)
    assert ids(rig.claim()) == jobs[3:]


def test_a_rate_holds_over_every_window(rig):
    jobs = rig.add_many(9)
    rig.rule(rate=3, rate_per=10 * SECOND)
    assert ids(rig.claim(1)) == jobs[:1]
    rig.now += 4 * SECOND
    claimed = rig.claimed()
    assert (ids(claimed.leases), claimed.wait, claimed.throttled) == (jobs[1:3], 6 * SECOND, True)
    rig.now += 6 * SECOND - 1
    assert rig.claim() == []
    rig.now += 1
    assert ids(rig.claim()) == jobs[3:4]
    rig.now += 4 * SECOND
    assert ids(rig.claim()) == jobs[4:6]


def test_lifting_a_rate_forgets_its_window(rig):
    jobs = rig.add_many(3)
    rig.rule(rate=1, rate_per=SECOND)
    rig.claim()
    rig.rule(rate=None, rate_per=None)
    rig.rule(rate=1, rate_per=SECOND)
    assert ids(rig.claim()) == [jobs[1]]


def test_a_key_limit_bounds_each_key_and_no_keyless_job(rig):
    rig.rule(key_limit=2)
    a, b, free = rig.add_many(4, limit_key="a"), rig.add_many(3, limit_key="b"), rig.add_many(3)
    first = rig.claimed()
    assert (ids(first.leases), first.throttled) == (a[:2] + b[:2] + free, True)
    assert rig.claim() == []
    rig.report(first.leases[:1] + first.leases[2:4])
    assert ids(rig.claim()) == [a[2], b[2]]


def test_a_parked_job_keeps_its_place_in_line(rig):
    rig.rule(key_limit=1)
    _, parked = rig.add_many(2, limit_key="a")
    running = rig.claim()
    assert rig.job(parked).stage == "parked"
    later = rig.add(limit_key="b")
    rig.add(limit_key="a")
    rig.report(running)
    assert ids(rig.claim()) == [parked, later]


def test_a_parked_job_does_not_overtake_an_earlier_one_behind_a_saturated_key(rig):
    rig.rule(key_limit=1)
    rig.add(limit_key="x")
    rig.add_many(2, limit_key="y")
    _, first_of_y = rig.claim()
    rig.add(limit_key="x", due_at=1)
    earlier = rig.add(due_at=2)
    rig.report([first_of_y])
    assert ids(rig.claim(1)) == [earlier]


def test_long_backlogs_of_few_keys_give_the_oldest_jobs_that_have_room(rig):
    rig.rule(key_limit=2)
    d, b = rig.add_many(30, limit_key="d"), rig.add_many(30, limit_key="b")
    keyless = rig.add()
    rig.add(limit_key="c", name="unknown"), rig.add(limit_key="c", delay=SECOND)
    e, c, a = (rig.add_many(3, limit_key=key) for key in "eca")
    leases = rig.claim(6)
    assert ids(leases) == [*d[:2], *b[:2], keyless, e[0]]
    assert ids(rig.claim(6)) == [e[1], *c[:2], *a[:2]]
    claimed = rig.claimed(6)
    assert (claimed.leases, claimed.throttled) == ([], True)
    rig.report(leases[1:3])
    assert ids(rig.claim(6)) == [d[2], b[2]]


def test_a_long_run_of_a_saturated_key_is_parked_in_bounded_steps(rig):
    rig.rule(key_limit=1)
    rig.leased(limit_key="also busy")  # With more full keys than slots, none is read key by key.
    rig.add_many(1_000, limit_key="busy")
    other = rig.add(limit_key="other")
    rig.claim(1)
    claims = [rig.claimed(1), rig.claimed(1)]
    assert [(ids(each.leases), each.again) for each in claims] == [([], True), ([other], False)]


def test_lifting_a_key_limit_frees_the_parked_jobs(rig):
    rig.rule(key_limit=1)
    jobs = rig.add_many(3, limit_key="a")
    rig.claim()
    rig.rule(key_limit=None)
    assert ids(rig.claim()) == jobs[1:]
