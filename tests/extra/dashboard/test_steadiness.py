"""It does only what was asked: nothing moves under the pointer, and a double click acts once."""

import pytest
from playwright.sync_api import Error, expect

from support.browser import press, refresh_until
from support.waiting import wait_until


def aim(page, button):
    """Rests the pointer on the button, and returns where that is."""
    button.hover()
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def is_still(button, box):
    return button.bounding_box() == pytest.approx(box, abs=1)


def stop_the_clock(page):
    def stop():
        try:
            page.clock.pause_at(page.evaluate("Date.now()") / 1_000 + 2)
        except Error as error:  # On a busy machine, that instant can pass first.
            assert "to the past" in error.message
            return False
        return True

    wait_until(stop)


def double_click(page, point, gap):
    page.mouse.click(*point)
    expect(page.get_by_role("status")).not_to_be_empty()
    page.clock.run_for(gap)
    page.mouse.click(*point)
    expect(page.locator("[aria-busy]")).to_have_count(0)


@pytest.mark.parametrize("gap", [250, 800])
def test_a_double_click_runs_one_schedule_once(page, shop, gap):
    for n in range(30):
        shop.app.schedules.add(f"s{n:02}", "0 0 1 1 *", shop.email.prepare(f"s{n}"))
    page.goto("schedules")
    point = aim(page, button := page.get_by_role("button", name="Run now s25"))
    box = button.bounding_box()
    stop_the_clock(page)
    double_click(page, point, gap)
    assert is_still(button, box)
    assert [job.arguments for job in shop.app.monitor.jobs()] == [{"to": "s25"}]

    page.clock.run_for(1_000)
    page.mouse.click(*point)
    expect(page.get_by_role("status")).to_contain_text("made job 2")


def test_a_double_click_does_not_undo_itself_or_reach_the_next_row(page, shop):
    ids = [shop.email.enqueue().job_id for _ in range(3)]
    page.goto(".")
    stop_the_clock(page)
    point = aim(page, page.get_by_role("button", name="Pause emails"))
    box = page.get_by_role("button", name="Pause emails").bounding_box()
    double_click(page, point, 500)
    assert is_still(page.get_by_role("button", name="Resume emails"), box)
    assert shop.app.monitor.queues()[0].paused

    page.goto("jobs?state=pending")
    page.clock.run_for(1_000)
    double_click(page, aim(page, page.get_by_role("button", name=f"Cancel job {ids[1]}")), 5_000)
    assert [job.id for job in shop.app.monitor.jobs("cancelled")] == [ids[1]]
    expect(page.locator("tr.gone")).to_contain_text(f"#{ids[1]}")


def test_a_refresh_moves_nothing_under_the_pointer(page, shop):
    shop.email.using(delay=600).enqueue()
    page.goto(".")
    for target in (
        page.locator("tr", has_text="emails").get_by_role("link", name="1", exact=True),
        page.get_by_label("Pause emails"),
    ):
        aim(page, target)
        box, late = target.bounding_box(), shop.charge.using(queue="a long name " * 4)
        job = late.enqueue()  # A notice and a wider row come above it, and then the notice goes.
        refresh_until(page, page.locator("#attention").is_visible)
        assert is_still(target, box)
        page.evaluate("scrollTo(0, 0)")
        aim(page, target)
        box = target.bounding_box()
        shop.app.admin.cancel(job)
        refresh_until(page, page.locator("#attention").is_hidden)
        assert is_still(target, box)


def test_a_button_that_changes_under_the_pointer_takes_no_click_at_once(page, shop):
    shop.email.enqueue()
    page.goto(".")
    point = aim(page, page.get_by_role("button", name="Pause emails"))
    stop_the_clock(page)
    shop.app.admin.pause("emails")
    page.clock.run_for(3_000)
    expect(page.get_by_role("button", name="Resume emails")).to_be_disabled()
    page.mouse.click(*point)
    assert not page.locator("[aria-busy]").count() and shop.app.monitor.queues()[0].paused


def test_errors_and_conflicts_are_shown_beside_the_field_and_keep_what_was_typed(page, shop):
    shop.email.enqueue()
    page.goto("queue?name=emails")
    limit, rate = page.get_by_label("Jobs at once"), page.get_by_label("Starts in a period")
    period = page.locator("#limits-form").get_by_label("Period, in seconds")
    limit.fill("4")
    for typed, error in (("60", "does nothing alone"), ("0", "more than zero")):
        period.fill(typed)
        press(page, "Save limits")
        expect(page.locator("#limits-form-per-error")).to_contain_text(error)
        expect(period).to_be_focused()
        assert (limit.input_value(), period.input_value()) == ("4", typed)

    shop.app.admin.set_limit("emails", 9)
    shop.app.admin.set_rate("emails", 10, per=60)
    period.fill("")
    press(page, "Save limits")
    expect(page.locator("#limits-form-limit-error")).to_contain_text("meanwhile: limit 9")
    assert (limit.input_value(), rate.input_value()) == ("4", "10")
    press(page, "Save limits")
    expect(page.get_by_role("status")).to_have_text("Saved queue 'emails': limit 4.")
    [queue] = shop.app.monitor.queues()
    assert (queue.limit, queue.rate, page.locator(".error").count()) == (4, 10, 0)


def test_a_bulk_cancel_shows_its_descendants_spares_newer_jobs_and_ends_in_the_record(page, shop):
    results = shop.app.enqueue_many([shop.email.prepare()] * 2_500)
    shop.charge.using(after=results[0]).enqueue()
    page.goto("jobs?queue=emails")
    press(page, "Cancel the unfinished…", "link")
    expect(page.locator("#descendants")).to_contain_text("charge #2501")
    late = shop.email.enqueue()
    press(page, "Cancel 2,500 jobs and 1 descendant")
    expect(page.locator("h1")).to_contain_text("Actions")
    expect(page.locator("#list")).to_contain_text("Cancelled 2,500 jobs.")
    assert [job.id for job in shop.app.monitor.jobs("pending")] == [late.job_id]
