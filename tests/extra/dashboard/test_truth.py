"""It tells the truth, in the viewer's time, to anyone and on any screen."""

import json
import sqlite3
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

from backwave import App, Retry, SQLiteStore, Workflow, current_job
from backwave.dashboard import Dashboard, context
from support.apps import working
from support.browser import ODD, press, refresh_until
from support.waiting import wait_until

WORKER = """
import sys, time
from backwave import App, Strict, WorkerGroup
app = App(sys.argv[1], groups=[WorkerGroup("all", Strict("emails"), lease=4)])
app.job("send-email", queue="emails")(lambda to="": time.sleep(600))
app.run()
"""


def long_ago():
    return datetime.now(UTC) - timedelta(minutes=5)


def test_a_killed_worker_leaves_a_notice_and_no_running_jobs(page, shop, processes, tmp_path):
    shop.app.enqueue_many([shop.email.prepare()] * 5)
    worker = processes.python("-c", WORKER, f"sqlite:///{tmp_path / 'jobs.db'}")
    wait_until(lambda: shop.app.monitor.counts()["leased"] == 5)
    page.goto("queue?name=emails")
    expect(page.locator("#activity")).to_contain_text("5 running, none has finished")
    page.goto(".")
    worker.kill()
    worker.wait()
    refresh_until(page, lambda: "5 leases expired" in page.locator("#tiles").inner_text())
    expect(page.locator(".tile.leased strong")).to_have_text("0")
    for reason in ("No live worker serves queue 'emails'.", "5 leases expired in queue 'emails'"):
        expect(page.locator("#attention")).to_contain_text(reason)
    press(page, "See the jobs", "link")
    expect(page.get_by_text("lease expired")).to_have_count(5)


def test_a_queue_says_what_holds_it_and_no_notice_is_out_of_reach(page, shop):
    release = threading.Event()
    held = shop.app.job("held", queue="emails")(lambda: release.wait(120))
    shop.app.admin.set_key_limit("emails", 1)
    shop.app.admin.set_rate("emails", 1_000)
    shop.app.admin.set_fair("emails")
    for key in ("limit_key", "order_key") * 2:
        held.using(due_at=long_ago(), **{key: "acme"}).enqueue()
    for n in range(8):
        shop.email.using(queue=f"unserved-{n}").enqueue()
    shop.app.admin.pause("unserved-0")
    with working(shop.app):
        try:
            wait_until(lambda: shop.app.monitor.counts()["leased"] == 2)
            page.goto(".")
            both = page.locator(".callout", has_text="unserved-0").inner_text()
            assert "is paused" in both and "No live worker" in both
            expect(notice := page.locator(".callout", has_text="emails has")).to_be_hidden()
            page.get_by_text("And 1 more").click()
            said = notice.inner_text()
            page.goto("queue?name=emails")
        finally:
            release.set()
    assert "Key 'acme' is at its limit" in said and "for order key 'acme'" in said
    assert "rate" not in said
    cells = page.locator("#backlogs tr", has_text="acme").locator("td").all_inner_texts()
    assert (cells[0], cells[1][:5], cells[3]) == ("1", "5 min", "1")


def test_a_job_that_backs_off_shows_its_error_and_is_run_now_and_no_notice_outlives_it(page, shop):
    @shop.app.job("flaky", retry=Retry(max_attempts=2, backoff=600))
    def flaky() -> None:
        raise OSError("\nno route")

    flaky.enqueue()
    shop.work()
    page.goto("jobs")
    expect(page.locator(".excerpt")).to_have_text("OSError: no route")
    press(page, "Run now job 1")
    expect(page.get_by_role("status")).to_have_text("Made job 1 due.")
    shop.work()
    page.goto("jobs/1")
    press(page, "Retry job 1")
    expect(page.get_by_role("status")).to_have_text("Retried job 1.")
    shop.work()
    refresh_until(page, lambda: "attempt 3" in page.locator("#failure").inner_text())
    page.clock.run_for(3_000)
    assert page.get_by_role("status").inner_text() == ""


def test_filters_survive_tabs_spaces_and_a_carriage_return(page, shop, tmp_path):
    for error in ("order 7", "order 8", "stored by 0.1"):
        shop.charge.using(tags=["vip"]).enqueue(error)
    shop.work()
    shop.email.using(tags=["vip"]).enqueue(), shop.email.enqueue()
    with closing(sqlite3.connect(tmp_path / "jobs.db")) as connection, connection:
        connection.execute("UPDATE backwave_finished SET error = 'E: old' || char(13) WHERE id = 3")
    rows = page.locator("tbody tr")
    page.goto("jobs")
    page.get_by_label("Tag").fill(" vip ")
    press(page, "Pending 2", "link")
    expect(page.get_by_role("link", name="All 4")).to_be_visible()
    assert (page.get_by_label("Tag").input_value(), rows.count()) == ("vip", 1)

    press(page, "Dead letters", "link")
    expect(rows.first).to_contain_text("PermanentFailure: order <*>")
    press(page, "E: old", "link")
    page.get_by_label("Queue").fill("billing ")
    press(page, "Filter")
    page.wait_for_url("**queue=billing*")
    page.locator("#states a").first.click()
    page.wait_for_url(lambda url: "state=" not in url)
    expect(rows).to_have_count(1)
    assert page.get_by_label("Tag").input_value() == "vip"


def test_times_are_in_the_viewers_zone_with_utc_at_hand(page, shop):
    shop.email.using(due_at=datetime(2100, 1, 1, tzinfo=UTC)).enqueue()
    shop.email.using(delay=2 * 3_600 + 53 * 60 + 20).enqueue()
    page.goto("jobs")
    expect(page.locator("tbody tr").first).to_contain_text("in 2 h 53 min")
    page.goto("jobs/1")
    expect(due := page.locator("#why time")).to_have_text("2100-01-01 05:30:00 GMT+5:30")
    expect(due).to_have_attribute("title", "2100-01-01 00:00:00 UTC")
    shop.app.admin.pause("emails")
    refresh_until(page, lambda: "paused" in page.locator("#why").inner_text())
    expect(due).to_contain_text("05:30")
    press(page, "GMT+5:30")
    page.reload()
    expect(due).to_have_text("2100-01-01 00:00:00 UTC")


def test_a_page_that_is_still_counting_fills_itself_in(page, shop, monkeypatch):
    monkeypatch.setattr(context, "LARGE", -1)
    reader, go = shop.app._app_context.engine.backend.reader, threading.Event()
    count = reader.cohorts
    monkeypatch.setattr(reader, "cohorts", lambda now: go.wait() and count(now))
    shop.email.enqueue()
    page.goto("jobs")
    (other := page.context.new_page()).goto(".")
    expect(other.locator("h1")).to_have_text("Counting…")
    go.set()
    expect(other.locator("#chart-wait canvas")).to_be_visible()
    expect(page.get_by_role("link", name="Pending 1")).to_be_visible()


@pytest.mark.parametrize(("width", "scheme"), [(360, "dark"), (1280, "light")])
def test_every_page_passes_axe_and_fits_whatever_the_names(page, shop, tmp_path, width, scheme):
    @shop.app.job("review")
    def review() -> None:
        current_job().checkpoint(ODD, lambda: ODD)
        current_job().gather(ODD, [shop.email.prepare(ODD)])
        current_job().receive(ODD, int)

    flow = Workflow(ODD)
    dead = shop.charge.using(tags=[ODD]).prepare(ODD)
    flow.add(shop.email.prepare(), after=flow.add(shop.email.prepare(), after=flow.add(dead)))
    shop.app.enqueue_workflow(flow)
    review.using(priority=3, cost={ODD: 1}).enqueue()
    shop.work()
    shop.email.using(queue=ODD, limit_key=ODD).enqueue(ODD)
    shop.charge.using(limit_key=ODD).enqueue()
    shop.app.admin.set_fair("billing")
    shop.app.admin.set_budget(ODD, 5)
    shop.app.schedules.add(ODD, "0 * * * *", shop.email.using(queue=ODD).prepare())
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme=scheme)

    def check(path=None):
        if path:
            page.goto(path)
        page.evaluate(AXE_SCRIPT)
        found = page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]
        assert not found, (path, json.dumps([(x["id"], x["nodes"][0]["html"]) for x in found]))
        scrolling = page.locator("html, .card:has(> table)")
        assert not any(
            scrolling.evaluate_all("all => all.map(x => x.scrollWidth > x.clientWidth)")
        ), path
        assert not page.locator("main img").count()

    page.goto("queue?name=billing")
    press(page, "Pause billing")
    expect(page.get_by_role("status")).not_to_be_empty()
    page.get_by_label("Jobs at once").fill("0")
    press(page, "Save limits")
    expect(page.locator(".error")).to_be_visible()
    expect(page.locator("[aria-disabled]")).to_have_count(0)
    check()
    for path in (
        *(".", "jobs", "jobs/1", "jobs/4", "jobs/4/tree", "jobs/retry", "dead-letters", "budgets"),
        *("workflows", "workflows/1", "schedules", "actions", "jobs/99"),
    ):
        check(path)

    with SQLiteStore(tmp_path / "new.db", auto_migrate=False) as new:
        sharded = App({"eu": shop.app.store, "new": new})
        shop.api.mount("/ops/all", Dashboard(sharded, authorize=lambda request: True))
        check("../all/")
