"""A change does only what was asked, does it once, and is recorded. On both stores."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from backwave.admin import moves, recording
from backwave.dashboard import Dashboard, standalone
from backwave.dashboard.pages import bulk, shown
from support.waiting import wait_until


@pytest.fixture
def url(database_url):
    return database_url


def rules(shop):
    [queue] = shop.monitor.queues()
    return queue.limit, queue.rate, queue.rate_per


def test_a_form_that_is_sent_again_acts_once_even_on_another_process(shop, visit, visitor):
    shop.app.schedules.add("yearly", "0 0 1 1 *", shop.email.prepare())
    page = visitor.open("/schedules")
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda _: visitor.press(page, "Run now yearly"), range(4)))
    visit(Dashboard(shop.app, authorize=lambda request: True))
    assert "was not done again. It made job 1." in visitor.press(page, "Run now yearly").text
    assert len(shop.monitor.jobs()) == len(shop.monitor.actions()) == 1
    visitor.press(visitor.open("/schedules"), "Run now yearly")
    assert len(shop.monitor.jobs()) == 2


def test_only_what_was_changed_is_saved_and_a_conflict_is_shown(shop, visitor):
    shop.add()
    page = visitor.open("/queue?name=emails")
    shop.admin.set_rate("emails", 10, per=60)
    said = visitor.press(page, "Save limits", limit=4).text
    assert "limit 4. Somebody else's change stands: rate 10 per 60 s." in said
    assert rules(shop) == (4, 10, minute := timedelta(minutes=1))

    again = visitor.press(page, "Save limits", 409, limit=4, rate=20)
    assert "has set this meanwhile: rate 10 per 60 s" in again.text
    assert (again.fields["Save limits"]["rate"], rules(shop)) == ("20", (4, 10, minute))
    after = visitor.press(again, "Save limits")
    assert rules(shop) == (4, 20, timedelta(seconds=1))
    visitor.press(after, "Save limits", rate="")  # Its period is still filled in.
    assert rules(shop) == (4, None, None)


def test_a_change_that_comes_between_the_read_and_the_write_stands(shop, visitor, monkeypatch):
    shop.add()
    backend = shop.viewer._app_context.engine.backend
    write = backend.change_queue
    monkeypatch.setattr(
        backend, "change_queue", lambda *args: (shop.admin.set_limit("emails", 7), write(*args))
    )
    page = visitor.press(visitor.open("/queue?name=emails"), "Save limits", 409, limit=4)
    assert "meanwhile: limit 7" in page.text
    assert (rules(shop)[0], shop.monitor.actions()) == (7, [])


def test_budgets_and_priorities_show_conflicts_too(shop, visitor):
    job_id, empty = shop.add(), visitor.open("/budgets")
    job = visitor.open(f"/jobs/{job_id}")
    shop.admin.set_budget("tokens", 5, per=60)
    shop.admin.set_priority(job_id, 9)
    assert "exists already" in visitor.press(empty, "Add budget", 400, name="tokens", amount=9).text
    budgets = visitor.open("/budgets")
    shop.admin.set_budget("tokens", 6, per=60)
    assert "amount 6" in visitor.press(budgets, "Save tokens", 409, amount=9).text
    assert "set it to 9 meanwhile" in visitor.press(job, "Save priority", 409, priority=1).text
    assert (shop.monitor.budgets()[0].amount, shop.monitor.job(job_id).priority) == (6, 9)


def test_a_bulk_change_touches_only_the_jobs_that_it_showed(shop, visitor):
    alone, parent, cancelled = shop.add(), shop.add(), shop.add()
    child = shop.add(shop.charge, after=alone)
    shop.admin.cancel(cancelled)
    asked = visitor.open("/jobs/cancel?queue=emails")
    assert f"charge #{child}" in asked.links
    shop.admin.retry(cancelled)
    late = [shop.add(), shop.add(shop.charge, after=parent)]
    said = visitor.press(asked, "Cancel 2 jobs and 1 descendant").text
    assert f"Job {parent} was left as it is, because that would also touch job {late[1]}" in said
    assert {job.id for job in shop.monitor.jobs("cancelled")} == {alone, child}


def test_ids_too_scattered_for_the_form_are_still_bounded_by_the_newest(shop, visitor, monkeypatch):
    assert shown.unpack(shown.pack([2**62, 7, 300])) == {7, 300, 2**62}
    monkeypatch.setattr(shown, "MAX_LENGTH", 0)
    first, asked = shop.add(), visitor.open("/jobs/cancel?queue=emails")
    late = shop.add()
    visitor.press(asked, "Cancel 1 job")
    assert shop.states(first, late) == ["cancelled", "pending"]


def test_a_long_change_shows_its_progress_and_can_be_stopped(shop, visitor, monkeypatch):
    monkeypatch.setattr(bulk, "WITHIN_A_REQUEST", 5)
    monkeypatch.setattr(moves, "BATCH", 2)
    monkeypatch.setattr(recording, "_BETWEEN_UPDATES", 0)
    turns, backend = threading.Semaphore(1), shop.viewer._app_context.engine.backend
    cancel = backend.cancel
    monkeypatch.setattr(backend, "cancel", lambda *args: turns.acquire() and cancel(*args))
    shop.app.enqueue_many([shop.email.prepare()] * 9)
    page = visitor.press(visitor.open("/jobs/cancel?queue=emails"), "Cancel 9 jobs")
    assert page.response.url.path == "/actions"
    wait_until(lambda: "2 of 9" in visitor.open("/actions").text)
    visitor.press(page := visitor.open("/actions"), "Stop action 1")
    turns.release(9)
    wait_until(lambda: "Cancelled 4 jobs. It was stopped" in visitor.open("/actions").text)
    assert shop.monitor.counts()["pending"] == 5
    visitor.post(page.buttons["Stop action 1"], 409)


def test_the_record_names_whoever_is_signed_in(shop, visit):
    job_id = shop.add(delay=600)
    visitor = visit(Dashboard(shop.viewer, authorize=lambda request: True))
    visitor.press(visitor.open("/jobs"), f"Run now job {job_id}")
    visit(Dashboard(shop.viewer, authorize=lambda request: True, identify=lambda request: "<ops>"))
    visitor.press(visitor.open("/"), "Pause emails")
    visit(Dashboard(shop.viewer, authorize=standalone.guard("::", "root:secret")))
    visitor.client.auth = ("root", "secret")
    page = visitor.press(visitor.open(f"/jobs/{job_id}"), f"Cancel job {job_id}")
    assert f"Cancel job {job_id} by root, from the dashboard" in page.text
    assert "Pause queue 'emails' by <ops>" in visitor.open("/queue?name=emails").text
    operators = [each.operator for each in shop.monitor.actions()]
    assert operators == ["root", "<ops>", "someone at 127.0.0.1"]
