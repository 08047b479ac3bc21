"""Checkpoints, signals and children on the pages."""

import pytest

from backwave import Retry, current_job
from backwave.dashboard import Dashboard

ODD = '<b>"a" & ../b'


@pytest.fixture
def drafts():
    return []


@pytest.fixture
def review(shop, drafts):
    def draft() -> str:
        drafts.append(1)
        return "word " * 1_000

    @shop.app.job("review", retry=Retry(max_attempts=1))
    def review(children: int = 0) -> int:
        job = current_job()
        job.checkpoint(ODD, draft)
        job.gather("mail", [shop.email.prepare(f"reader {n}") for n in range(children)])
        return job.receive("score", int)

    return review


def test_a_signal_is_sent_and_mended_and_the_job_starts_over(shop, visitor, review, drafts):
    job = shop.add(review)
    shop.work()
    page = visitor.open(f"/jobs/{job}")
    assert "It waits for the signal 'score', with no deadline." in page.text
    assert "Last failure" not in page.text
    assert ODD in page.text
    assert "9999-" not in page.html + visitor.open("/jobs").html + visitor.open("/").html
    assert 'backwave_jobs{queue="default",state="pending"} 1' in visitor.open("/metrics").html
    assert "See the jobs" not in visitor.open("/").links
    assert "word " * 1_000 in visitor.open(page.links["Show its large value"]).text

    send = page.buttons["Send the signal"]
    assert "as JSON" in visitor.post(send, 400, name="score", value="high").text
    visitor.post(send, 400, name="", value="1")
    assert "Sent job" in visitor.post(send, name="score", value='"high"').text
    assert "already has" in visitor.post(send, 409, name="score", value="1").text
    shop.work()
    assert "has finished" in visitor.post(send, 409, name="other").text

    page = visitor.open(f"/jobs/{job}")
    assert "wrong type" in page.text
    visitor.post(page.buttons["Replace score"], 400, value="")
    visitor.post(page.buttons["Replace score"], value="7")
    assert shop.monitor.signals(job)[0].value == 7
    visitor.post(page.buttons[f"Retry from here ({ODD})"])
    shop.work()
    assert (len(drafts), shop.monitor.signals(job)) == (2, [])


def test_children_are_paged_and_lead_back_to_their_parent(shop, visitor, review):
    job = shop.add(review, 52)
    shop.work()
    page = visitor.open(visitor.open(f"/jobs/{job}").links["See all 52"])
    assert "No children match" in visitor.open(page.links["Pending 0"]).text
    page = visitor.open(page.links["Next"])
    assert "reader 50" in page.text
    assert "reader 49" not in page.text
    child = visitor.open(page.links[f"send-email #{job + 52}"])
    assert child.links[f"#{job}"] == f"/jobs/{job}"
    visitor.open(f"/jobs/{job}/children?name=male", 404)
    visitor.open(f"/jobs/{job}/children?name=mail&state=done", 400)


def test_a_read_only_page_shows_the_checkpoints_and_has_no_form(shop, visit, review):
    waiting, cancelled = shop.add(review), shop.add(review)
    shop.work()
    shop.app.signal(cancelled, "other")
    shop.admin.cancel(cancelled)
    visitor = visit(Dashboard(shop.viewer, authorize=lambda request: True, read_only=True))
    for job in (waiting, cancelled):
        page = visitor.open(f"/jobs/{job}")
        assert (ODD in page.text, page.buttons) == (True, {})
