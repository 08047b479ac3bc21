"""The commands that look at jobs and change them. Most are given only a database URL."""

import logging
import re
from datetime import date, timedelta

import pytest

from backwave import Bounds, JobState, Workflow

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def test_status_shows_queues_and_workers(shop, cli, database_url):
    assert "There are no queues yet" in cli("status", database_url).out
    shop.add(), shop.add(), shop.add(delay=3_600)
    shop.kill(shop.claim(1))
    shop.admin.pause("emails")
    shop.announce(queues=["emails"])
    shop.clock.advance(seconds=5)

    rows = cli("status", "shop:app").rows
    assert rows[1] == ["queue", "pending", "due", "oldest", "dead", "workers", "settings"]
    assert rows[2] == ["emails", "2", "1", "5", "s", "1", "1", "paused"]
    assert rows[6][:4] == ["w1", "emails", "0", "20"]
    shown = cli("status", database_url, "--json").json
    assert shown["counts"] == dict.fromkeys(JobState, 0) | {"pending": 2, "dead_lettered": 1}
    assert shown["queues"][0]["oldest_due_age"] >= 0
    assert [worker["id"] for worker in shown["workers"]] == ["w1"]


def test_enqueue_reads_json_as_the_handlers_types(shop, cli):
    options = ("--queue", "q", "--tag", "a", "--tag", "b", "--delay", 60, "--unique-key", "k")
    result = cli("enqueue", "shop:app", "charge", "[0.10]", *options, "--json").json
    job = shop.monitor.job(result["job_id"])
    assert (job.arguments, job.queue, job.tags) == ({"amount": "0.10"}, "q", ("a", "b"))
    assert (job.due_at - job.enqueued_at).seconds == 60
    assert f"Job {job.id} already" in cli("enqueue", "shop:app", "charge", "--unique-key", "k").out
    cli("enqueue", "shop:app", "charge", '{"at": "2027-01-01T00:00:00Z"}')
    assert shop.monitor.jobs()[0].arguments == {"at": "2027-01-01T00:00:00Z"}


@on_sqlite
@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["send_email"], 1, "did you mean 'send-email'?"),
        (["charge", '{"amout": 1}'], 1, "unknown field `amout`"),
        (["charge", '{"at": 5}'], 1, "`$.at`"),
        (["charge", "[1, null, 3]"], 1, "too many positional arguments"),
        (["charge", "{amount: 1}"], 2, "write an object or an array"),
        (["charge", "7"], 2, "write an object or an array"),
        (["charge", "--after", "99"], 1, "UNKNOWN_PARENT"),
        (["charge", "--delay", "nan"], 1, "delay must be between"),
    ],
)
def test_a_bad_enqueue_says_why_once_and_stores_nothing(
    shop, cli, monkeypatch, arguments, status, message
):
    monkeypatch.setattr(logging.getLogger("backwave"), "propagate", False)  # As if unconfigured.
    assert cli("enqueue", "shop:app", *arguments, status=status).err.count(message) == 1
    assert shop.monitor.jobs() == []


def test_jobs_are_listed_by_filter_across_pages(make_shop, cli, database_url):
    shop = make_shop(bounds=Bounds(max_page_size=2))
    ids = [shop.add(tags=["t"]) for _ in range(6)]
    shop.add(shop.charge)
    listed = cli("jobs", "list", "shop:app", "--tag", "t", "--limit", 5)
    assert [int(row[0]) for row in listed.rows[1:]] == ids[:0:-1]
    assert f"--before {ids[1]}" in listed.err
    older = cli("jobs", "list", database_url, "--state", "pending", "--before", ids[1], "--json")
    assert [job["id"] for job in older.json] == ids[:1]

    mistyped = cli("jobs", "list", database_url, "--name", "charg", "--queue", "email", "--json")
    assert mistyped.json == []
    assert "did you mean 'charge'?" in mistyped.err and "did you mean 'emails'?" in mistyped.err
    assert "dead_lettered" in cli("jobs", "list", database_url, "--state", "dead", status=2).err


def test_show_explains_a_job(shop, cli, database_url):
    job = shop.email.enqueue("ada").job_id
    shop.kill(shop.claim(), "KeyError: 7", "KeyError: 7\n\nTraceback\n  File app.py")
    shop.admin.retry(job)
    shop.admin.pause("emails")
    out = cli("jobs", "show", database_url, job).out
    assert '{"to": "ada"}' in out and "Queue 'emails' is paused." in out
    assert "\nTraceback\n  File app.py\n" in out
    shown = cli("jobs", "show", "shop:app", job, "--json").json
    assert [reason["obstacle"] for reason in shown["why"]] == ["paused", "unserved_queue"]
    assert shown["history"][-1]["cause"] == "operator"
    assert cli("jobs", "show", database_url, 99, status=1).err.startswith("There is no job 99")


@on_sqlite
def test_a_typed_output_is_shown_as_it_is_stored(shop, cli, database_url):
    @shop.app.job("hours")
    def hours() -> dict[date, timedelta]:
        return {date(2027, 1, 1): timedelta(days=1)}

    job = hours.enqueue().job_id
    shop.app.run(burst=True)
    for target in ("shop:app", database_url):
        assert cli("jobs", "list", target, "--json").json[0]["output"] == {"2027-01-01": "P1D"}
        assert '{"2027-01-01": "P1D"}' in cli("jobs", "show", target, job).out


def test_stored_text_reaches_the_terminal_as_text(shop, cli, database_url, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    hostile = "[red]:smile:[/x]\x1b]0;title\x07\x9b2J\r\u202e"
    job = shop.email.using(queue=hostile, tags=[hostile]).enqueue(hostile).job_id
    shop.kill(shop.claim(queue=hostile), hostile, f"{hostile}\n{hostile}")
    shop.add(queue=hostile)
    for command in (["jobs", "list"], ["jobs", "show"], ["jobs", "errors"], ["status"], ["doctor"]):
        ran = cli(
            *command, database_url, *[job] * ("show" in command), status=command == ["doctor"]
        )
        unstyled = re.sub("\x1b\\[[0-9;]*m", "", ran.out + ran.err)
        assert "[red]:smile:[/x]\\x1b]0;title\\x07\\x9b2J\\r\\u202e" in unstyled
        assert unstyled.replace("\n", "").isprintable()
    as_json = cli("jobs", "show", database_url, job, "--json")
    assert as_json.json["tags"] == [hostile]
    assert as_json.out.replace("\n", "").isprintable()


def test_retry_and_cancel_go_by_id_or_by_filter(shop, cli, database_url):
    parent, other = shop.add(), shop.add()
    child = shop.add(after=parent)
    shop.kill(shop.claim(), "Timeout")
    assert cli("jobs", "errors", database_url).rows[1][:3] == ["2", "send-email", "Timeout"]

    assert cli("jobs", "retry", database_url, child, parent).out == "Retried 2 jobs.\n"
    assert cli("jobs", "retry", database_url, "--error", "Timeout").out == "Retried 1 job.\n"
    assert "is pending" in cli("jobs", "retry", database_url, other, status=1).err
    partly = cli("jobs", "cancel", database_url, other, 99, status=1)
    assert (partly.out, partly.err[:18]) == ("Cancelled 1 of 2 jobs.\n", "There is no job 99")
    assert "already finished" in cli("jobs", "cancel", database_url, other, status=1).err
    assert "did you mean 'emails'?" in cli("jobs", "cancel", database_url, "--queue", "email").err
    rest = cli("jobs", "cancel", database_url, "--queue", "emails", "--json")
    assert rest.json == {"matched": 2, "changed": 2, "refused": {}}
    assert shop.states(parent, other, child) == ["cancelled"] * 3
    for unclear in ([], [parent, "--queue", "emails"]):
        assert "either job ids, or" in cli("jobs", "retry", database_url, *unclear, status=2).err


@on_sqlite
def test_a_bulk_action_shows_progress_on_a_terminal(shop, cli, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    shop.add(), shop.add()
    assert "2/2" in cli("jobs", "cancel", "shop:app", "--state", "pending").err


def test_queues_are_paused_and_limited_and_a_typo_is_refused(shop, cli, database_url):
    shop.add()
    assert "did you mean 'emails'?" in cli("queues", "pause", database_url, "email", status=1).err
    cli("queues", "pause", database_url, "emails")
    limited = cli(
        "queues", "limit", database_url, "emails", 4, "--key", 2, "--rate", 9, "--per", 150
    )
    assert limited.out == "Queue 'emails': paused, limit 4, key limit 2, rate 9 per 150 s.\n"
    cli("queues", "resume", database_url, "emails")
    cli("queues", "limit", database_url, "emails", "none", "--rate", "none")
    for wrong in ([], [0], ["many"], [3, "--key", "1.5"], [3, "--per", 5]):
        cli("queues", "limit", database_url, "emails", *wrong, status=2)
    cli("queues", "limit", database_url, "emails", 3, "--rate", 1, "--per", 0, status=1)
    [queue] = cli("queues", "list", database_url, "--json").json
    settings = [queue[field] for field in ("paused", "limit", "key_limit", "rate")]
    assert settings == [False, None, 2, None]

    cli("queues", "pause", database_url, "email", "--new")
    assert "no jobs or workers yet" in cli("queues", "pause", database_url, "future").err
    assert [q.name for q in shop.monitor.queues() if q.paused] == ["email", "future"]


def test_a_schedule_is_managed_from_its_adding_to_its_removal(shop, cli, database_url):
    cron = ("30 2 * * *", "send-email", '["ada"]', "--timezone", "Europe/Berlin", "--no-overlap")
    assert "At 02:30 every day" in cli("schedules", "add", "shop:app", "nightly", *cron).out
    assert cli("schedules", "add", "shop:app", "often", 90, "charge", "--json").json["when"] == 90
    assert "not valid" in cli("schedules", "add", "shop:app", "x", "61 * *", "charge", status=1).err

    cli("schedules", "pause", database_url, "nightly")
    assert "paused" in cli("schedules", "list", database_url).rows[1]
    job = cli("schedules", "trigger", database_url, "nightly", "--json").json["job_id"]
    assert shop.monitor.job(job).arguments == {"to": "ada"}
    cli("schedules", "resume", database_url, "nightly")
    shown = cli("schedules", "show", database_url, "nightly", "--json").json
    assert (shown["paused"], shown["overlap"], shown["last_job_id"]) == (False, False, job)
    assert "mean 'nightly'?" in cli("schedules", "remove", database_url, "nighty", status=1).err
    cli("schedules", "remove", database_url, "nightly")
    assert [each["name"] for each in cli("schedules", "list", database_url, "--json").json] == [
        "often"
    ]


def test_a_workflow_is_shown_cancelled_and_retried(shop, cli, database_url):
    assert cli("workflows", "list", database_url).out == "There are no workflows.\n"
    flow = Workflow("import")
    flow.add(shop.charge.prepare(), after=flow.add(shop.email.prepare()))
    first = shop.app.enqueue_workflow(flow).workflow_id
    assert cli("workflows", "cancel", database_url, first).out == "Cancelled 2 jobs.\n"
    assert cli("workflows", "list", database_url).rows[1][:3] == [str(first), "import", "cancelled"]
    assert cli("workflows", "retry", database_url, first).out == "Retried 2 jobs.\n"
    last = cli("workflows", "show", database_url, first).rows[-1]
    assert last[1:] == ["charge", "billing", "awaiting_parents", str(first)]
    assert cli("workflows", "show", database_url, first, "--json").json["steps"][1]["parents"] == [
        first
    ]
    assert "no workflow 99" in cli("workflows", "show", database_url, 99, status=1).err


@on_sqlite
def test_a_retired_observer_is_listed_and_removed(shop, cli, database_url):
    shop.app.observer("audit", states=[JobState.PENDING])(print)
    shop.add()
    assert cli("status", database_url).rows[-1] == ["audit", "pending", "1", "0"]
    cli("observers", "remove", database_url, "audit")
    assert cli("observers", "list", database_url, "--json").json == []
