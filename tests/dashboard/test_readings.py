"""In a large store, no page waits long for a costly reading."""

import threading

import pytest

from backwave import StoreUnavailable
from backwave.dashboard import context
from backwave.dashboard.recent import Recent, StillReading
from support.waiting import wait_until


def test_a_page_says_that_it_is_counting_and_then_shows_the_last_count(shop, visitor, monkeypatch):
    monkeypatch.setattr(context, "LARGE", -1)
    reader, turns = shop.viewer._app_context.engine.backend.reader, threading.Semaphore(0)
    count = reader.cohorts
    monkeypatch.setattr(reader, "cohorts", lambda now: turns.acquire() and count(now))
    shop.add()
    assert "Counting…" in visitor.open("/", 202).text
    assert "send-email #1" in visitor.open("/jobs").links
    turns.release()
    wait_until(lambda: visitor.client.get("/").status_code == 200)

    shop.add()
    page = visitor.press(visitor.open("/"), "Pause emails")
    assert "emails paused no worker 1" in page.text and "data-pending" in page.html
    turns.release(100)
    wait_until(lambda: "Due 2" in visitor.open("/").text)


def test_a_reading_that_fails_in_the_background_fails_the_next_request():
    recent, fail = Recent(), threading.Event()

    def reading():
        fail.wait()
        raise StoreUnavailable("gone")

    def read():
        try:
            return recent.read_within(0.2, reading, fresh=False, may_be_old=True)
        except StillReading:
            return None

    assert read() is None
    fail.set()
    with pytest.raises(StoreUnavailable):
        while not read():
            pass
