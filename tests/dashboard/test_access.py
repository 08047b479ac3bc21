"""Who is let in, and which requests may change anything."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from fastapi import FastAPI, HTTPException
from starlette.responses import RedirectResponse

from backwave import ConfigurationError, Workflow, current_job
from backwave.dashboard import Dashboard, standalone
from backwave.dashboard.site import ACTIONS, PAGES


def addresses(routes):
    return [re.sub(r"\(.*\)", "1", route) + "?name=emails" for route in routes]


def staff(request):
    return request.headers.get("x-user") == "staff"


async def staff_awaited(request):
    await asyncio.sleep(0)
    return staff(request)


def test_mounting_needs_an_authorize_function(shop):
    for options in ({}, {"authorize": True}, {"read_only": True}):
        with pytest.raises(ConfigurationError, match="needs `authorize`"):
            Dashboard(shop.app, **options)
    with pytest.raises(ConfigurationError, match="did you mean 'authorize'"):
        Dashboard(shop.app, authorise=staff)


@pytest.mark.parametrize("authorize", [staff, staff_awaited, lambda r: staff_awaited(r)])
def test_authorize_guards_every_address(shop, visit, authorize):
    shop.add()
    visitor = visit(Dashboard(shop.app, authorize=authorize))
    for path in [*addresses(PAGES), "/static/frame.css", "/nowhere"]:
        visitor.open(path, 403)
    for path in addresses(ACTIONS):
        visitor.post(path, 403)
    assert shop.states(1) == ["pending"]
    assert "emails" in visitor.open("/", headers={"x-user": "staff"}).text


def test_a_verdict_that_is_merely_truthy_lets_nobody_in(shop, visit):
    visit(Dashboard(shop.app, authorize=lambda request: request.is_disconnected)).open("/", 500)


def test_authorize_may_redirect_or_raise_as_its_host_does(shop, visit):
    def refuse(request):
        raise HTTPException(401, "Sign in first")

    api = FastAPI()
    api.get("/login")(lambda: "the login page")
    api.mount("/a", Dashboard(shop.app, authorize=lambda request: RedirectResponse("/login")))
    api.mount("/b", Dashboard(shop.app, authorize=refuse))
    assert "the login page" in visit(api).open("/a/").text
    assert "Sign in first" in visit(api).open("/b/", 401).text


@pytest.mark.parametrize("prefix", ["/jobs", "/ops/back%20ground"])
def test_it_works_under_any_prefix_in_fastapi(shop, visit, prefix):
    job_id, api = shop.add(), FastAPI()
    api.mount(prefix.replace("%20", " "), Dashboard(shop.app, authorize=lambda r: True), "named")
    visitor = visit(api)
    page = visitor.open(visitor.open(prefix).links["Jobs"])
    targets = [x[name] for _, x in page.elements for name in ("href", "src", "action") if name in x]
    assert all(target.startswith((f"{prefix}/", "#")) for target in targets)
    for asset in (target for target in targets if "/static/" in target):
        visitor.open(asset)
    after = visitor.post(page.buttons[f"Cancel job {job_id}"])
    assert after.response.url.raw_path.decode() == f"{prefix}/jobs"
    assert f"Cancelled job {job_id}." in after.text


def test_read_only_offers_no_change_and_refuses_each(shop, visit):
    @shop.app.job("mailing")
    def mailing() -> None:
        current_job().gather("emails", [shop.email.using(delay=3_600).prepare()])

    flow = Workflow("import")
    flow.add(mailing.prepare())
    shop.app.enqueue_workflow(flow)
    shop.work()
    shop.app.schedules.add("emails", 60, shop.email.prepare())
    visitor = visit(Dashboard(shop.app, authorize=lambda request: True, read_only=True))
    for path in set(addresses(PAGES)):
        assert not visitor.open(path).buttons
    for path in addresses(ACTIONS):
        assert "read-only" in visitor.post(path, 403).text
    assert [job.state for job in shop.monitor.jobs()] == ["pending", "pending"]
    assert not shop.monitor.queues()[0].paused


def test_a_change_from_another_site_is_refused(shop, visitor):
    job_id = shop.add()
    for headers in [
        {},
        {"Origin": "null"},
        {"Origin": "https://example.com"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site", "Origin": visitor.url},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        for path in addresses(ACTIONS):
            assert visitor.client.post(path, headers=headers).status_code == 403, (path, headers)
    assert shop.states(job_id) == ["pending"]
    behind_a_proxy = {"Sec-Fetch-Site": "same-origin", "Origin": "https://example.com"}
    visitor.client.post(f"/jobs/{job_id}/cancel", headers=behind_a_proxy)
    assert shop.states(job_id) == ["cancelled"]


def test_a_change_returns_only_to_the_dashboards_own_pages(shop, visitor):
    for back, expected in [
        ("/jobs%3Fqueue=emails", "/jobs?queue=emails"),
        ("/jobs%3Fa=%0D%0Ab", "/jobs?a=%0D%0Ab"),
        ("//example.com", "/"),
        ("https://example.com/jobs", "/"),
    ]:
        response = visitor.client.post(
            f"/queue/pause?name=emails&back={back}",
            headers={"Origin": visitor.url},
            follow_redirects=False,
        )
        assert response.headers["location"] == expected


def test_every_response_carries_the_strict_policy(visitor):
    for path, status in [("/", 200), ("/nowhere", 404), ("/static/icon.svg", 200)]:
        headers = visitor.open(path, status).response.headers
        policy = headers["content-security-policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy
        assert "unsafe" not in policy
        assert headers["x-content-type-options"] == "nosniff"


def test_a_slow_store_holds_up_nothing_else_on_the_hosts_loop(shop, visitor, monkeypatch):
    asked, answer = threading.Event(), threading.Event()

    def workers():
        asked.set()
        return [] if answer.wait(60) else None

    monkeypatch.setattr(shop.viewer.monitor, "workers", workers)
    with ThreadPoolExecutor(1) as thread:
        slow = thread.submit(visitor.open, "/")
        assert asked.wait(60)
        visitor.open("/jobs")
        assert not slow.done()
        answer.set()
        slow.result()


def test_on_loopback_only_a_loopback_host_header_is_served(shop, visit):
    visitor = visit(Dashboard(shop.app, authorize=standalone.guard("127.0.0.1", None)))
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:9000", "[::1]:9000"):
        visitor.open("/metrics", headers={"Host": host})
    for host in ("example.com", "localhost.example.com", "127.0.0.1.example.com:80", "a@localhost"):
        visitor.open("/metrics", 400, headers={"Host": host})


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "example.com"])
def test_any_other_address_needs_credentials(host):
    with pytest.raises(ConfigurationError, match="BACKWAVE_DASHBOARD_CREDENTIALS"):
        standalone.guard(host, None)
    for incomplete in ("", "ops", "ops:", ":secret"):
        with pytest.raises(ConfigurationError, match="USER:PASSWORD"):
            standalone.guard(host, incomplete)


def test_credentials_are_asked_for_under_any_host_name(shop, visit):
    visitor = visit(Dashboard(shop.app, authorize=standalone.guard("127.0.0.1", "ops:sé:cret")))
    assert visitor.open("/", 401).response.headers["www-authenticate"].startswith("Basic ")
    for wrong in [("ops", "sé"), ("op", "sé:cret"), ("", "")]:
        visitor.open("/metrics", 401, auth=wrong)
    visitor.open("/", 401, headers={"Authorization": b"Basic \xff"})
    visitor.open("/", auth=("ops", "sé:cret"), headers={"Host": "example.com"})
