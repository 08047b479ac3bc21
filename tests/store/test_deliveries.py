from backwave import Bounds
from backwave.core.instants import SECOND
from backwave.core.records import Subscription
from backwave.core.states import JobState
from backwave.store.rows import Entry
from tests.store.rig import LEASE, START, ids


def subscribe(rig, *states, observer="o"):
    rig.backend.subscribe([Subscription(observer, states or tuple(JobState))])


def exchange(rig, made=(), failed=None, limit=100, observer="o"):
    return rig.backend.exchange_deliveries(rig.now, observer, made, failed or {}, limit, LEASE)


def test_every_kind_of_move_is_delivered_as_history_records_it(rig):
    subscribe(rig)
    parent = rig.add()
    child = rig.add(parents=(parent,))
    rig.fail(rig.claim(), detail="Boom")
    rig.claim(), rig.expire()
    rig.cancel(parent), rig.settle()
    rig.retry(parent)
    rig.report(rig.claim(1)), rig.settle()
    rig.bury(rig.claim())
    delivered, _ = exchange(rig)
    for job in parent, child:
        assert [each.entry for each in delivered if each.job_id == job] == rig.history(job)
    assert {each.entry.state for each in delivered} == set(JobState)


def test_each_observer_gets_the_states_that_it_last_asked_for(rig):
    subscribe(rig, JobState.PENDING)
    subscribe(rig, JobState.SUCCEEDED)
    subscribe(rig, JobState.LEASED, JobState.SUCCEEDED, observer="other")
    rig.report([rig.leased()])
    assert [each.entry.state for each in exchange(rig)[0]] == ["succeeded"]
    others, _ = exchange(rig, observer="other")
    assert [each.entry.state for each in others] == ["leased", "succeeded"]


def test_a_refused_job_is_not_delivered(rig):
    subscribe(rig)
    admitted = rig.admit(rig.run(unique_key="k"), rig.run(unique_key="k"))
    assert [each.job_id for each in exchange(rig)[0]] == admitted.ids[:1]


def test_a_delivery_outlives_trimming_and_purging(make_rig):
    rig = make_rig(bounds=Bounds(max_transitions_per_job=1))
    subscribe(rig, JobState.LEASED)
    lease = rig.leased()
    rig.report([lease])
    assert rig.purge() == 1
    (delivery,), _ = exchange(rig)
    assert (delivery.job_id, delivery.name, delivery.queue) == (lease.id, "job", "q")
    assert delivery.entry == Entry(START, "leased", 1, None, None)


def test_a_delivery_comes_again_until_it_is_made(rig):
    subscribe(rig)
    rig.add_many(4)
    (made, failed, lost), next_at = exchange(rig, limit=3)
    assert (made.tries, next_at) == (1, START)
    (last,), _ = exchange(rig, [made.id], {failed.id: SECOND})
    assert exchange(rig, [last.id]) == ([], START + SECOND)
    rig.now += SECOND
    assert [(each.id, each.tries) for each in exchange(rig)[0]] == [(failed.id, 2)]
    rig.now = START + LEASE
    assert ids(exchange(rig, [failed.id])[0]) == [lost.id]
    assert exchange(rig, [lost.id]) == ([], None)


def test_a_repeated_acknowledgement_cannot_delete_a_newer_delivery(rig):
    subscribe(rig)
    rig.add()
    made = ids(exchange(rig)[0])
    exchange(rig, made)
    job = rig.add()
    assert [each.job_id for each in exchange(rig, made)[0]] == [job]


def test_unsubscribing_drops_one_observers_backlog_and_future(rig):
    subscribe(rig), subscribe(rig, observer="other")
    rig.add()
    assert [rig.backend.unsubscribe("o") for _ in range(2)] == [True, False]
    rig.add()
    assert exchange(rig) == ([], None)
    assert len(exchange(rig, observer="other")[0]) == 2
