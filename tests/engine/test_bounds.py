"""Every bound at its edge, and the history ladder."""

import dataclasses
import random

import pytest

from backwave import (
    Bounds,
    ConfigurationError,
    HistoryPolicy,
    JobOutputTooLarge,
    Retry,
    Snooze,
    SQLiteStore,
    Strict,
    current_job,
)
from tests.engine.stories import echo_job, last_detail, standing, timeline

DISABLE = "BACKWAVE_DISABLE_FAILURE_DETAIL"


def failing_job(app, name="fail", **options):
    @app.job(name, retry=Retry(max_attempts=2, backoff=0), **options)
    def fail(codes: list[int]):
        raise ValueError("".join(map(chr, codes)))

    return lambda message: fail.enqueue([*map(ord, message)])


def test_the_default_bounds_are_the_documented_ones():
    assert dataclasses.asdict(Bounds()) == {
        "max_payload_bytes": 65_536,
        "max_wire_name_length": 128,
        "max_parents": 1_000,
        "max_output_bytes": 65_536,
        "max_claim_batch": 1_000,
        "max_page_size": 200,
        "max_purge_batch": 5_000,
        "max_failure_detail_bytes": 8_192,
        "max_transitions_per_job": 64,
        "max_recorded_skipped_ticks": 32,
        "max_checkpoint_bytes": 1_048_576,
        "max_checkpoints_per_job": 10_000,
        "max_signals_per_job": 1_000,
    }


def test_an_enqueue_may_reach_each_bound_and_not_pass_it(make_app, make_store):
    bounds = Bounds(max_payload_bytes=32, max_wire_name_length=4, max_parents=2)
    app = make_app(make_store(bounds=bounds))
    echo, parents = echo_job(app, "éééé"), []
    fits = "é" * 10  # {"value":""} is 12 bytes.
    for _ in range(3):
        parents.append(echo.enqueue(fits).raise_for_status())
    assert echo.using(after=parents[:2]).enqueue()
    assert echo.using(after=parents).enqueue().status == "too_many_parents"
    assert echo_job(app, "named").enqueue().status == "wire_name_too_long"
    results = app.enqueue_many(echo.prepare(text) for text in (fits, fits + "x", fits))
    assert [result.status for result in results] == ["ok", "payload_too_large", "ok"]


def test_the_longest_names_keys_and_errors_fit_every_index(make_app, make_store):
    def noise(length, seeded=random.Random(1)):  # noqa: B008 - Each call gives other text.
        """Four bytes a character, and too random to be compressed."""
        return "".join(chr(seeded.randrange(0x10000, 0x10FFFF)) for _ in range(length))

    queue, message, key = noise(63) + "abc", noise(300), noise(256)
    app = make_app(make_store(bounds=Bounds(max_wire_name_length=400)), Strict(queue))
    keys = dict.fromkeys(["idempotency_key", "unique_key", "limit_key", "order_key"], key)

    @app.job(noise(400), queue=queue, retry=Retry(max_attempts=1))
    def fail():
        raise type(message[:50], (Exception,), {})(message)

    job = fail.using(tags=[noise(63) + "abc" for _ in range(64)], **keys).enqueue()
    app.run(burst=True)
    assert standing(app, job) == ("dead_lettered", 1, 1)


def test_an_oversized_output_dead_letters_its_job_and_the_rest_land(make_app, make_store):
    app = make_app(make_store(bounds=Bounds(max_output_bytes=12)))
    echo = echo_job(app)
    before, big, after = app.enqueue_many(map(echo.prepare, ["é" * 5, "é" * 5 + "x", "small"]))
    app.run(burst=True)

    assert [app.monitor.job(job).output for job in (before, big, after)] == ["é" * 5, None, "small"]
    assert standing(app, big) == ("dead_lettered", 1, 1)
    error = JobOutputTooLarge(big.job_id, 13, 12)
    assert (error.job_id, error.actual_bytes, error.max_output_bytes) == (big.job_id, 13, 12)
    assert last_detail(app, big).startswith(f"JobOutputTooLarge: {error}")


def test_a_page_is_clamped_and_the_next_one_follows(make_app, make_store):
    app = make_app(make_store(bounds=Bounds(max_page_size=3)))
    ids = [result.job_id for result in app.enqueue_many([echo_job(app).prepare()] * 5)]
    page = app.monitor.jobs(limit=10**9)
    assert [job.id for job in page] == ids[:1:-1]
    assert [job.id for job in app.monitor.jobs(before=page[-1].id)] == ids[1::-1]


def test_failure_detail_is_cut_between_characters_and_keeps_the_exceptions_line(
    make_app, make_store
):
    app = make_app(make_store(bounds=Bounds(max_failure_detail_bytes=101)))
    fail = failing_job(app)
    short, long = fail("brief"), fail("😀" * 100)
    app.run(burst=True)
    assert last_detail(app, short).startswith("ValueError: brief\n")
    assert 90 < len(last_detail(app, short).encode()) <= 101
    assert last_detail(app, long) == "ValueError: " + "😀" * 22


def test_the_oldest_transitions_go_first(make_app, make_store):
    app = make_app(make_store(bounds=Bounds(max_transitions_per_job=3)))

    @app.job("snoozer")
    def snoozer():
        if current_job().attempt < 5:
            raise Snooze(0)

    job = snoozer.enqueue()
    app.run(burst=True)
    assert timeline(app, job) == ["pending:snooze", "leased", "succeeded"]
    assert [step.attempt for step in app.monitor.history(job)] == [4, 5, 5]


def test_the_oldest_skipped_ticks_go_first(make_app, make_store, clock):
    app = make_app(make_store(bounds=Bounds(max_recorded_skipped_ticks=2)))
    app.schedule("minutely", "* * * * *", echo_job(app).prepare())
    app.run(burst=True)
    clock.advance(minutes=10)
    app.run(burst=True)
    assert [tick.at.minute for tick in app.schedules.get("minutely").skipped] == [8, 9]


def test_each_rung_of_history_adds_to_the_one_below_on_one_schema(make_app, make_store, dump):
    for policy, steps, details in zip(HistoryPolicy, [0, 5, 5], [0, 0, 2], strict=True):
        app = make_app(make_store(history=policy))
        job = failing_job(app)("hunter2")
        app.run(burst=True)

        history = app.monitor.history(job)
        assert app.monitor.history_policy is policy
        assert standing(app, job) == ("dead_lettered", 2, 2)
        assert (len(history), sum(step.detail is not None for step in history)) == (steps, details)
        for trace in ("hunter2", "ValueError", "Traceback"):
            assert (trace in str(dump())) == bool(details)


def test_the_environment_lowers_the_top_rung_when_the_store_is_built(
    make_app, make_store, dump, monkeypatch
):
    earlier = make_store()
    monkeypatch.setenv(DISABLE, "1")
    app = make_app()
    assert earlier.history is HistoryPolicy.TRANSITIONS_AND_FAILURE_DETAIL
    monkeypatch.delenv(DISABLE)
    job = failing_job(app)("hunter2")
    app.run(burst=True)
    assert app.monitor.history_policy is HistoryPolicy.TRANSITIONS
    assert timeline(app, job)[-1] == "dead_lettered:error"
    assert "hunter2" not in str(dump())


@pytest.mark.parametrize("value", ["1", "true", "TRUE", "Yes", "oN", "0", "false", "", "off"])
def test_only_a_yes_disables_failure_detail_and_it_never_raises_a_rung(value, monkeypatch):
    monkeypatch.setenv(DISABLE, value)
    top = 2 if value in ("0", "false", "", "off") else 1
    assert [SQLiteStore(":memory:", history=rung).history for rung in HistoryPolicy] == [0, 1, top]


@pytest.mark.parametrize("value", [0, -1, 1.5, True, "10", None, 10**12])
def test_a_bound_that_cannot_work_is_refused_by_name(value):
    for field in dataclasses.fields(Bounds):
        with pytest.raises(ConfigurationError, match=field.name):
            Bounds(**{field.name: value})
