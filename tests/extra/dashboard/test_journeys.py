"""The dashboard's main journeys, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from backwave import PostgresStore, Workflow
from support.browser import ODD, press, refresh_until
from support.proxy import Proxy
from support.waiting import wait_until


def test_on_call_finds_a_stuck_job_and_its_reason_and_resumes_the_queue(page, shop):
    shop.app.admin.pause("emails")
    shop.email.enqueue("ann")
    page.goto(".")
    press(page, "See the jobs", "link")
    press(page, "send-email #1", "link")
    expect(page.locator("#why")).to_contain_text("Queue 'emails' is paused.")
    press(page, "Open the queue", "link")
    press(page, "Resume")
    expect(page.get_by_role("status")).to_have_text("Resumed queue 'emails'.")
    assert not shop.app.monitor.queues()[0].paused

    page.goto("jobs/1")
    shop.work()
    refresh_until(page, lambda: "succeeded" in page.locator("h1").inner_text())
    expect(page.locator("#why")).to_have_count(0)


def test_dead_letters_are_found_and_retried_by_keyboard_alone(page, shop):
    shop.app.enqueue_many([shop.charge.prepare(ODD) for _ in range(3)])
    shop.work()

    def tab_to(name, role):
        target = page.get_by_role(role, name=name).first
        target.wait_for()
        for _ in range(30):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                with page.expect_navigation():
                    return page.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {name}.")

    page.goto(".")
    page.keyboard.type("/2\n")
    expect(page.locator("#failure")).to_contain_text(ODD)
    tab_to("Dead letters", "link")
    tab_to("Retry…", "link")
    tab_to("Retry 3 jobs", "button")
    expect(page.get_by_role("status")).to_have_text("Retried 3 jobs.")
    expect(page.locator("main")).to_contain_text("No dead letters")


def test_a_refresh_redraws_and_leaves_focus_typing_and_selection_alone(page, shop):
    shop.email.enqueue()
    page.goto("queue?name=emails")
    limit, due = page.get_by_label("Jobs at once"), page.locator(".tile.pending strong")

    def picture():
        return page.locator("#chart-throughput canvas").evaluate("canvas => canvas.toDataURL()")

    empty = picture()
    limit.press_sequentially("1")
    shop.work()
    refresh_until(page, lambda: "1 succeeded" in page.locator("#activity").inner_text())
    wait_until(lambda: picture() != empty)
    page.keyboard.type("2\n")
    expect(page.get_by_role("status")).to_contain_text("Saved")
    assert shop.app.monitor.queues()[0].limit == 12

    page.goto(".")
    (pause := page.get_by_role("button", name="Pause emails")).focus()
    shop.charge.enqueue()  # Its queue's row comes above the one in focus.
    refresh_until(page, lambda: due.inner_text() == "1")
    expect(pause).to_be_focused()

    due.select_text()
    expect(page.locator("#live")).to_have_text("Paused")
    shop.charge.enqueue()
    asked = []
    page.on("request", lambda request: asked.append(request))
    page.clock.run_for(60_000)
    assert page.evaluate("getSelection().toString().trim()") == "1"
    assert not asked
    page.evaluate("getSelection().removeAllRanges()")
    refresh_until(page, lambda: due.inner_text() == "2")


def test_an_outage_or_a_lapsed_login_shows_a_notice_and_recovers(page, make_shop, pg_dsn):
    with Proxy(pg_dsn) as proxy, PostgresStore(proxy.dsn, auto_migrate=True) as store:
        shop, notice = make_shop(store), page.locator("#outage")
        shop.email.enqueue()
        page.goto(".")
        proxy.refuse()
        proxy.drop()
        refresh_until(page, notice.is_visible)
        expect(notice).to_contain_text("The database is not answering.")
        expect(page.locator("#queues")).to_contain_text("emails")
        proxy.restore()
        refresh_until(page, notice.is_hidden)

        shop.signed_in = False
        refresh_until(page, notice.is_visible)
        expect(notice).to_contain_text("signed out")
        shop.signed_in = True

        proxy.refuse()
        proxy.drop()
        page.reload()
        expect(page.locator("h1")).to_have_text("The database is not answering")
        proxy.restore()
        refresh_until(page, page.locator("#chart-wait canvas").is_visible)


def test_a_workflow_is_explored_and_cancelled_only_once_confirmed(page, shop):
    flow = Workflow("import")
    first = flow.add(shop.charge.prepare())
    for _ in range(30):
        flow.add(shop.email.prepare(), after=first)
    result = shop.app.enqueue_workflow(flow)
    page.goto("workflows")
    press(page, "import", "link")
    page.locator(".box", has_text="30 awaiting parents").click()
    expect(page.locator("#steps tbody tr")).to_have_count(30)

    press(page, "Cancel workflow…", "link")
    assert shop.app.monitor.workflow(result).state == "pending"
    press(page, "Cancel 31 jobs")
    expect(page.locator(".box.cancelled")).to_have_count(2)


def test_the_theme_follows_the_system_until_it_is_chosen(page, shop):
    def is_dark():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour))) < 60

    page.goto(".")
    assert not is_dark()
    page.emulate_media(color_scheme="dark")
    wait_until(is_dark)
    press(page, "Switch between light and dark")
    page.reload()
    assert not is_dark()


def test_a_queue_is_made_fair_and_a_job_is_given_a_budget_and_a_priority(shop, page):
    job_id = shop.email.using(cost={"tokens": 80}).enqueue().job_id
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("queue?name=emails")
    expect(fair := page.get_by_label("Fair: serve keys in turn")).to_be_hidden()
    page.get_by_text("Fairness, key rate and budgets").click()
    fair.check()
    page.get_by_role("button", name="Save key rules").click()
    expect(page.locator("#limits .tag")).to_have_text("fair")

    page.get_by_role("link", name="budgets").click()
    page.get_by_label("Name").fill("tokens")
    page.get_by_label("Amount").fill("50")
    page.get_by_role("button", name="Add budget").click()
    expect(page.get_by_text("0 of 50")).to_be_visible()

    page.goto(f"jobs/{job_id}")
    expect(page.locator("#why")).to_contain_text("can never cover")
    page.get_by_text("Change its priority").click()
    page.get_by_label("From -100 to 100").fill("-3")
    page.get_by_role("button", name="Save priority").click()
    expect(page.get_by_text(f"Gave job {job_id} priority -3.")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
