"""Priorities, fairness, key rates, budgets and expiry on the pages and in the metrics."""

import os
import socket
from datetime import timedelta

from prometheus_client.parser import text_string_to_metric_families

from backwave.core.instants import NEVER
from backwave.store.rows import GroupPresence, Presence
from support.waiting import wait_until


def test_whoever_uses_none_of_it_is_shown_none_of_it(shop, visitor):
    job_id = shop.add()
    for path in ("/", "/jobs"):
        text = visitor.open(path).text.lower()
        assert not [word for word in ("budget", "priority", "fair") if word in text]
    text = visitor.open(f"/jobs/{job_id}").text
    assert not [word for word in ("Priority", "Cost", "Expires") if word in text]


def test_a_waiting_jobs_priority_is_changed(shop, visitor):
    job_id = shop.add(cost={"tokens": 1_200}, expires_in=600)
    save = visitor.open(f"/jobs/{job_id}").buttons["Save priority"]
    text = visitor.post(save, priority=" -5").text
    assert "Priority -5 Cost tokens: 1,200" in text and "Expires in " in text
    assert "priority -5" in visitor.open("/jobs").text
    for bad in ("", "1.5", "101", "high", "9" * 30):
        assert "priority must be" in visitor.post(save, 400, priority=bad).text
    shop.work()
    assert "only a waiting job" in visitor.post(save, 409, priority=1).text
    assert "Save priority" not in visitor.open(f"/jobs/{job_id}").buttons


def test_fairness_and_the_key_rate_are_saved_apart_from_the_other_limits(shop, visitor):
    def settings():
        [queue] = shop.monitor.queues()
        return queue.limit, queue.key_rate, queue.key_rate_per, queue.fair

    shop.add()
    buttons = visitor.open("/queue?name=emails").buttons
    visitor.post(buttons["Save key rules"], key_rate=3, per=60, fair="on")
    assert "4 at once 3 per 60 s per key fair" in visitor.post(buttons["Save limits"], limit=4).text
    assert "for each key must be" in visitor.post(buttons["Save key rules"], 400, key_rate=0).text
    assert "The period" in visitor.post(buttons["Save key rules"], 400, key_rate=1, per=0).text
    assert settings() == (4, 3, timedelta(minutes=1), True)
    visitor.post(buttons["Save key rules"], key_rate="")
    assert settings() == (4, None, None, False)


def test_a_budget_is_added_changed_and_lifted(shop, visitor):
    name, add = "<b>tokens</b>", visitor.open("/budgets").buttons["Add budget"]
    save = visitor.post(add, name=name, amount=90_000, per=600).buttons[f"Save {name}"]
    shop.add(cost={name: 1_200})
    shop.work()
    assert f"{name} 1,200 of 90,000 600 s" in visitor.open("/").text
    assert "must not be empty" in visitor.post(add, 400, name=" ", amount=1).text
    assert "exists already" in visitor.post(add, 400, name=name, amount=1, was="{}").text
    assert "The amount must be" in visitor.post(save, 400, amount=10**12 + 1).text

    job_id = shop.add(cost={name: 1_200})
    assert "1,200 of 1,000" in visitor.post(save, amount=1_000, per=600).text
    page = visitor.open(f"/jobs/{job_id}")
    assert "can never cover" in page.text and "Open the budgets" in page.links
    assert "No budget is set" in visitor.post(save, amount="").text


def test_an_override_is_marked_beside_what_the_code_declares(shop, visitor):
    shop.app.queue("emails", limit=4)
    shop.app.budget("tokens", 100, per=60)
    shop.work()
    assert "overridden" not in visitor.open("/").text
    shop.admin.set_limit("emails", 9)
    shop.admin.set_budget("tokens", None)
    text = visitor.open("/").text
    assert "9 at once overridden" in text and "tokens No limit overridden" in text
    assert "The code declares limit 4" in visitor.open("/queue?name=emails").text
    assert "The code declares amount 100 per 60 s" in visitor.open("/budgets").text
    metrics = visitor.client.get("/metrics").text
    assert 'backwave_queue_overrides{queue="emails"} 1' in metrics
    assert 'backwave_budget_overridden{budget="tokens"} 1' in metrics


def test_a_queue_that_a_pattern_serves_needs_no_attention(shop, visitor):
    shop.add(queue="tenant-7"), shop.add(queue="other")
    group = GroupPresence("default", (), 20, (r"^tenant\-.*\Z",))
    worker = Presence("w", socket.gethostname(), os.getpid(), 0, (group,), ("send-email",), ())
    shop.app._app_context.engine.backend.announce(worker, NEVER)
    text = visitor.open("/").text
    assert "No live worker serves queue 'other'" in text and "tenant-7 has" not in text
    assert " tenant-* " in visitor.open("/queue?name=tenant-7").text


def expired(shop):
    job_id = shop.add(expires_in=0.001)
    context = shop.app._app_context
    wait_until(lambda: context.engine.backend.reap(context.now(), 10, None))
    return job_id


def test_an_expired_job_says_so_and_offers_no_retry(shop, visitor):
    page = visitor.open(f"/jobs/{expired(shop)}")
    assert "while it waited, and was cancelled" in page.text and "Cancelled it expired" in page.text
    assert "Last failure" not in page.text
    assert not page.buttons


def test_the_metrics_have_no_label_for_a_key(shop, visitor):
    shop.admin.set_budget("tokens", 100, per=600)
    shop.admin.set_key_rate("emails", 30, per=60)
    shop.admin.set_fair("emails")
    shop.add(cost={"tokens": 40}, limit_key="tenant-7")
    shop.work()
    expired(shop)
    text = visitor.client.get("/metrics").text
    samples = {
        (sample.name.removeprefix("backwave_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert {
        ("budget_amount", "tokens"): 100,
        ("budget_period_seconds", "tokens"): 600,
        ("budget_spent", "tokens"): 40,
        ("queue_key_rate_per_second", "emails"): 0.5,
        ("queue_fair", "emails"): 1,
        ("queue_expired_jobs", "emails"): 1,
    }.items() <= samples.items()
    assert "tenant-7" not in text
