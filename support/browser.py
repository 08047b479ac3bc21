"""Acting on a page in Chromium, whose clock the test moves."""

from collections.abc import Callable

from playwright.sync_api import Page

from support.waiting import wait_until

ODD = '<img src="x"> & "quotes" ' + "long" * 50


def refresh_until(page: Page, condition: Callable[[], object]) -> None:
    """Moves the page's clock on, so that nobody waits for its timer."""
    wait_until(lambda: page.clock.fast_forward(3_000) or condition())


def press(page: Page, name: str, role: str = "button") -> None:
    page.get_by_role(role, name=name).first.click()
