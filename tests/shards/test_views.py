"""The command line, the metrics and the harness cover every shard."""

import json
import sys
from types import ModuleType
from unittest.mock import Mock

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from backwave import ConfigurationError, JobState, current_job
from backwave.cli import main
from backwave.dashboard import metrics
from backwave.testing import Harness
from support.postgres import scratch_database, url_with
from support.proxy import Proxy


@pytest.fixture
def cli(capsys, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "sharded", module := ModuleType("sharded"))

    def run(app, *arguments, status=0):
        module.app = app
        assert main([*map(str, arguments)], app="sharded:app") == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return run


@pytest.fixture
def mixed(build, new_database, pg_server, exits):
    proxy = exits.enter_context(Proxy(new_database()))
    proxy.refuse()
    empty = exits.enter_context(scratch_database(pg_server))
    mixed = build({"down": proxy.dsn, "empty": empty, "up": new_database()})
    mixed.proxy = proxy
    mixed.note.using(shard="up").enqueue()
    return mixed


def test_status_doctor_and_migrate_go_on_past_a_shard_that_is_down(cli, mixed):
    app = mixed.app
    found = json.loads(cli(app, "status", "--json", status=1))
    assert found["counts"]["pending"] == found["shards"]["up"]["counts"]["pending"] == 1
    assert "Cannot connect" in found["shards"]["down"]["error"]
    assert "1 of 3 shards answered" in cli(app, "status", status=1)
    checks = json.loads(cli(app, "doctor", "--json", status=1))["checks"]
    problems = {(each["shard"], each["check"]) for each in checks if not each["ok"]}
    assert {("down", "connection"), ("empty", "schema"), ("up", "queues")} <= problems
    assert "Not up to date: 'down', 'empty'." in cli(app, "migrate", "--check", status=1)
    assert cli(app, "migrate", "--sql").count("-- Shard ") == 3
    said = cli(app, "migrate", status=1)
    assert "Shard 'empty': The schema is up to date" in said and "Not up to date: 'down'." in said
    assert "Shard 'empty'" in cli(app, "status", "--shard", "empty")
    mixed.proxy.restore()
    assert "3 of 3 shards answered" in cli(app, "status")


def test_the_doctor_finds_two_shards_that_are_one_store(cli, build, new_database):
    url = new_database()
    app = build({"a": url, "b": url_with(url, application_name="b")}).app
    assert "shard 'b', shards: It is the same store as shard 'a'" in cli(app, "doctor", status=1)


def test_other_commands_act_on_the_shard_that_they_are_given(cli, two, urls, processes):
    app = two.app
    assert "'eu' and 'us': choose one with --shard" in cli(app, "jobs", "list", status=1)
    assert "no shard 'asia'" in cli(app, "queues", "list", "--shard", "asia", status=1)
    for name in app.shards:
        assert json.loads(cli(app, "enqueue", "note", "--shard", name, "--json"))["shard"] == name
    cli(app, "jobs", "cancel", 1, "--shard", "us")
    cli(app, "schedules", "add", "s", 10**9, "note", "--shard", "us")  # No tick comes meanwhile.
    cli(app, "schedules", "trigger", "s", "--shard", "us")
    assert "no shard 'asia'" in cli(app, "worker", "--shards", "eu,asia", status=1)
    (processes.folder / "both.py").write_text(
        f"from backwave import App\napp = App({urls!r})\napp.job('note')(lambda value=0: None)\n"
    )
    worker = processes.worker("both:app", "--shards", "us", "--burst", "--processes", 1)
    assert worker.wait(60) == 0
    assert "on shard 'us'" in worker.output
    assert [job.state for name in app.shards for job in app.shard(name).monitor.jobs()] == [
        *(JobState.PENDING, JobState.SUCCEEDED, JobState.CANCELLED)
    ]


def test_metrics_name_each_shard_and_outlast_one_that_hangs(mixed):
    mixed.proxy.restore()
    mixed.app.shard("down").monitor.counts()
    mixed.proxy.swallow(b"SELECT")
    text = generate_latest(metrics._Shards(mixed.app)).decode()
    samples = {
        (each.name, *sorted(each.labels.values())): each.value
        for family in text_string_to_metric_families(text)
        for each in family.samples
    }
    assert [samples["backwave_shard_up", name] for name in mixed.app.shards] == [0, 0, 1]
    assert samples["backwave_jobs", "default", "pending", "up"] == 1


def test_a_harness_keeps_each_shard_in_memory(two, urls, connect):
    app = two.app

    @app.job("slow")
    def slow() -> None:
        job = current_job()
        job.checkpoint("step", two.note.enqueue, 1)
        job.sleep("nap", 3_600)
        two.note.using(shard="eu").enqueue(2)

    app.schedule("hourly", 3_600, two.note.using(shard="us").prepare(3))
    with Harness(app) as h:
        first = slow.using(tx=connect(urls["us"])).enqueue()
        assert two.note.using(tx=Mock(), shard="eu").enqueue(0).job_id == first.job_id
        with pytest.raises(ConfigurationError, match="'eu' and 'us'"):
            two.note.using(tx=Mock()).enqueue()
        h.crash_after("step", job=first)
        h.run()
        assert sorted(two.ran) == [("eu", 0), ("us", 1)]
        h.advance(3_600)
        assert sorted(two.ran) == [("eu", 0), ("eu", 2), ("us", 1), ("us", 3)]
        assert [(call.shard, call.name) for call in h.enqueued(slow)] == [("us", "slow")]
    assert two.stored() == {"eu": [], "us": []}


def test_a_harness_on_the_real_stores_rolls_back(two, urls, connect):
    app = two.app
    with pytest.raises(ConfigurationError, match="a dict with one for each"):
        Harness(app, store=app.shard("eu").store)
    with Harness(app, store={name: app.shard(name).store for name in app.shards}) as h:
        for name, end in (("eu", "rollback"), ("us", "commit")):
            two.note.using(tx=(tx := connect(urls[name]))).enqueue()
            getattr(tx, end)()
        h.run()
    assert two.ran == [("us", 0)]
