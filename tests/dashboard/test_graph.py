"""Laying out workflows, and sharing readings among open pages."""

import random
from itertools import combinations

import pytest

from backwave import JobState
from backwave.dashboard import graph, recent
from backwave.monitor import StepInfo

SHAPES = {
    "chain": lambda n, rng: [n - 1],
    "fan": lambda n, rng: [1] * (n > 1),
    "apart": lambda n, rng: [],
    "tree": lambda n, rng: [n // 2],
    "tangle": lambda n, rng: [rng.randrange(n) for _ in range(3)],
}


def step(job_id, parents, name="job", state=JobState.SUCCEEDED):
    return StepInfo(job_id, name, "default", state, tuple(parents))


def drawn_parents(box):
    return {x for s in box.sources for x in ([s] if s.steps else drawn_parents(s))}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("size", "names"), [(1, 1), (9, 3), (10_000, 1), (10_000, 500)])
def test_any_workflow_fits_with_each_step_once_and_exactly_its_edges(shape, size, names):
    rng = random.Random(size)
    steps = [step(n, SHAPES[shape](n, rng), f"job-{n % names}") for n in range(1, size + 1)]
    boxes = graph.lay_out(steps).boxes

    assert len(boxes) <= graph.MAX_COLUMNS * graph.MAX_ROWS
    assert sorted(each.id for box in boxes for each in box.steps) == [*range(1, size + 1)]
    for one, other in combinations(boxes, 2):
        assert abs(one.x - other.x) > graph.WIDTH or abs(one.y - other.y) > graph.HEIGHT
    box_of = {each.id: box for box in boxes for each in box.steps}
    for box in boxes:
        parents = {box_of[parent] for each in box.steps for parent in each.parents if parent}
        assert all(parent.column <= box.column for parent in parents)
        assert drawn_parents(box) == {parent for parent in parents if parent.column < box.column}


def test_a_small_workflow_has_a_box_for_each_step():
    drawn = graph.lay_out([step(1, []), step(2, [1]), step(3, [1]), step(4, [2, 3])])
    assert [(box.column, len(box.steps)) for box in drawn.boxes] == [(0, 1), (1, 1), (1, 1), (2, 1)]
    assert len(drawn.edges) == 4


def test_one_failure_among_thousands_colours_their_box():
    steps = [*(step(n, []) for n in range(1, 5_000)), step(5_000, [], state=JobState.DEAD_LETTERED)]
    [box] = graph.lay_out(steps).boxes
    assert [*box.counts.items()] == [(JobState.DEAD_LETTERED, 1), (JobState.SUCCEEDED, 4_999)]


def test_refreshes_share_a_reading_for_as_long_as_its_cost_deserves():
    now, readings = 0.0, 0

    def half_a_second():
        nonlocal now, readings
        now, readings = now + 0.5, readings + 1
        return readings

    shared = recent.Recent(lambda: now)
    assert shared.read(half_a_second, fresh=False) == 1
    now += 0.5 * recent.REUSE_FACTOR - 0.1
    assert shared.read(half_a_second, fresh=False) == 1
    now += 0.2
    assert shared.read(half_a_second, fresh=False) == 2
    assert shared.read(half_a_second, fresh=True) == 3
    shared.forget()
    assert shared.read(half_a_second, fresh=False) == 4


def test_a_reading_that_a_change_overtook_is_not_shared():
    ticks, values = iter(range(100)), iter(["before", "after"])
    shared = recent.Recent(lambda: next(ticks))

    def overtaken():
        shared.forget()
        return next(values)

    assert [shared.read(overtaken, fresh=False) for _ in range(2)] == ["before", "after"]
