import pytest
from msgspec.structs import replace

from backwave.core.instants import SECOND
from backwave.core.records import Renewed, Suspects
from backwave.core.states import Cause, JobState
from backwave.store.rows import Entry, Note, OutcomeGroup
from tests.store.rig import LEASE, START, ids


def completes(rig, lease, worker):
    tx = rig.connect()
    landed = rig.complete(lease, tx, worker=worker)
    tx.commit()
    return landed


WRITES = {
    "success": lambda rig, lease, worker: rig.report([lease], worker=worker).stale != [lease.id],
    "failure": lambda rig, lease, worker: rig.fail([lease], worker=worker).stale != [lease.id],
    "heartbeat": lambda rig, lease, worker: (
        rig.heartbeat([lease], worker=worker, progress={lease.id: "[1,2]"})
        != Renewed([], [lease.id], [])
    ),
    "complete": completes,
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("wrong", ["worker", "attempt", "instant"])
def test_each_condition_of_the_fence_stops_a_write_by_itself(rig, write, wrong):
    lease = rig.leased()
    before = rig.job(lease.id), rig.history(lease.id)
    rig.now = START + LEASE - (wrong != "instant")
    offered = replace(lease, attempt=2) if wrong == "attempt" else lease
    assert not WRITES[write](rig, offered, "another" if wrong == "worker" else "w")
    assert (rig.job(lease.id), rig.history(lease.id)) == before

    rig.now = START + LEASE - 1
    assert WRITES[write](rig, lease, "w")
    assert rig.job(lease.id) != before[0]


def test_an_outcome_lands_once(rig):
    lease = rig.leased()
    assert rig.report([lease], output="1").stale == []
    assert rig.report([lease], output="2").stale == [lease.id]
    assert rig.fail([lease]).stale == [lease.id]
    assert rig.backend.outputs([lease.id]) == {lease.id: ("job", "1")}


def test_a_stale_outcome_does_not_hold_back_the_rest_of_a_report(rig):
    a, b, c, d = rig.add_many(4)
    rig.claim()
    outcome_groups = [
        OutcomeGroup(JobState.SUCCEEDED, None, 0, [a, b, c], [1, 9, 1], {c: Note(output='"c"')}),
        OutcomeGroup(
            JobState.DEAD_LETTERED, Cause.TIMEOUT, 1, [d], [1], {d: Note(error="Timeout")}
        ),
    ]
    assert rig.backend.report(rig.now, "w", outcome_groups).stale == [b]
    assert rig.states(a, b, c, d) == ["succeeded", "leased", "succeeded", "dead_lettered"]
    assert rig.backend.outputs([a, b, c, d]) == {a: ("job", None), c: ("job", '"c"')}
    assert (rig.job(d).error, rig.job(d).failures, rig.job(d).finished_at) == ("Timeout", 1, START)


def test_a_failure_is_counted_and_waits_for_its_delay(rig):
    lease = rig.leased()
    rig.now += 3
    rig.fail([lease], delay=SECOND, detail="Boom")
    assert rig.history(lease.id)[-1] == Entry(rig.now, "pending", 1, "error", "Boom")
    assert rig.claimed().wait == SECOND
    rig.now += SECOND
    assert [(each.attempt, each.failures, each.suspect) for each in rig.claim()] == [(2, 1, False)]


def test_a_released_job_keeps_its_place_and_spends_nothing(rig):
    lease = rig.leased()
    rig.now += 1
    rig.add()
    rig.now += 1
    rig.report([lease], JobState.PENDING, Cause.RELEASED)
    assert [(each.id, each.failures) for each in rig.claim(1)] == [(lease.id, 0)]


def test_a_heartbeat_extends_the_lease_and_progress_stays_until_replaced(rig):
    lease = rig.leased()
    rig.now += LEASE - 1
    assert rig.heartbeat([lease], progress={lease.id: "[1,3]"}) == Renewed([lease.id], [], [])
    rig.heartbeat([lease])
    rig.now += LEASE - 1
    assert rig.backend.reap(rig.now, 10, None) == 0
    assert rig.job(lease.id).progress == "[1,3]"
    rig.report([lease], progress="[3,3]")
    assert rig.job(lease.id).progress == "[3,3]"


def test_a_completion_that_is_rolled_back_leaves_the_lease(rig):
    lease, tx = rig.leased(), rig.connect()
    assert rig.complete(lease, tx, output="1")
    tx.rollback()
    assert rig.backend.locked([lease.id]) == []
    assert rig.report([lease], output="2").stale == []
    assert rig.job(lease.id).output == "2"


def test_a_lease_is_reaped_at_its_instant_as_a_failure(rig):
    lease = rig.leased()
    assert rig.backend.reap(START + LEASE - 1, 10, "expired") == 0
    assert rig.expire() == 1
    assert rig.history(lease.id)[-1] == Entry(rig.now, "pending", 1, "lease_expired", "expired")
    assert rig.claim(suspects=Suspects.NONE) == []
    assert [(each.attempt, each.failures, each.suspect) for each in rig.claim()] == [(2, 1, True)]


def test_reaping_is_bounded(rig):
    rig.add_many(5)
    rig.claim()
    assert [rig.backend.reap(START + LEASE, 3, None) for _ in range(3)] == [3, 2, 0]


def test_the_reaper_goes_by_each_wire_names_max_attempts(rig):
    once, often = rig.add(name="once"), rig.add(name="often")
    for worker in "ab":
        rig.claim(1, names={"once": 1, "often": 5}, worker=worker)
    assert rig.expire() == 2
    assert rig.states(once, often) == ["dead_lettered", "pending"]
    assert (rig.job(once).failures, rig.job(once).error) == (1, "expired")


def on_last_chance(rig, jobs, **options):
    added = rig.add_many(jobs, **options)
    for _ in range(2):
        rig.claim()
        rig.expire()
    return added


def test_a_suspect_with_one_attempt_left_is_claimed_only_alone(rig):
    first, _ = on_last_chance(rig, 2)
    plain = rig.add()
    probe = rig.claimed(suspects=Suspects.PROBE)
    assert (probe.leases, probe.last_chance) == ([], True)
    assert ids(rig.claim(suspects=Suspects.SOLO)) == [first]
    assert ids(rig.claim(suspects=Suspects.SHARED)) == [plain]
    rig.expire()
    assert rig.states(first) == ["dead_lettered"]


def test_a_probe_that_finds_no_last_chance_claims_as_usual(rig):
    job = rig.add()
    assert rig.claim(suspects=Suspects.SOLO) == []
    probe = rig.claimed(suspects=Suspects.PROBE)
    assert (ids(probe.leases), probe.last_chance) == ([job], False)


@pytest.mark.parametrize("rule", [{"paused": True}, {"job_limit": 1}, {"key_limit": 1}])
def test_a_last_chance_obeys_its_queues_rules(rig, rule):
    on_last_chance(rig, 1, limit_key="k")
    rig.leased(limit_key="k")
    rig.rule(**rule)
    assert not rig.claimed(suspects=Suspects.PROBE).last_chance
    assert rig.claim(suspects=Suspects.SOLO) == []


def test_outcomes_that_go_with_a_claim_are_fenced_and_free_their_limit_for_it(rig):
    rig.rule(job_limit=2)
    *_, third, _ = rig.add_many(4)
    done, other = ids(rig.claim())
    outcomes = [OutcomeGroup(JobState.SUCCEEDED, None, 0, [done, other], [1, 2], {})]

    claimed = rig.claimed(outcomes=outcomes)

    assert (ids(claimed.leases), claimed.stale) == ([third], [other])
    assert sorted(rig.claimed(outcomes=outcomes).stale) == [done, other]
