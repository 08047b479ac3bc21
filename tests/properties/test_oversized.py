import itertools
import json
from pathlib import Path

import pytest

from backwave import EnqueueStatus, InvalidArguments


def test_monstrous_values_are_refused_in_little_memory_and_crash_nothing(processes):
    process = processes.python(Path(__file__).with_name("monsters.py"))
    assert process.wait() == 0
    report = json.loads(process.output.splitlines()[-1])
    assert report["stored"] == 1
    for monster, uses in report["refusals"].items():
        too_large = {}
        if not monster.startswith(("deep", "circular")):
            too_large = {"argument": "PAYLOAD_TOO_LARGE", "output": "JobOutputTooLarge"}
        for use, (refusal, peak) in uses.items():
            assert refusal == too_large.get(use, "InvalidArguments"), (monster, use)
            copied_to_count = (monster, use) == ("long text", "tags") or "ceiling" in monster
            assert peak < (48 if copied_to_count else 1) * 2**20, (monster, use)


def test_a_value_that_shares_its_parts_is_stored_if_it_fits(memory_app):
    @memory_app.job("grid")
    def grid(rows: list[list[int]]): ...

    rows = [[0] * 100] * 100
    assert memory_app.monitor.job(grid.enqueue(rows)).arguments == {"rows": rows}


def test_a_call_too_large_to_encode_is_refused_alone(memory_app):
    @memory_app.job("grid")
    def grid(rows: list[list[int]]): ...

    calls = [grid.prepare(rows) for rows in ([], [[0] * 10_000] * 100_000, [])]
    statuses = [result.status for result in memory_app.enqueue_many(calls)]
    assert statuses == [EnqueueStatus.OK, EnqueueStatus.PAYLOAD_TOO_LARGE, EnqueueStatus.OK]


@pytest.mark.parametrize(("option", "item"), [("tags", "a"), ("after", 1)])
def test_an_option_with_no_end_is_refused(memory_app, option, item):
    with pytest.raises(InvalidArguments, match=option):
        memory_app.job("nothing")(lambda: None).using(**{option: itertools.repeat(item)})
