"""Acting on a page in Chromium, whose clock the test moves."""

from collections.abc import Callable

from playwright.sync_api import Page

from support.waiting import wait_until

ODD = '<img src="x"> & "quotes" ' + "long" * 50


def refresh_until(page: Page, condition: Callable[[], object]) -> None:
    """Moves the page's clock on between its requests, so that nobody waits for its timer."""
    under_way = set()
    page.on("request", lambda request: under_way.add(request))
    for end in ("requestfinished", "requestfailed"):
        page.on(end, lambda request: under_way.discard(request))
    wait_until(lambda: page.clock.fast_forward(0 if under_way else 3_000) or condition())


def press(page: Page, name: str, role: str = "button") -> None:
    page.get_by_role(role, name=name).first.click()
