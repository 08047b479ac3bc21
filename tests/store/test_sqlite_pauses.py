"""A busy worker leaves SQLite's write lock free when a waiting writer will try for it."""

import bisect
import itertools
import random
import time
from types import SimpleNamespace

import pytest

from backwave.sqlite import connections
from backwave.sqlite.pauses import Pauses

TRIES = [*itertools.accumulate(ms / 1_000 for ms in (0, 1, 2, 5, 10, 15, 20, 25))]
"""When SQLite's busy handler tries in its first 100 ms."""


def held_spans(lengths, workers=1, gap=0.00005):
    """When the lock is held, over five seconds of workers that always have more to write."""
    chance, spans, free_at = random.Random(1), [], 0.0
    pauses = [Pauses() for _ in range(workers)]
    wakes = [100 + chance.random() / 10 for _ in pauses]
    while (now := min(wakes)) < 105:
        worker = wakes.index(now)
        if pause := pauses[worker].before_write(now):
            wakes[worker] = now + pause + 0.0001
        elif now < free_at:
            pauses[worker].found_held(now)
            wakes[worker] = now + chance.uniform(0.0003, 0.002)
        else:
            spans.append((now, free_at := now + chance.uniform(*lengths)))
            pauses[worker].held(now, free_at)
            wakes[worker] = free_at + gap
    return spans


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("lengths", [(0.0002, 0.001), (0.001, 0.005), (0.005, 0.015)])
def test_a_writer_gets_in_whenever_it_comes_and_most_time_is_left_for_work(lengths, workers):
    spans = held_spans(lengths, workers)

    def is_free(at):
        return spans[bisect.bisect(spans, (at,)) - 1][1] < at

    arrivals = [101 + n / 5_000 for n in range(15_000)]
    assert [at for at in arrivals if not any(is_free(at + wait) for wait in TRIES)] == []
    assert sum(end - start for start, end in spans) > 0.5 * 5


def test_a_worker_with_time_to_spare_never_waits():
    spans = held_spans((0.001, 0.002), gap=0.004)
    assert max(after[0] - before[1] for before, after in itertools.pairwise(spans)) < 0.0041


def test_only_a_file_with_other_tables_is_paused_for_and_no_enqueue_pauses(rigs, monkeypatch):
    rig, clock, slept = rigs("sqlite"), SimpleNamespace(now=time.perf_counter() + 60), []

    def perf_counter():
        clock.now += 0.001
        return clock.now

    def sleep(seconds):
        slept.append(seconds)
        clock.now += seconds

    fake = SimpleNamespace(perf_counter=perf_counter, sleep=sleep, monotonic=time.monotonic)
    monkeypatch.setattr(connections, "time", fake)

    def drain():
        while leases := rig.claim(1):
            rig.report(leases)

    rig.add_many(50)
    drain()
    rig.connect().executescript("CREATE TABLE orders (id)")
    for _ in range(50):
        rig.add()
    assert slept == []
    drain()
    assert slept
