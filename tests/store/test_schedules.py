import pytest
from msgspec.structs import replace

from backwave.store.rows import Batch, ScheduleChange, ScheduleRow
from tests.store.rig import START, ids


def new(name, next_at=START, in_code=False):
    row = ScheduleRow(name, 0, '{"cron": "* * * * *"}', in_code, False, 10, next_at, "[]")
    return ScheduleChange(row, 0)


def tick(rig, row, jobs=1):
    moved = replace(row, passed=row.passed + 1)
    return ScheduleChange(moved, row.passed, Batch([rig.run(jobs)], jobs) if jobs else None)


def save(rig, *changes):
    return rig.backend.save_schedules(rig.now, list(changes))


def stored(rig, name="s"):
    (row,) = rig.backend.schedules([name])
    return row


def test_a_schedule_is_created_once_and_read_back_as_it_was_given(rig):
    assert save(rig, new("s")) == {"s": []}
    assert save(rig, new("s", next_at=None)) == {}
    assert rig.backend.schedules(["s", "missing"]) == [replace(new("s").row, revision=1)]


def test_of_two_writers_of_one_tick_only_the_first_enqueues(rig):
    save(rig, new("s"), new("t"))
    change = tick(rig, stored(rig), jobs=2)
    first = save(rig, change)
    second = save(rig, change, tick(rig, stored(rig, "t")))
    assert list(second) == ["t"]
    assert ids(rig.claim()) == first["s"] + second["t"]
    assert (stored(rig).revision, stored(rig).passed) == (2, 11)


@pytest.mark.parametrize("differs", ["revision", "passed"])
def test_a_change_is_refused_if_either_part_of_what_was_read_differs(rig, differs):
    save(rig, new("s"))
    row = stored(rig)
    assert save(rig, tick(rig, replace(row, **{differs: getattr(row, differs) + 1}))) == {}
    assert (stored(rig), rig.claim()) == (row, [])


def test_a_deleted_schedule_is_not_brought_back_by_a_late_tick(rig):
    save(rig, new("s"))
    row = stored(rig)
    assert [rig.backend.delete_schedule("s") for _ in range(2)] == [True, False]
    assert save(rig, tick(rig, row)) == {}


def test_a_schedule_remembers_its_last_job_and_whether_that_is_unfinished(rig):
    save(rig, new("s"))
    last = save(rig, tick(rig, stored(rig), jobs=2))["s"][-1]
    save(rig, tick(rig, stored(rig), jobs=0))
    assert (stored(rig).last_job_id, stored(rig).last_job_live) == (last, True)
    rig.cancel(last)
    assert (stored(rig).last_job_id, stored(rig).last_job_live) == (last, False)


def test_the_jobs_of_several_schedules_get_their_ids_in_the_order_of_the_names(rig):
    save(rig, new("a"), new("B"))
    written = save(rig, tick(rig, stored(rig, "a")), tick(rig, stored(rig, "B")))
    assert written["B"] < written["a"]


def test_due_schedules_are_those_made_at_run_time_oldest_first(rig):
    times = {"a": START, "b": START - 1, "c": START, "later": START + 5, "never": None}
    in_code = new("due", START - 9, in_code=True), new("soon", START + 1, in_code=True)
    save(rig, *(new(name, at) for name, at in times.items()), *in_code)
    due, next_at = rig.backend.due_schedules(START, 2)
    assert ([row.name for row in due], next_at) == (["b", "a"], START + 5)
    assert rig.backend.due_schedules(START - 2, 2) == ([], START - 1)


def test_pages_of_schedules_go_by_code_point(rig):
    save(rig, *map(new, ["é", "b", "Z", "a"]))
    pages = [rig.backend.schedule_page(after, 2) for after in ("", "a", "é")]
    assert [[row.name for row in page] for page in pages] == [["Z", "a"], ["b", "é"], []]
