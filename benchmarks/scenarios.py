"""The table that `make bench` fills in: what each row measures, and against what."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from benchmarks import claims, runs, shards, shared_file
from benchmarks.case import FAN, KEY_LIMIT, KEYS, PRIORITIES, TENANTS, Case
from benchmarks.durable import runs as durable
from benchmarks.isolation import runs as isolation
from support.backlogs import SITUATIONS

UNITS = {
    "rate": "jobs/s",
    "held": "%",
    "p50": "ms",
    "p99": "ms",
    "wait": "ms",
    "memory": "MiB",
    "cpu": "µs/job",
    "enqueue_wal": "B/job",
    "drain_wal": "B/job",
    "claim": "µs",
    "steps": "steps/s",
    "step_cpu": "µs/step",
    "server_cpu": "µs/step",
    "idle": "ms/s",
    "server_idle": "ms/s",
    "connections": "connections",
    **dict.fromkeys(("server_bulk", "server_single", "server_run", "server_purge"), "µs/job"),
}


@dataclass(frozen=True)
class Run:
    """One measurement. Rows that name equal runs share it."""

    measure: Callable[[str, Case], runs.Figures]
    case: Case


@dataclass(frozen=True)
class Row:
    """One figure of backwave's, beside the same figure of a peer's."""

    scenario: str
    label: str
    figure: str
    ours: Run
    theirs: Run

    @property
    def peer(self) -> str:
        if self.theirs.case.situation:
            return "a tenth as many"
        if not self.theirs.case.hints:
            return "hints off"
        if self.ours.case.waiting:
            return "none waiting"
        if self.ours.case.shards > 1:
            return "one store"
        if self.theirs.case.isolated == "nothing":
            return "no children"
        library = self.theirs.case.library
        return "independent jobs" if library == "backwave" else library

    def ratio(self, ours: float, theirs: float) -> float | None:
        """How many times better ours is. A run too short for the CPU clock has no ratio."""
        if not (ours and theirs):
            return None
        return ours / theirs if self.figure in ("rate", "held", "steps") else theirs / ours


def rows(scale: float = 1) -> list[Row]:
    """Every row, with `scale` times the usual number of jobs or seconds."""

    def jobs(usual: int) -> int:
        return max(1, round(usual * scale / FAN)) * FAN

    def drain(usual: int, **conditions: Any) -> Run:
        return Run(runs.drain, Case(jobs=jobs(usual), **conditions))

    def enqueue(call: str, **conditions: Any) -> Run:
        return Run(floods[call], Case(**conditions))

    def row(scenario: str, label: str, ours: Run, figure: str = "rate") -> Row:
        if ours.case.shape != "independent":  # The peers lack these, so the cost is shown instead.
            theirs = replace(ours.case, shape="independent")
        else:
            peer = "huey" if ours.case.store == "sqlite" else "pgqueuer"
            theirs = replace(ours.case, library=peer, hints=True, pumps=0)
        label = label.format(jobs=f"{ours.case.jobs:,} jobs")
        return Row(scenario, label, figure, ours, Run(ours.measure, theirs))

    def beside_no_hints(label: str, ours: Run) -> Row:
        return Row(
            "commits", label, "rate", ours, Run(ours.measure, replace(ours.case, hints=False))
        )

    def beside_release(store: str, title: str, tuned: int, untuned: int) -> Iterator[Row]:
        # These share no run with another row, so that each pair is measured back to back.
        drains, flood = partial(runs.drain), partial(runs.enqueue, seconds=1.2 * scale)
        for label, measure, conditions in [
            ("drain, default settings", drains, {"jobs": jobs(untuned), "tuned": False}),
            ("drain, tuned", drains, {"jobs": jobs(tuned)}),
            ("key-limited drain", drains, {"jobs": jobs(20_000), "shape": "key-limited"}),
            ("bulk enqueue", partial(flood, call="bulk"), {}),
            ("single enqueue", partial(flood, call="single"), {}),
            ("32 concurrent callers", partial(flood, call="single"), {"callers": 32}),
        ]:
            pair = (
                Run(measure, Case(each, store, **conditions)) for each in ("backwave", "release")
            )
            yield Row("release", f"{title}: {label}", "rate", *pair)

    def sharing_a_file() -> Iterator[Row]:
        for label, enqueues, conditions in [
            ("default settings", False, {"jobs": jobs(20_000), "tuned": False}),
            ("tuned", False, {"jobs": jobs(100_000)}),
            ("2 workers", False, {"jobs": jobs(20_000), "tuned": False, "processes": 2}),
            ("jobs only", True, {"jobs": jobs(20_000), "tuned": False}),
        ]:
            measure = partial(shared_file.writes_beside_drain, enqueues=enqueues)
            pair = [Run(measure, Case(x, "sqlite", **conditions)) for x in ("backwave", "release")]
            write = "enqueue" if enqueues else "write of the app's"
            yield Row("shared-file", f"SQLite, {label}: slowest {write}", "wait", *pair)
            yield Row("shared-file", f"SQLite, {label}: drain meanwhile", "rate", *pair)

    def beside_plain(title: str, usual: int, **conditions: Any) -> Iterator[Row]:
        def shaped(shape: str) -> Run:
            return drain(usual, shape=shape, **conditions)

        yield row("priority", f"{title}: {PRIORITIES} priorities", shaped("priorities"))
        yield row("fair", f"{title}: fair, {TENANTS} keys", shaped("fair"))
        # So many keys need as many jobs, and running them all would take minutes.
        wide = Case(jobs=jobs(100_000), timed=jobs(usual), shape="fair, a key each", **conditions)
        yield row("fair", f"{title}: fair, {wide.jobs:,} keys", Run(runs.partial_drain, wide))

    def claim_costs(store: str, title: str) -> Iterator[Row]:
        size = jobs(800)
        for name, situation in SITUATIONS.items():
            pair = (
                Run(claims.one_claim, Case(store=store, jobs=each, situation=name))
                for each in (10 * size, size)
            )
            yield Row("claims", f"{title}: claim, {10 * size:,} {situation.label}", "claim", *pair)

    def beside_dbos() -> Iterator[Row]:
        backlog = Case(jobs=max(1, round(2_000 * scale)))
        ours, plain = Run(durable.steps, backlog), Run(durable.steps, replace(backlog, plain=True))
        theirs = Run(durable.fastest_steps, replace(backlog, library="dbos"))
        yield Row("steps", f"{backlog.jobs:,} jobs of {durable.STEPS} steps", "steps", ours, theirs)
        yield Row("steps", "steps in plain def handlers", "steps", plain, theirs)
        yield Row("steps", "steps: worker CPU", "step_cpu", ours, theirs)
        yield Row("steps", "steps: PostgreSQL CPU", "server_cpu", ours, theirs)
        for label, measure, count in [
            ("one step", durable.step_latency, jobs(500)),
            ("signal to resumed job", durable.signal_latency, max(5, round(50 * scale))),
        ]:
            for kind in ("plain", "async"):
                case = Case(jobs=count, plain=kind == "plain")
                pair = Run(measure, case), Run(measure, replace(case, library="dbos"))
                yield Row("steps", f"{label}, {kind}, p50", "p50", *pair)

    def beside_none_waiting() -> Iterator[Row]:
        measure = partial(durable.beside_waiting, idle_seconds=max(1, 5 * scale))
        case = Case(jobs=jobs(100_000), waiting=jobs(1_000_000))
        pair = Run(measure, case), Run(measure, replace(case, waiting=0))
        labels = {"memory": "worker memory", "idle": "idle CPU, with the server's", "rate": "drain"}
        for figure, label in labels.items():
            yield Row("waiting", f"{case.waiting:,} waiting: {label}", figure, *pair)

    def beside_one_store() -> Iterator[Row]:
        for title, usual, tuned in (("default settings", 40_000, False), ("tuned", 100_000, True)):
            pair = [
                Run(shards.drain, Case(jobs=jobs(usual), tuned=tuned, shards=n)) for n in (4, 1)
            ]
            labels = {"rate": "drain", "cpu": "worker CPU", "server_run": "server CPU to run"}
            if tuned:
                labels["server_bulk"] = "server CPU to enqueue in bulk"
                labels["server_single"] = "server CPU to enqueue and commit one"
                labels["server_purge"] = "server CPU to purge and vacuum"
            for figure, label in labels.items():
                yield Row("shards", f"4 shards, {title}: {label}", figure, *pair)
        idle, many = partial(shards.idle, seconds=5 * scale), max(2, round(100 * min(1, scale)))
        labels = {"idle": "worker CPU", "server_idle": "server CPU", "connections": "connections"}
        for kind in ("schemas", "databases"):
            case = Case(tuned=False, shards=many, in_schemas=kind == "schemas")
            pair = [Run(idle, case), Run(idle, Case(tuned=False))]
            for figure, label in (labels | {"memory": "worker memory"}).items():
                yield Row("idle-shards", f"{many} idle {kind}: {label}", figure, *pair)

    def gather(store: str, title: str) -> Row:
        case = Case(store=store, jobs=jobs(100_000))
        label = f"{title}: gather {case.jobs:,} children"
        return Row("gather", label, "rate", Run(durable.gather, case), Run(runs.drain, case))

    def isolated() -> Iterator[Row]:
        def pair(label: str, case: Case, **theirs: Any) -> Row:
            runs = (Run(isolation.drain, each) for each in (case, replace(case, **theirs)))
            return Row("isolation", label.format(case.children), "rate", *runs)

        cores, celery = os.cpu_count() or 1, {"library": "celery", "store": "postgres"}
        no_op, label = Case(jobs=jobs(3_000), children=cores), "isolated no-op jobs, {} children"
        yield pair(label, no_op, **celery)
        yield pair(label, replace(no_op, children=4 * cores), **celery)
        yield pair(f"SQLite: {label}", replace(no_op, store="sqlite"), **celery)
        busy = replace(no_op, jobs=max(cores, round(50 * cores * scale)), loops=1_000_000)
        yield pair("isolated CPU-bound jobs, {} children", busy, library="multiprocessing")
        plain = replace(no_op, jobs=jobs(15_000), isolated="another job")
        yield pair("plain def handlers beside {} idle children", plain, isolated="nothing")

    floods = {
        call: partial(runs.enqueue, call=call, seconds=2 * scale)
        for call in ("single", "bulk", "business")
    }
    latency = Run(runs.latency, Case(jobs=jobs(500), paced=True))
    main, pinned, few = drain(100_000), drain(200_000, old_snapshot=True), drain(20_000)
    many = Run(runs.drain, Case(jobs=10 * few.case.jobs))
    commits = partial(enqueue, "business", processes=2, callers=32)
    far, slow, sqlite = {"round_trip": 0.001}, {"flush": 0.002}, {"store": "sqlite"}
    return [
        row("drain", "drain {jobs}", main),
        row("drain", "worker CPU", main, "cpu"),
        row("drain", "WAL to enqueue", main, "enqueue_wal"),
        row("drain", "WAL to run", main, "drain_wal"),
        row("bulk", "bulk enqueue", enqueue("bulk")),
        row("callers", "32 concurrent callers", enqueue("single", callers=32)),
        row("single", "single enqueue", enqueue("single")),
        row("latency", "latency p50", latency, "p50"),
        row("latency", "latency p99", latency, "p99"),
        row("snapshot", "old snapshot held, {jobs}", pinned),
        row("snapshot", "old snapshot: last tenth's rate over first's", pinned, "held"),
        row("snapshot", "the same, one pump", drain(200_000, old_snapshot=True, pumps=1), "held"),
        row(
            "snapshot",
            "the same, order keys",
            drain(200_000, old_snapshot=True, shape="ordered"),
            "held",
        ),
        row("memory", "worker memory, {jobs}", few, "memory"),
        row("memory", "worker memory, {jobs}", many, "memory"),
        row("defaults", "default settings", drain(20_000, tuned=False)),
        row("plain", "plain def handlers", drain(20_000, plain=True)),
        row("payloads", "1 KiB payloads", drain(20_000, payload=1 << 10)),
        row("payloads", "60 KiB payloads", drain(2_000, payload=60 << 10)),
        row("processes", "1 worker process", drain(50_000)),
        row("processes", "2 worker processes", drain(50_000, processes=2)),
        row("processes", "4 worker processes", drain(50_000, processes=4)),
        row("sqlite", "SQLite: drain", drain(10_000, **sqlite)),
        row("sqlite", "SQLite: drain, plain def handlers", drain(10_000, plain=True, **sqlite)),
        row("sqlite", "SQLite: bulk enqueue", enqueue("bulk", **sqlite)),
        row("sqlite", "SQLite: single enqueue", enqueue("single", plain=True, **sqlite)),
        row("sqlite", "SQLite: single aenqueue", enqueue("single", **sqlite)),
        *sharing_a_file(),
        row("network", "1 ms round trip: drain", drain(20_000, **far)),
        row(
            "network",
            "1 ms round trip: defaults, plain def",
            drain(5_000, tuned=False, plain=True, **far),
        ),
        row("network", "1 ms round trip: 32 callers", enqueue("single", callers=32, **far)),
        row("network", "1 ms round trip: single enqueue", enqueue("single", **far)),
        row("commits", "64 connections commit a row and a job", commits()),
        row("commits", "64 connections, 2 ms flush", commits(**slow)),
        beside_no_hints("64 connections", commits()),
        beside_no_hints("64 connections, 2 ms flush", commits(**slow)),
        beside_no_hints("64 connections, 2 ms flush, a worker", commits(served=True, **slow)),
        row("flow", f"{KEYS} keys, limit {KEY_LIMIT} each", drain(20_000, shape="key-limited")),
        row("flow", f"{KEYS} keys, each in order", drain(20_000, shape="ordered")),
        row("flow", f"fan-in, {FAN - 1} parents a child", drain(20_000, shape="fan-in")),
        *beside_plain("default settings", 15_000, tuned=False),
        *beside_plain("tuned", 60_000),
        *beside_plain("SQLite", 40_000, **sqlite),
        *claim_costs("postgres", "PostgreSQL"),
        *claim_costs("sqlite", "SQLite"),
        *beside_dbos(),
        *isolated(),
        *beside_none_waiting(),
        *beside_one_store(),
        gather("postgres", "PostgreSQL"),
        gather("sqlite", "SQLite"),
        *beside_release("postgres", "PostgreSQL", tuned=80_000, untuned=20_000),
        *beside_release("sqlite", "SQLite", tuned=60_000, untuned=20_000),
    ]
