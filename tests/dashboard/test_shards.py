"""One dashboard over several stores."""

import pytest

from backwave import App, PermanentFailure, PostgresStore, SQLiteStore, Workflow
from backwave.dashboard import Dashboard, sources
from backwave.postgres import migrate
from support.proxy import Proxy
from support.waiting import wait_until

LISTS = ("/", "/jobs", "/dead-letters", "/workflows", "/schedules", "/budgets", "/actions")


def build(stores):
    app = App(stores)

    @app.job("charge", queue="billing")
    def charge() -> None:
        raise PermanentFailure("declined")

    return app, charge


@pytest.fixture
def sharded(tmp_path, visit):
    with SQLiteStore(tmp_path / "eu.db") as eu, SQLiteStore(tmp_path / "us.db") as us:
        app, charge = build({"eu": eu, "us": us})
        yield app, charge, visit(Dashboard(app, authorize=lambda request: True))


def test_every_list_covers_every_shard_and_a_button_acts_on_its_own(sharded):
    app, charge, visitor = sharded
    for name in app.shards:
        (flow := Workflow("import")).add(charge.prepare())
        app.shard(name).enqueue_workflow(flow)
        app.shard(name).schedules.add("yearly", "0 0 1 1 *", charge.prepare())
        app.shard(name).admin.set_budget("tokens", 5)
    rows = {"/": "billing", "/jobs": "charge #1", "/workflows": "import #1", "/budgets": "tokens"}
    for path, row in (rows | {"/schedules": "yearly"}).items():
        text = visitor.open(path).text
        assert f"eu {row}" in text and f"us {row}" in text
    assert "Due 2" in visitor.open("/").text and "Due 1" in visitor.open("/?shard=us").text

    page = visitor.press(visitor.open("/jobs"), "Cancel job 1 on us")
    assert page.response.url.raw_path == b"/jobs"
    assert [app.shard(name).monitor.job(1).state for name in app.shards] == ["pending", "cancelled"]
    assert "us Cancel job 1" in visitor.open("/actions").text

    own = visitor.open("/jobs/1?shard=eu")
    others = {own.links[label] for label in ("backwave", "All shards", "us")}
    targets = {*own.links.values(), *own.buttons.values()} - others - {"#content"}
    assert all("shard=eu" in target for target in targets)
    refused = visitor.press(
        visitor.open("/queue?name=billing&shard=us"), "Save limits", 400, limit=0
    )
    visitor.press(refused, "Save limits", limit=3)
    assert [app.shard(name).monitor.queues()[0].limit for name in app.shards] == [None, 3]


def test_the_notice_and_the_log_of_a_change_name_its_shard(sharded, caplog):
    _, charge, visitor = sharded
    charge.using(shard="us").enqueue()
    with caplog.at_level("INFO", "backwave"):
        page = visitor.press(visitor.open("/"), "Pause billing on us")
    assert "Shard 'us': Paused queue 'billing'." in page.text
    assert "Dashboard: Shard 'us': Paused queue 'billing'." in caplog.text


def test_an_address_without_a_shard_finds_it_or_asks(sharded):
    _, charge, visitor = sharded
    for shard in ("eu", "us", "us"):
        charge.using(shard=shard).enqueue()
    assert "Shard us" in visitor.open("/jobs/find?id=2").text
    assert "each shard numbers its own jobs" in visitor.open("/jobs/1").text
    visitor.open("/jobs/3", 404)
    assert "Cancel 2 jobs" in visitor.open("/jobs/cancel?queue=billing&shard=us").text
    assert (
        'href="/jobs/cancel?queue=billing&amp;shard=us"'
        in visitor.open("/jobs/cancel?queue=billing").html
    )
    assert "Name a shard" in visitor.post("/jobs/1/cancel", 400).text
    assert "did you mean 'eu'" in visitor.open("/?shard=eur", 404).text


def test_a_long_list_goes_on_in_each_shard_where_it_left_off(sharded):
    app, charge, visitor = sharded
    for name in app.shards:
        app.shard(name).enqueue_many([charge.prepare()] * 30)
    page = visitor.open("/jobs")
    assert "Older on us" not in page.links
    older = visitor.open(page.links["Older on eu"])
    assert [x for x in older.links if " #" in x] == [f"charge #{n}" for n in range(10, 0, -1)]


def test_a_shard_that_is_frozen_or_not_migrated_is_named_and_stops_no_other(
    pg_dsn, tmp_path, visit, monkeypatch
):
    migrate(pg_dsn)
    with (
        Proxy(pg_dsn) as proxy,
        PostgresStore(proxy.dsn) as us,
        SQLiteStore(tmp_path / "eu.db") as eu,
        SQLiteStore(tmp_path / "new.db", auto_migrate=False) as new,
    ):
        app, charge = build({"eu": eu, "us": us, "new": new})
        charge.using(shard="eu").enqueue(), charge.using(shard="us").enqueue()
        visitor = visit(Dashboard(app, authorize=lambda request: True))
        assert "backwave migrate" in visitor.open("/").text
        proxy.swallow(b"")
        for path in LISTS:
            text = visitor.open(path).text
            assert "Shard us is not available" in text and "Shard eu is not" not in text
            monkeypatch.setattr(sources, "PATIENCE", 600)  # Only the first page may wait for it.
        assert "Shard 'us' is not available" in visitor.open("/jobs?shard=us", 503).text
        assert "Paused" in visitor.press(visitor.open("/"), "Pause billing on eu").text
        proxy.drop()
        proxy.restore()
        wait_until(lambda: "us billing" in visitor.open("/").text)
