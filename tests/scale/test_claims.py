"""A claim does the same work in a queue of ten times the size, whatever the queue holds."""

import pytest

from support.backlogs import SITUATIONS, Backlog, Situation

# A fair queue sets aside keys with nothing due 32 at a time, and any remainder costs a look each.
SIZE = 10 * 32
# An index may gain a level, which every look into it pays for.
ALLOWED = {"rows": 1.1, "instructions": 1.1, "buffers": 1.2}


def growth(store, meter, situation):
    """The units in which the claim costs more at ten times the size, with both figures."""
    backlog, costs = Backlog(store, situation), []
    for size in (SIZE, 10 * SIZE):
        backlog.grow(size)
        backlog.measure(meter.cost_of)  # The first claim also reads the schema and makes plans.
        meter.vacuum()
        costs.append(backlog.measure(meter.cost_of))
    small, large = costs
    assert all(large.values())
    return {x: (small[x], large[x]) for x in small if large[x] > ALLOWED[x] * small[x]}


@pytest.mark.parametrize("name", SITUATIONS)
def test_a_claim_costs_the_same_at_ten_times_the_size(metered, name):
    assert growth(*metered, SITUATIONS[name]) == {}


def test_a_claim_that_steps_over_every_job_is_noticed(metered):
    """No index knows which wire names a worker has."""
    unknown = Situation("jobs of another name", lambda n: {"name": "other"}, held=True)

    assert growth(*metered, unknown).keys() & {"rows", "instructions"}
