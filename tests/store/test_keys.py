import pytest

from backwave import App
from backwave.core.instants import SECOND
from backwave.store.contract import KeyHeld
from backwave.store.rows import UNKNOWN_PARENT
from tests.store.rig import ids

TTL = 10 * SECOND
ONCE = {"idempotency_key": "k", "idempotency_ttl": TTL}


@pytest.mark.parametrize("kind", ["idempotency_key", "unique_key"])
def test_a_key_is_held_for_its_wire_name_only(rig, kind):
    first = rig.add(**{kind: "k"})
    assert rig.verdict(queue="another", **{kind: "k"}) == first
    assert rig.verdict(name="another", **{kind: "k"}) is None
    assert rig.verdict(**{kind: "K"}) is None


def test_the_two_kinds_of_key_do_not_meet(rig):
    rig.add(idempotency_key="k")
    assert rig.verdict(unique_key="k") is None


@pytest.mark.parametrize(
    "key", [{"idempotency_key": "k", "idempotency_ttl": 0}, {"unique_key": "k"}]
)
def test_the_first_of_a_batch_wins_a_key(rig, key):
    admitted = rig.admit(rig.run(**key), rig.run(2), rig.run(**key))
    assert admitted.verdicts == [None, None, None, admitted.ids[0]]
    assert ids(rig.claim()) == admitted.ids[:3]


def test_an_idempotency_key_outlives_its_purged_job_until_the_ttl_has_passed(rig):
    lease = rig.leased(**ONCE)
    rig.report([lease])
    assert rig.purge() == 1
    rig.now += TTL - 1
    rig.tidy()
    assert rig.verdict(**ONCE) == lease.id
    rig.now += 1
    second = rig.add(**ONCE)
    assert rig.verdict(**ONCE) == second


def test_an_idempotency_key_outlives_its_ttl_until_its_job_has_finished(rig):
    lease = rig.leased(**ONCE)
    rig.now += 2 * TTL
    rig.tidy()
    assert rig.verdict(**ONCE) == lease.id
    rig.report([lease])
    assert rig.verdict(**ONCE) is None


def test_tidy_drops_lapsed_keys_in_bounded_batches(rig):
    rig.cancel(*(rig.add(idempotency_key=key, idempotency_ttl=TTL) for key in "abc"))
    rig.now += TTL
    assert rig.tidy(limit=2)
    assert rig.count("keys") == 1
    assert not rig.tidy(limit=2)
    assert rig.count("keys") == 0


def test_a_unique_key_is_held_through_retries_until_the_end(rig):
    lease = rig.leased(unique_key="k")
    assert rig.verdict(unique_key="k") == lease.id
    rig.fail([lease])
    assert rig.verdict(unique_key="k") == lease.id
    rig.bury(rig.claim())
    assert rig.verdict(unique_key="k") is None


def test_a_key_held_until_the_start_passes_to_a_job_that_the_first_cannot_release(rig):
    first = rig.leased(unique_key="k", unique_until_started=True)
    second = rig.add(unique_key="k", unique_until_started=True, delay=TTL)
    rig.fail([first])
    rig.report(rig.claim())
    assert rig.verdict(unique_key="k") == second


def test_a_job_with_an_unknown_parent_takes_no_key(rig):
    assert rig.verdict(parents=(10**12,), **ONCE) == UNKNOWN_PARENT
    assert rig.verdict(**ONCE) is None


def test_a_job_refused_for_one_key_gives_back_the_other(rig):
    holder = rig.add(unique_key="u")
    assert rig.verdict(unique_key="u", **ONCE) == holder
    assert rig.verdict(**ONCE) is None


def test_a_job_refused_for_one_key_does_not_hold_its_other_key(rig):
    app = App(rig.store)
    job = app.job("job")(lambda: None)
    holder = job.using(unique_key="u").enqueue()
    both, once = job.using(unique_key="u", **ONCE), job.using(**ONCE)
    results = app.enqueue_many([both.prepare(), once.prepare(), once.prepare()])
    assert [bool(result) for result in results] == [False, True, False]
    assert [results[0].job_id, results[2].job_id] == [holder.job_id, results[1].job_id]
    assert rig.count("jobs") == 2


def test_a_retried_job_takes_its_unique_key_again(rig):
    job = rig.add(unique_key="k")
    rig.cancel(job)
    rig.retry(job)
    assert rig.verdict(unique_key="k") == job


def test_a_retry_is_refused_whole_while_another_job_holds_a_key(rig):
    plain, keyed = rig.add(), rig.add(unique_key="k")
    rig.cancel(plain, keyed)
    newer = rig.add(unique_key="k")
    with pytest.raises(KeyHeld) as refusal:
        rig.retry(plain, keyed)
    assert (refusal.value.job_id, refusal.value.holder) == (keyed, newer)
    assert rig.states(plain, keyed, newer) == ["cancelled", "cancelled", "pending"]
