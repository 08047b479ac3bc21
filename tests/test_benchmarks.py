"""The benchmarks' own checks can fail, and the harness still fits the API. Nothing is timed."""

import asyncio
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from benchmarks import claims, report, runs, scenarios, shards, shared_file, upgrade
from benchmarks.case import FAN, KEYS, Case, RunFailed
from benchmarks.durable import runs as durable
from benchmarks.isolation import runs as isolation
from benchmarks.level import Sample, faults
from benchmarks.libraries import load
from benchmarks.tally import Tally


def tallied(jobs, order):
    tally = Tally(jobs)
    handler = tally.handler()
    for n in order:
        handler(n)
    return tally


@pytest.mark.parametrize(
    ("shape", "jobs", "order", "complaint"),
    [
        ("independent", 3, [0, 2], "1 of 3 jobs did not run exactly once"),
        ("independent", 3, [0, 1, 1, 2], "1 of 3 jobs did not run exactly once"),
        ("ordered", KEYS + 1, [*[*range(1, KEYS + 1)][::-1], 0], "overtook"),
        ("fan-in", FAN, range(FAN)[::-1], "before one of its parents"),
    ],
)
def test_a_lost_repeated_or_early_job_fails_the_run(shape, jobs, order, complaint):
    tallied(jobs, range(jobs)).verify(shape)
    with pytest.raises(RunFailed, match=complaint):
        tallied(jobs, order).verify(shape)


def soak(
    rate=lambda i: 1000,
    backlog=lambda i: 5,
    memory=lambda i: 50,
    table=lambda i: 40,
    p99=lambda i: 90,
):
    samples = [
        Sample(rate(i), backlog(i), memory(i), {"live": table(i)}, 20, p99(i)) for i in range(30)
    ]
    return faults(samples, 1000)


def test_a_soak_may_warm_up_and_follow_the_vacuum():
    assert soak(memory=lambda i: 40 + min(i, 10), table=lambda i: 20 + 10 * (i % 3)) == []


@pytest.mark.parametrize(
    ("drift", "complaint"),
    [
        ({"rate": lambda i: 1000 - 3 * i}, "throughput"),
        ({"backlog": lambda i: 500 * i}, "backlog"),
        ({"p99": lambda i: 10 * i}, "latency"),
        ({"memory": lambda i: 50 + i}, "memory"),
        ({"table": lambda i: 5 + i}, "table live"),
    ],
)
def test_a_soak_that_drifts_fails(drift, complaint):
    [fault] = soak(**drift)
    assert complaint in fault


def test_a_ratio_above_one_favours_backwave_whichever_way_the_figure_points():
    rows = {row.figure: row for row in scenarios.rows()}
    assert rows["rate"].ratio(30, 10) == rows["p99"].ratio(10, 30) == 3


def test_a_failed_run_is_in_the_table_and_not_in_the_chart():
    results = [
        report.Result("drain", "a <b>", "jobs/s", 3000, "pgqueuer", 1000, 3),
        report.Result("bulk", "bulk", "jobs/s", None, "pgqueuer", 1000, None),
    ]
    assert "failed" in report.table(results).splitlines()[-1]
    chart = ElementTree.fromstring(report.chart(results))
    ours, theirs = (float(bar.get("width")) for bar in chart.iterfind("{*}rect"))
    assert ours / theirs == pytest.approx(3, rel=0.01)


def test_a_drain_runs_through_the_harness(pg_server):
    figures = runs.drain(pg_server, Case(jobs=2 * FAN, shape="fan-in"))
    assert figures["rate"] > 0
    assert figures["drain_wal"] > 0


def test_a_partial_drain_runs_through_the_harness(pg_server):
    case = Case(store="sqlite", jobs=2 * FAN, timed=FAN, shape="fair, a key each")
    assert runs.partial_drain(pg_server, case)["rate"] > 0


def test_a_partial_drain_can_tell_a_repeated_job_from_one_that_waits():
    assert [tallied(4, order).repeated() for order in ([0, 2], [0, 2, 2])] == [0, 1]


@pytest.mark.parametrize(
    ("shape", "first_ten"),
    [
        ("independent", range(10)),
        ("priorities", range(6, 70, 7)),
        ("fair", range(0, 100, 10)),
        ("fair, a key each", [0, 1, *range(10, 18)]),
    ],
)
def test_a_shape_decides_the_order_of_a_drain(tmp_path, shape, first_ten):
    case = Case(store="sqlite", jobs=100, shape=shape, tuned=False)
    library, ran = load(f"sqlite:///{tmp_path}/jobs.db", case), []
    library.handler = ran.append
    with library.app.store:
        asyncio.run(library.install())
        asyncio.run(library.enqueue_many(range(case.jobs)))
        library.app.run(burst=True)
    assert ran[:10] == [*first_ten]


@pytest.mark.parametrize("store", ["postgres", "sqlite"])
def test_a_claim_runs_through_the_harness(pg_server, monkeypatch, store):
    monkeypatch.setattr(claims, "CLAIMS", 2)
    assert claims.one_claim(pg_server, Case(store=store, jobs=20, situation="budget"))["claim"] > 0


def test_steps_run_through_the_harness(pg_server):
    assert durable.steps(pg_server, Case(jobs=3, plain=True))["steps"] > 0


def test_a_copy_of_a_waiting_job_can_be_woken(pg_server):
    assert (
        durable.beside_waiting(pg_server, Case(jobs=20, waiting=3), idle_seconds=0.01)["rate"] > 0
    )


def test_a_gather_runs_through_the_harness(pg_server):
    assert durable.gather(pg_server, Case(store="sqlite", jobs=5))["rate"] > 0


def test_shards_drain_through_the_harness(pg_server):
    assert shards.drain(pg_server, Case(jobs=20, shards=2, tuned=False))["rate"] > 0


def test_idle_shards_run_through_the_harness():
    figures = shards.idle("", Case(shards=2, in_schemas=True, tuned=False), seconds=0.01)
    assert figures["connections"] > 0


def test_isolated_jobs_run_through_the_harness(pg_server):
    assert isolation.drain(pg_server, Case(jobs=50, children=1))["rate"] > 0


@pytest.mark.parametrize("enqueues", [False, True])
def test_writes_beside_a_drain_run_through_the_harness(enqueues):
    case = Case(store="sqlite", jobs=FAN, tuned=False)
    assert shared_file.writes_beside_drain("", case, enqueues=enqueues)["wait"] > 0


def test_each_comparison_with_the_release_differs_in_nothing_else():
    rows = [row for row in scenarios.rows() if row.scenario == "release"]
    assert {row.ours.case.store for row in rows} == {"postgres", "sqlite"}
    assert "key-limited" in {row.ours.case.shape for row in rows}
    for row in rows:
        assert row.ours.case.library == "backwave"
        assert row.theirs == replace(row.ours, case=replace(row.ours.case, library="release"))


def test_an_upgrade_runs_through_the_harness(pg_server, monkeypatch):
    monkeypatch.setattr(upgrade, "MARGIN", 0)
    figures = upgrade.measure(pg_server, upgrade.SCENARIOS["enqueued"], 300, 100, held_for=0.1)
    assert figures["enqueues"] > 0
