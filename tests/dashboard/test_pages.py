"""What the pages show and their buttons do, on both stores."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from backwave import App, Workflow
from backwave.testing import Harness
from support.apps import working
from support.waiting import wait_until


@pytest.fixture
def url(database_url):
    return database_url


def listed(page):
    return [int(label.split("#")[1]) for label in page.links if " #" in label]


def an_hour_ago():
    return datetime.now(UTC) - timedelta(hours=1)


def test_every_empty_page_says_what_to_do(visitor):
    for path, advice in {
        "/": "backwave worker",
        "/jobs": "backwave enqueue",
        "/dead-letters": "PermanentFailure",
        "/workflows": "enqueue_workflow",
        "/schedules": "app.schedule(",
    }.items():
        assert advice in visitor.open(path).text


def test_the_overview_shows_depth_age_limits_and_activity(shop, visitor):
    shop.add(), shop.add(), shop.add(shop.charge)
    shop.work()
    shop.add(due_at=an_hour_ago()), shop.add(delay=600)
    shop.admin.set_limit("emails", 4)
    shop.admin.set_rate("emails", 10, per=150)

    page = visitor.open("/")
    assert "emails has 1 job due, the oldest for 60 min." in page.text
    assert "No live worker serves queue 'emails'." in page.text
    assert "emails no worker 1 60 min 1 0 0 0 4 at once 10 per 150 s Pause" in page.text
    [series] = [json.loads(x["data-series"]) for _, x in page.elements if "data-series" in x]
    assert [sum(series[line]) for line in ("succeeded", "failures", "dead")] == [2, 1, 1]
    assert "2 succeeded" in visitor.open(page.links["24h"]).text
    assert "0 succeeded" in visitor.open(page.links["billing"]).text


def test_the_overview_names_a_paused_queue_and_a_name_that_no_worker_knows(shop, visitor):
    newer = App(shop.store)
    stranger = newer.job("new-kind", queue="emails")(shop.email._function)
    job_id = stranger.using(due_at=an_hour_ago()).enqueue().job_id
    shop.admin.pause("billing")
    shop.add(shop.charge)
    with working(shop.app):
        [worker] = wait_until(shop.monitor.workers)
        text = visitor.open("/").text
        assert "knows the name 'new-kind'" in visitor.open(f"/jobs/{job_id}").text
        own = visitor.open("/queue?name=emails").text
    unknown = "No live worker of queue 'emails' knows the name 'new-kind'. See its 1 job"
    assert unknown in text and unknown in own
    assert "billing has 1 job due" in text and "Queue 'billing' is paused." in text
    assert f"pid {worker.pid}" in text


def test_a_queue_is_paused_resumed_and_limited(shop, visitor):
    shop.add()
    page = visitor.post(visitor.open("/").buttons["Pause emails"])
    assert "Paused queue 'emails'" in page.text
    assert shop.monitor.queues()[0].paused
    assert "Paused queue" not in visitor.open("/").text
    save = visitor.open(visitor.post(page.buttons["Resume emails"]).links["emails"]).buttons

    def settings():
        [queue] = shop.monitor.queues()
        return queue.paused, queue.limit, queue.key_limit, queue.rate, queue.rate_per

    visitor.post(save["Save limits"], limit=4, key_limit=" 2 ", rate=100, per=0.5)
    assert settings() == (saved := (False, 4, 2, 100, timedelta(seconds=0.5)))
    for bad in ("0", "-1", "1.5", "many", "9" * 12, "9" * 30):
        assert "The rate must be" in visitor.post(save["Save limits"], 400, limit=9, rate=bad).text
    for bad in ("0", "-1", "nan", "inf", "soon", "1e300"):
        assert "The period" in visitor.post(save["Save limits"], 400, limit=9, per=bad).text
    assert settings() == saved
    visitor.post(save["Save limits"], limit="")
    assert settings() == (False, None, None, None, None)


def test_jobs_are_filtered_and_paged(shop, visitor):
    dead = shop.add(shop.charge, tags=["vip"])
    shop.work()
    calls = [shop.email.using(tags=["vip"] * (n % 2)).prepare() for n in range(102)]
    ids = [result.job_id for result in reversed(shop.app.enqueue_many(calls))]

    first = visitor.open("/jobs?state=pending&queue=&name=&tag=vip")
    second = visitor.open(first.links["Older"])
    assert (listed(first), listed(second)) == (ids[:100:2], [ids[100]])
    assert "Older" not in second.links
    assert listed(visitor.open("/jobs?queue=billing")) == [dead]
    assert listed(visitor.open("/jobs?name=charge")) == [dead]
    assert listed(visitor.open(visitor.open("/jobs").links["Dead-lettered 1"])) == [dead]
    assert "did you mean 'emails'?" in visitor.open("/jobs?queue=emials").text


def test_a_job_shows_its_data_its_past_and_why_it_waits(shop, visitor):
    done, dead = shop.add(shop.email, "ann"), shop.add(shop.charge)
    shop.work()
    parent = shop.add(delay=3_600)
    child = shop.add(after=[parent])
    shop.admin.pause("emails")

    text = visitor.open(f"/jobs/find?id=%23{done}").text
    for shown in ('"to": "ann"', 'Output "sent to ann"', "Progress 3 of 4", "Leased attempt 1"):
        assert shown in text
    assert "raise PermanentFailure(error)" in visitor.open(f"/jobs/{dead}").text
    page = visitor.open(f"/jobs/{child}")
    for reason in (f"its parent: job {parent}", "'emails' is paused", "No live worker serves"):
        assert reason in page.text
    assert "It is not due until" in visitor.open(page.links[f"#{parent}"]).text


def test_a_job_is_cancelled_and_retried_and_a_stale_button_is_refused(shop, visitor):
    job_id = shop.add()
    cancel = visitor.open(f"/jobs/{job_id}").buttons[f"Cancel job {job_id}"]
    retry = visitor.post(cancel).buttons[f"Retry job {job_id}"]
    assert shop.states(job_id) == ["cancelled"]
    assert "has already finished" in visitor.post(cancel, 409).text
    assert f"Retried job {job_id}." in visitor.post(retry).text
    assert shop.states(job_id) == ["pending"]
    assert "only a dead-lettered or cancelled job" in visitor.post(retry, 409).text


def test_dead_letters_are_grouped_by_error_and_one_group_is_retried(shop, visitor):
    results = shop.app.enqueue_many([shop.charge.prepare("declined") for _ in range(53)])
    other = shop.add(shop.charge, "expired")
    shop.work()
    page = visitor.open("/dead-letters")
    assert "PermanentFailure: declined charge 53" in page.text
    assert listed(visitor.open(page.links["PermanentFailure: expired"])) == [other]

    asked = visitor.open(page.links["Retry…"])
    assert set(shop.states(*results)) == {"dead_lettered"}
    after = visitor.post(asked.buttons["Retry 53 jobs"])
    assert "Retried 53 jobs." in after.text
    assert "declined" not in after.text
    assert set(shop.states(*results)) == {"pending"}
    assert shop.states(other) == ["dead_lettered"]


def test_cancelling_by_filter_touches_only_the_unfinished_jobs_that_match(shop, visitor):
    done = shop.add(tags=["old"])
    shop.work()
    ids = [shop.add(tags=["old"]), shop.add(shop.charge, tags=["old"]), shop.add()]
    asked = visitor.open(visitor.open("/jobs?tag=old").links["Cancel the unfinished…"])
    assert "Cancelled 2 jobs." in visitor.post(asked.buttons["Cancel 2 jobs"]).text
    assert shop.states(done, *ids) == ["succeeded", "cancelled", "cancelled", "pending"]


def test_a_workflow_is_drawn_and_retried_and_cancelled_as_one(shop, visitor):
    flow = Workflow("import")
    first = flow.add(shop.email.prepare())
    parts = [flow.add(shop.email.prepare(), after=first) for _ in range(60)]
    last = flow.add(shop.email.prepare(), after=[*parts, flow.add(shop.charge.prepare(), first)])
    result = shop.app.enqueue_workflow(flow)
    shop.work()

    page = visitor.open(visitor.open("/workflows").links[f"import #{result.workflow_id}"])
    assert "63 steps 61 succeeded, 1 dead-lettered, 1 cancelled" in page.text
    assert [x.get("class") for _, x in page.elements].count("edge") == 4
    assert listed(page)[1] == result.job_id(last)
    box = visitor.open(page.links["send-email: 60 succeeded send-email 60 succeeded"])
    assert listed(box) + listed(visitor.open(box.links["Next"])) == [*map(result.job_id, parts)]

    page = visitor.post(visitor.open(page.links["Retry failed steps…"]).buttons["Retry 2 jobs"])
    assert shop.states(result.job_id(last)) == ["awaiting_parents"]
    asked = visitor.open(page.links["Cancel workflow…"])
    assert "Cancelled 2 jobs." in visitor.post(asked.buttons["Cancel 2 jobs"]).text


def test_schedules_show_their_ticks_and_are_triggered_and_paused(shop, visitor):
    shop.app.schedule("often", 600, shop.email.prepare(), catch_up="none")
    shop.app.schedule("yearly", "30 2 1 1 *", shop.email.prepare(), timezone="Europe/Berlin")
    with Harness(shop.app, start=an_hour_ago(), store=shop.store) as harness:
        harness.run()
    assert "No live worker fires it." in visitor.open("/schedules").text
    shop.work()

    page, often = visitor.open("/schedules"), shop.app.schedules.get("often")
    assert f"{often.next_tick:%Y-%m-%d %H:%M:%S} UTC" in page.text
    assert f"{often.skipped[0].at:%H:%M:%S} UTC no worker reached it in time" in page.text
    assert "30 2 1 1 * Europe/Berlin" in page.text
    said = visitor.post(page.buttons["Run now yearly"]).text
    assert f"made job {shop.app.schedules.get('yearly').last_job_id}" in said
    page = visitor.post(page.buttons["Pause often"])
    assert shop.app.schedules.get("often").paused
    visitor.post(page.buttons["Resume often"])
    assert not shop.app.schedules.get("often").paused


def test_prometheus_reads_depth_and_the_oldest_jobs_age(shop, visitor):
    queue = 'a "b"\n\\c'
    shop.add(queue=queue, due_at=an_hour_ago()), shop.add(queue=queue, delay=600)
    shop.admin.pause("idle")
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(visitor.open("/metrics").html)
        for sample in family.samples
    }
    assert samples["backwave_jobs", queue, "pending"] == 2
    assert samples["backwave_queue_due_jobs", queue] == 1
    assert 3_600 <= samples["backwave_queue_oldest_due_age_seconds", queue] < 3_900
    assert samples["backwave_queue_oldest_due_age_seconds", "idle"] == 0
    assert samples["backwave_queue_paused", "idle"] == 1
    assert samples["backwave_workers",] == 0
