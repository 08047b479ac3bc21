import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright
from starlette.responses import HTMLResponse, RedirectResponse

from backwave import App, PermanentFailure, SQLiteStore
from backwave.dashboard import Dashboard
from backwave.testing import Harness
from support.web import serving

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "These tests need chromium on the PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture(scope="module")
def server():
    with serving() as server:
        yield server


@pytest.fixture
def page(browser, server):
    """Any script error, breach of the content security policy or outside request fails the test."""
    faults = []
    with browser.new_context(
        base_url=f"{server.url}/ops/jobs/", color_scheme="light", timezone_id="Asia/Kolkata"
    ) as context:
        context.set_default_timeout(60_000)
        context.clock.install()
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda x: x.url.startswith(server.url) or faults.append(x.url))
        yield page
    assert not faults


class Shop:
    def __init__(self, store, server):
        self.app = app = App(store)
        self.signed_in = True

        @app.job("send-email", queue="emails")
        def email(to: str = "") -> None: ...

        @app.job("charge", queue="billing")
        def charge(error: str = "declined") -> None:
            raise PermanentFailure(error)

        self.email, self.charge = email, charge
        server.app = self.api = api = FastAPI()
        api.get("/login")(lambda: HTMLResponse("<main>Sign in</main>"))
        dashboard = Dashboard(app, authorize=lambda _: self.signed_in or RedirectResponse("/login"))
        api.mount("/ops/jobs", dashboard)

    def work(self):
        def drain():
            with Harness(self.app, store=self.app.store, raise_errors=False) as harness:
                harness.run()

        with ThreadPoolExecutor() as thread:  # Playwright keeps a loop running on this one.
            thread.submit(drain).result()


@pytest.fixture
def make_shop(server):
    return lambda store: Shop(store, server)


@pytest.fixture
def shop(server, tmp_path):
    with SQLiteStore(tmp_path / "jobs.db") as store:
        yield Shop(store, server)
