"""`why` under priorities, fairness, key rates, budgets, debounce and expiry, beside real claims."""

from datetime import timedelta

import pytest

from backwave.cli.doctor import work
from backwave.core.instants import SECOND, as_datetime
from backwave.core.phrases import instant
from backwave.monitor import BudgetInfo


@pytest.fixture
def shop(shop):
    shop.announce()
    return shop


def why(shop, job):
    return {reason.obstacle: reason.message for reason in shop.monitor.why(job)}


def after(shop, seconds):
    return instant(as_datetime(shop.now + seconds * SECOND))


def test_higher_priorities_are_counted_apart_from_the_jobs_own(shop):
    low, plain, keyed = shop.add(priority=-1), shop.add(), shop.add(limit_key="k")
    high = [shop.add(priority=5, limit_key="k"), shop.add(priority=9, cost={"unset": 1})]
    shop.add(priority=9, delay=60)

    assert why(shop, low) == {
        "priority": "It is due, and waits behind 4 jobs with a priority above -1."
    }
    assert why(shop, keyed) == {
        "priority": "It is due, and waits behind 2 jobs with a priority above 0.",
        "in_line": "Then it waits behind 1 job of its own priority.",
    }
    assert "free slot" in why(shop, high[1])["in_line"]
    assert [shop.claim(1)[0] for _ in range(5)] == [high[1], high[0], plain, keyed, low]


def test_a_higher_priority_that_waits_for_its_budget_is_not_ahead(shop):
    shop.admin.set_budget("tokens", 5, per=60)
    _, _, free = (*(shop.add(priority=1, cost={"tokens": 5}) for _ in range(2)), shop.add())
    assert "priority" in why(shop, free)
    shop.claim(1)
    assert "free slot" in why(shop, free)["in_line"]
    assert shop.claim() == [free]


def test_in_a_fair_queue_only_the_jobs_of_its_own_key_are_counted(shop):
    many, keyless = [shop.add(limit_key="big") for _ in range(3)], [shop.add(), shop.add()]
    shop.admin.set_fair("emails")
    lone = shop.add(limit_key="small")

    start = "Queue 'emails' serves its limit keys in turn, and it is"
    assert why(shop, lone) == {"fair_turn": f"{start} the first of those of key 'small'."}
    assert why(shop, many[2]) == {"fair_turn": f"{start} behind 2 jobs of key 'big'."}
    assert why(shop, keyless[1]) == {"fair_turn": f"{start} behind 1 job with no key."}


def test_a_spent_key_rate_says_when_it_frees_and_holds_no_other_key(shop):
    shop.admin.set_key_rate("emails", 2, per=60)
    frees = after(shop, 60)
    for _ in range(2):
        shop.add(limit_key="k")
        shop.succeed(shop.claim())
        shop.clock.advance(seconds=10)
    job, other = shop.add(limit_key="k"), shop.add(limit_key="other")
    assert "key_rate" not in why(shop, other)
    assert shop.claim() == [other]

    shop.clock.advance(seconds=39)
    message = f"Key 'k' has used its rate of 2 jobs per 60 s, until {frees}."
    assert (why(shop, job), shop.claim()) == ({"key_rate": message}, [])
    shop.clock.advance(seconds=1)
    assert ([*why(shop, job)], shop.claim()) == (["in_line"], [job])


def test_a_spent_budget_says_when_enough_will_be_back(shop):
    shop.admin.set_budget("tokens", 100, per=60)
    for _ in range(3):
        shop.add(cost={"tokens": 30})
        shop.succeed(shop.claim())
        shop.clock.advance(seconds=10)
    job = shop.add(cost={"tokens": 70, "unset": 5})
    assert why(shop, job) == {
        "budget": "It costs 70, and budget 'tokens' (100 per 60 s) has 10 left, "
        f"too little until {after(shop, 40)}."
    }
    budget = BudgetInfo(name="tokens", amount=100, per=timedelta(minutes=1), spent=90)
    assert shop.monitor.budgets() == [budget]

    shop.clock.advance(seconds=39)
    assert ([*why(shop, job)], shop.claim()) == (["budget"], [])
    shop.clock.advance(seconds=1)
    assert shop.monitor.budgets()[0].spent == 30
    assert ([*why(shop, job)], shop.claim()) == (["in_line"], [job])
    shop.admin.set_budget("tokens", None)
    assert shop.monitor.budgets() == []


@pytest.fixture
def half_spent(shop):
    shop.admin.set_budget("tokens", 100, per=60)
    shop.add(cost={"tokens": 50})
    shop.succeed(shop.claim())


@pytest.mark.usefixtures("half_spent")
@pytest.mark.parametrize("queue", ["emails", "billing"])
def test_a_cheap_job_names_the_costlier_one_for_which_the_budget_is_kept(shop, queue):
    costly, cheap = shop.add(cost={"tokens": 80}, queue=queue), shop.add(cost={"tokens": 1})
    [reason] = shop.monitor.why(cheap)
    assert (reason.obstacle, reason.job_ids, shop.claim()) == ("budget_reserved", (costly,), [])
    assert reason.message.endswith(
        f"Job {costly} of queue '{queue}' comes first: "
        f"it costs 80, which is there at {after(shop, 60)}."
    )


@pytest.mark.usefixtures("half_spent")
def test_a_higher_priority_has_first_call_only_while_its_queue_is_served(shop):
    job = shop.add(cost={"tokens": 20})
    urgent = [shop.add(shop.charge, cost={"tokens": 20}, priority=3) for _ in range(2)]
    assert why(shop, job)["budget_reserved"].endswith(
        f"Job {urgent[0]} of queue 'billing' comes first: it has priority 3 and costs 20. "
        "Then at least 1 more job will take 20."
    )
    assert shop.claim() == []
    shop.admin.pause("billing")
    assert ([*why(shop, job)], shop.claim()) == (["in_line"], [job])


def test_in_a_fair_queue_the_budget_is_kept_for_the_key_whose_turn_it_is(shop):
    shop.admin.set_fair("emails")
    shop.admin.set_budget("tokens", 100, per=60)
    first, older = (shop.add(limit_key="a", cost={"tokens": n}) for n in (50, 1))
    in_turn = shop.add(limit_key="b", cost={"tokens": 80})
    assert shop.claim() == [first]
    [reason] = shop.monitor.why(older)
    assert (reason.obstacle, reason.job_ids) == ("budget_reserved", (in_turn,))
    assert shop.monitor.why(in_turn)[0].job_ids == ()


def test_a_cost_that_its_budget_can_never_cover_is_named_and_holds_nothing_up(shop):
    costly, cheap = shop.add(cost={"tokens": 80}), shop.add(cost={"tokens": 1})
    shop.admin.set_budget("tokens", 50, per=60)
    before = why(shop, costly)
    assert "80, which budget 'tokens' (50 per 60 s) can never cover" in before["over_budget"]
    assert [*why(shop, cheap)] == ["in_line"]
    assert (shop.claim(), why(shop, costly)) == ([cheap], before)


def test_a_debounced_job_says_until_when_and_how_far_that_can_move(shop):
    latest = after(shop, 60)
    job = shop.add(debounce_key="k", delay=5, max_delay=60)
    unbounded, delayed = shop.add(debounce_key="other", delay=5), shop.add(delay=5)
    shop.clock.advance(seconds=3)
    shop.add(debounce_key="k", delay=5, max_delay=60)
    assert why(shop, job) == {
        "debounced": f"It is debounced until {after(shop, 5)}. "
        f"A further enqueue moves that, to {latest} at the latest."
    }
    assert why(shop, unbounded)["debounced"].endswith("with no max_delay.")
    assert [*why(shop, delayed)] == ["not_due"]
    shop.clock.advance(seconds=5)
    shop.fail(shop.claim())
    assert [*why(shop, job)] == ["not_due"]


def test_expiry_is_announced_and_stays_the_reason(shop):
    at = after(shop, 30)
    job, cancelled = shop.add(expires_in=30), shop.add(expires_in=30)
    shop.admin.cancel(cancelled)
    assert [*why(shop, job)] == ["in_line", "expires"]
    assert why(shop, job)["expires"] == f"It expires at {at}, unless it starts before then."
    shop.clock.advance(seconds=30)
    assert "Any live worker will cancel it" in why(shop, job)["expired"]
    shop.backend.reap(shop.now, 10, None)
    assert why(shop, job) == {"expired": f"It expired at {at} while it waited, and was cancelled."}
    assert (why(shop, cancelled), shop.monitor.expired()) == ({}, {"emails": 1})
    shop.clock.advance(seconds=300)
    assert (shop.monitor.expired(), shop.monitor.expired(301)) == ({}, {"emails": 1})


def test_a_queue_that_only_a_pattern_names_is_served(shop, cli):
    shop.announce(queues=[], patterns=[r"^tenant\-.*\Z"], names=("send-email",), name="w2")
    job = shop.add(queue="tenant-7")
    assert [*why(shop, job)] == ["in_line"]
    assert {queue.name: queue.workers for queue in shop.monitor.queues()}["tenant-7"] == ("w2",)
    assert "Every queue that has unfinished jobs has a live worker" in str(work.queues(shop.app))
    assert ["w2", "tenant-*"] in [row[:2] for row in cli("status", "shop:app").rows]
    shop.add(shop.charge, queue="tenant-7")
    assert "none of its live workers knows" in str(work.names(shop.app))
    assert "unserved_queue" in why(shop, shop.add(queue="old-tenant-7"))
