import pytest

from backwave import NotFound
from backwave.monitor import Obstacle


def obstacles(shop, job):
    return [reason.obstacle for reason in shop.monitor.why(job)]


def test_a_job_needs_a_live_worker_that_serves_its_queue_and_knows_its_name(shop):
    job = shop.add()
    assert obstacles(shop, job) == [Obstacle.UNSERVED_QUEUE]
    shop.announce(queues=["billing"], names=("charge",), name="other")
    assert obstacles(shop, job) == [Obstacle.UNSERVED_QUEUE, Obstacle.UNKNOWN_NAME]
    shop.announce(queues=["billing"], name="knows")
    shop.announce(queues=["emails"], names=("charge",), name="serves")
    [reason] = shop.monitor.why(job)
    assert reason.message == "No live worker of queue 'emails' knows the name 'send-email'."


def test_a_job_that_only_waits_its_turn_says_how_many_are_ahead(shop):
    shop.announce()
    first, _, third = shop.add(), shop.add(), shop.add()
    assert "as soon as a worker has a free slot" in shop.monitor.why(first)[0].message
    assert shop.monitor.why(third)[0].message == "It is due, and waits its turn behind 2 jobs."


def test_every_obstacle_is_named_until_it_goes(shop):
    shop.announce()
    shop.admin.set_limit("emails", 1)
    shop.admin.set_key_limit("emails", 1)
    shop.admin.set_rate("emails", 1, per=20)
    holder = shop.add(limit_key="k", order_key="o")
    assert shop.claim() == [holder]
    job = shop.add(limit_key="k", order_key="o", delay=10)
    other_key = shop.add(limit_key="other")
    shop.admin.pause("emails")

    assert obstacles(shop, job) == ["not_due", "order_key", "paused", "limit", "key_limit", "rate"]
    assert shop.monitor.why(job)[1].job_ids == (holder,)
    assert obstacles(shop, other_key) == ["paused", "limit", "rate"]
    shop.admin.resume("emails")
    shop.succeed([holder])
    assert obstacles(shop, job) == ["not_due", "rate"]
    shop.clock.advance(seconds=20)
    assert obstacles(shop, other_key) == ["in_line"]
    assert shop.claim() == [other_key]


def test_a_child_names_the_parents_that_it_still_waits_for(shop):
    shop.announce()
    parents = [shop.add() for _ in range(8)]
    child = shop.add(after=parents, on_parent_failure="run")
    shop.claim(3)
    shop.succeed(parents[:1])
    shop.kill(parents[1:2])
    [reason] = shop.monitor.why(child)
    assert (reason.obstacle, reason.job_ids) == (Obstacle.PARENTS, tuple(parents[2:]))
    assert f"job {parents[2]} (leased), job {parents[3]} (pending)" in reason.message
    assert reason.message.endswith("and 1 more.")


def test_a_running_job_has_no_reason_until_its_lease_expires(shop):
    shop.announce()
    job = shop.add()
    shop.fail(shop.claim(), delay=0)
    shop.claim()
    assert obstacles(shop, job) == []
    shop.clock.advance(seconds=31)
    assert obstacles(shop, job) == [Obstacle.LEASE_EXPIRED]
    shop.backend.reap(shop.now, 10, None)
    assert obstacles(shop, job) == [Obstacle.LAST_CHANCE]
    shop.admin.cancel(job)
    assert obstacles(shop, job) == []
    with pytest.raises(NotFound, match="no job 999"):
        shop.monitor.why(999)
