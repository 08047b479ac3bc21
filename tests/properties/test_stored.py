"""What is accepted comes back from both stores unchanged, and each bound holds to the byte."""

import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from backwave import (
    App,
    Bounds,
    EnqueueStatus,
    InvalidArguments,
    JobOutputTooLarge,
    SQLiteStore,
    Strict,
)
from backwave.core.failures import truncate
from backwave.core.records import Claimer, ClaimRequest, QueueQuota, Suspects
from backwave.store.outcome_groups import encode_output

SYNTAX = ["'", '"', "\\", "%s", "?", "$1", ":x", "{", "}", ",", "\n", " ", "NULL", "null", "--"]
pieces = st.sampled_from([*SYNTAX, "backwave.", "1", "1e3", "\\u0000", "é", "e\u0301", "😀"])
names = st.lists(
    pieces | st.characters(min_codepoint=1, codec="utf-8"), min_size=1, max_size=6
).map("".join)
any_text = st.text(st.characters() | st.sampled_from("\0\ud800\n😀é"), max_size=60)


def echo(text: str) -> str:
    return text


@settings(max_examples=30)
@given(names, st.text())
@example("NULL", "\0")
@example("1", "\\u0000\n")
@example('a,"b\\', "backwave.")
def test_any_name_is_stored_found_and_claimed_as_it_was_given(app, name, text):
    app = App(app.store)
    job = app.job(name, queue=name)(echo)
    keyed = job.using(tags=[name], unique_key=name, limit_key=name, order_key=name)
    app.admin.set_key_limit(name, 1)
    job_id = keyed.enqueue(text).job_id
    assert keyed.enqueue(text).job_id == job_id

    [stored] = app.monitor.jobs("pending", queue=name, name=name, tag=name)
    assert (stored.id, stored.arguments, stored.tags) == (job_id, {"text": text}, (name,))
    assert {stored.name, stored.queue, stored.unique_key, stored.limit_key} == {name}

    backend, now = app._app_context.engine.backend, app._app_context.now()
    backend.settle(now, 10)
    request = ClaimRequest(1, 1, 5, [QueueQuota(name, 5)], Suspects.NONE)
    [lease] = backend.claim(now, Claimer(name, {name: 1}), request).leases
    assert (lease.id, lease.name, lease.queue) == (job_id, name, name)
    assert json.loads(lease.payload) == {"text": text}
    assert backend.reap(now + 1, 10, None) == 1


@given(any_text, st.integers(1, 12))
def test_a_name_is_accepted_exactly_when_both_stores_can_keep_it(text, copies):
    name = text * copies
    unstorable = any(each == "\0" or "\ud800" <= each <= "\udfff" for each in name)
    if name and not unstorable and len(name.encode()) <= 255:
        assert Strict(name).queues == (name,)
    else:
        with pytest.raises(ValueError, match="empty|cannot be stored|at most 255"):
            Strict(name)


@settings(max_examples=25)
@given(st.text(min_size=1), st.integers(-1, 1))
def test_a_payload_is_refused_exactly_when_its_bytes_pass_the_bound(text, spare):
    size = len(json.dumps({"text": text}, ensure_ascii=False, separators=(",", ":")).encode())
    with SQLiteStore(":memory:", bounds=Bounds(max_payload_bytes=size + spare)) as store:
        app = App(store)
        status = app.job("echo")(echo).enqueue(text).status
        assert status is (EnqueueStatus.PAYLOAD_TOO_LARGE if spare < 0 else EnqueueStatus.OK)
        assert len(app.monitor.jobs()) == (spare >= 0)


@given(st.text(), st.integers(-1, 1))
def test_an_output_is_refused_exactly_when_its_bytes_pass_the_bound(text, spare):
    size = len(json.dumps(text, ensure_ascii=False).encode())
    bounds = Bounds(max_output_bytes=size + spare)
    if spare >= 0:
        assert json.loads(encode_output(7, text, bounds)) == text
        return
    with pytest.raises(JobOutputTooLarge) as refusal:
        encode_output(7, text, bounds)
    assert refusal.value.args == (7, size, size - 1)


@given(st.lists(names, max_size=3), st.integers(58, 66))
def test_tags_are_refused_exactly_when_there_are_more_than_64_different_ones(
    memory_app, repeated, count
):
    job = App(memory_app.store).job("echo")(echo)
    tags = [*repeated, *map("tag {}".format, range(count)), *repeated]
    if len(set(tags)) <= 64:
        assert set(memory_app.monitor.job(job.using(tags=tags).enqueue("")).tags) == set(tags)
    else:
        with pytest.raises(InvalidArguments, match="at most 64 tags"):
            job.using(tags=tags)


@settings(max_examples=150)
@given(any_text.map(lambda text: text.replace("\n", " ")), any_text, st.integers(1, 200))
def test_failure_detail_fits_its_bound_is_storable_and_keeps_its_first_line(line, frames, bound):
    whole = truncate(f"{line}\n{frames}", 10_000)
    kept = truncate(f"{line}\n{frames}", bound)
    assert len(kept.encode()) <= bound
    assert "\0" not in kept
    if len(whole.encode()) <= bound:
        assert kept == whole
        return
    head, _, tail = kept.partition("\n[...]\n")
    whole_line = whole.partition("\n")[0]
    assert whole_line.startswith(head)
    assert head == whole_line or len(head.encode()) > bound - 4
    assert whole.endswith(tail)
