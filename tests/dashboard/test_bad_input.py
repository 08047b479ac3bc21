"""Odd names, wrong addresses and a database that is not there."""

import asyncio
import re

import pytest

from backwave import App, Bounds, HistoryPolicy, PostgresStore, SQLiteStore, Workflow
from backwave.dashboard import Dashboard
from backwave.dashboard.site import ACTIONS, PAGES
from backwave.postgres import migrate
from support.proxy import Proxy

ODD = "../<b>\"bold\"</b> & 'é' ?#%2F{{ 7 }}\n\u202e\x1b"


def everyone(request):
    return True


def test_stored_text_stays_text_on_every_page_that_a_link_leads_to(shop, visitor):
    job = shop.app.job(ODD, queue=ODD)(shop.charge._function)
    flow = Workflow(ODD)
    flow.add(job.prepare(), after=flow.add(job.using(tags=[ODD], limit_key=ODD).prepare(ODD)))
    shop.app.enqueue_workflow(flow)
    shop.add(shop.email, ODD)
    shop.app.schedules.add(ODD, 3_600, job.prepare(ODD))
    shop.work()
    shop.add(job)

    seen, waiting, showing = set(), ["/"], set()
    while waiting:
        if (address := waiting.pop()) in seen:
            continue
        seen.add(address)
        page = visitor.open(address)
        assert "b" not in {tag for tag, _ in page.elements}, address
        assert not {"\u202e", "\x1b"} & set(page.html), address
        for tag, attributes in page.elements:
            assert tag != "style" and (tag != "script" or attributes["src"].startswith("/static/"))
            assert not [name for name in attributes if name == "style" or name.startswith("on")]
        if '<b>"bold"</b>' in page.text:
            showing.add(page.response.url.path)
        waiting += [link for link in page.links.values() if link[0] == "/" and "over=" not in link]
    assert showing >= {"/", "/queue", "/jobs", "/jobs/1", "/jobs/retry", "/jobs/cancel"}
    assert showing >= {"/dead-letters", "/workflows", "/workflows/1", "/schedules"}


def test_an_action_reaches_the_queue_of_exactly_that_name(shop, visitor):
    shop.add(queue=ODD)
    [pause] = visitor.open("/").buttons.values()
    assert '<b>"bold"</b>' in visitor.post(pause).text
    assert [(queue.name, queue.paused) for queue in shop.monitor.queues()] == [(ODD, True)]


def test_a_wrong_address_or_filter_gets_a_sentence(shop, visitor, caplog):
    shop.add()
    for path, status, said in [
        ("/nowhere", 404, "no page at this address"),
        ("/static/missing.js", 404, "no page at this address"),
        ("/jobs/seven", 404, "no page at this address"),
        ("/jobs/7", 404, "There is no job 7"),
        ("/jobs/" + "9" * 25, 404, "There is no job 999"),
        ("/workflows/" + "9" * 25, 404, "There is no workflow 999"),
        ("/queue?name=emials", 404, "did you mean 'emails'?"),
        ("/queue", 400, "needs a value for 'name'"),
        ("/?over=1y", 400, "'over' must be one of"),
        ("/jobs?state=pendign", 400, "did you mean 'pending'?"),
        ("/jobs?before=²", 400, "must be a whole number"),
        ("/jobs?before=" + "9" * 19, 200, "send-email"),
        ("/jobs?tag=a%00b", 400, "holds a NUL"),
        ("/jobs?tag=%FF&self=1&path=2", 200, "No job matches"),
        ("/jobs/find?id=seven", 400, "A job's id must be a whole number"),
        ("/jobs/cancel", 400, "Say which jobs to cancel"),
        ("/jobs/cancel?queue=emails&error=x", 400, "cannot be cancelled"),
        ("/jobs/retry?state=succeeded", 400, "not succeeded ones"),
        ("/schedules?after=%00", 400, "holds a NUL"),
        ("/jobs/1/cancel", 405, "takes only POST"),
    ]:
        assert said in visitor.open(path, status).text
    for path, status, said in [
        ("/jobs/7/retry", 404, "There is no job 7"),
        ("/workflows/7/cancel", 404, "There is no workflow 7"),
        ("/schedules/trigger?name=x", 404, "There is no schedule 'x'"),
        ("/jobs/cancel", 400, "Say which jobs to cancel"),
        ("/jobs/cancel?queue=emails&error=x", 400, "cannot be cancelled"),
        ("/jobs", 405, "takes only GET"),
    ]:
        assert said in visitor.post(path, status).text
    visitor.post("/queue/limits?name=emails", 413, limit="1" * 5_000)
    assert shop.states(1) == ["pending"]
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


def test_an_outage_is_a_page_and_then_passes(pg_dsn, visit):
    migrate(pg_dsn)
    with Proxy(pg_dsn) as proxy, PostgresStore(proxy.dsn) as store:
        visitor = visit(Dashboard(App(store), authorize=everyone))
        visitor.open("/")
        proxy.refuse()
        proxy.drop()
        assert "The database is not answering" in visitor.open("/jobs", 503).text
        assert visitor.open("/metrics", 503).html.startswith("The database is not answering.")
        visitor.post("/queue/pause?name=emails", 503)
        visitor.open("/static/frame.css")
        proxy.restore()
        assert "No queues yet" in visitor.open("/").text


def test_a_database_that_was_never_migrated_names_the_command(tmp_path, visit):
    with SQLiteStore(tmp_path / "jobs.db", auto_migrate=False) as store:
        page = visit(Dashboard(App(store), authorize=everyone)).open("/", 503)
    assert "backwave migrate" in page.text


def test_a_bug_is_logged_and_not_shown(shop, visitor, monkeypatch, caplog):
    monkeypatch.setattr(shop.viewer.monitor, "workers", lambda: {}["secret"])
    assert "secret" not in visitor.open("/", 500).html
    assert "KeyError: 'secret'" in caplog.text


@pytest.mark.parametrize("history", [HistoryPolicy.OFF, HistoryPolicy.TRANSITIONS])
def test_a_store_with_small_pages_and_no_failure_detail_is_still_operated(shop, visit, history):
    path = shop.url.removeprefix("sqlite:///")
    with SQLiteStore(path, history=history, bounds=Bounds(max_page_size=3)) as store:
        app = App(store)
        charge = app.job("charge")(shop.charge._function)
        app.enqueue_many([charge.prepare() for _ in range(3)])
        asyncio.run(app.arun(burst=True))
        visitor = visit(Dashboard(app, authorize=everyone))
        page = visitor.open("/dead-letters")
        assert "charge #1" in visitor.open(visitor.open(page.links["3"]).links["Older"]).links
        assert ("Nothing was recorded" in visitor.open("/jobs/1").text) == (not history)
        asked = visitor.open(page.links["Retry…"])
        assert "Retried 3 jobs." in visitor.post(asked.buttons["Retry 3 jobs"]).text


READ = {
    "/jobs": "state queue tag error before keep back",
    "/jobs/retry": "state tag error back",
    "/queue": "key over",
    "/dead-letters": "tag keep",
    "/workflows": "before",
    "/schedules": "after",
    "/actions": "before subject",
}
SENT = {"limits": "limit per was", "budgets": "amount", "signal": "value", "cancel": "shown once"}


@pytest.mark.parametrize(
    "bad", ["0", "9" * 19, "a\0b", "<*>\\%(x)s:now\r", '{"rate": 1}', "x" * 2_000]
)
def test_no_value_in_an_address_or_a_form_is_a_server_error(app, visit, bad):
    app.job("job", queue="emails")(lambda: None).using(delay=600).enqueue()
    app.admin.set_fair("emails")
    visitor = visit(Dashboard(app, authorize=everyone))
    client, origin = visitor.client, {"Origin": visitor.url}
    for route in {**PAGES, **ACTIONS}:
        path = re.sub(r"\(.*\)", bad if bad.isdigit() else "1", route)
        for field in ["name", *READ.get(route, "").split()] * (route in PAGES):
            query = {"name": "emails", field: bad}
            assert client.get(path, params=query).status_code < 500, (path, field)
        for field in ["name", *SENT.get(route.split("/")[-1], "").split()] * (route in ACTIONS):
            query = {"name": bad if field == "name" else "emails"}
            answer = client.post(path, params=query, data={field: bad}, headers=origin)
            assert answer.status_code < 500, (path, field)
