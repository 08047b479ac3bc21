"""No call on SQLite costs more as the tables grow."""

import re

import pytest

from backwave.core.instants import DAY
from backwave.core.records import Subscription
from backwave.core.states import JobState
from backwave.sqlite import (
    claiming,
    durable,
    enqueueing,
    moves,
    observers,
    operating,
    outcomes,
    schedules,
    settings,
    settling,
    sweeping,
    upkeep,
)
from backwave.sqlite.claiming import backlog, spending
from tests.scale.meters import instructions

TOPICS = (
    backlog,
    durable,
    spending,
    settings,
    claiming,
    enqueueing,
    moves,
    observers,
    operating,
    outcomes,
    schedules,
    settling,
    sweeping,
    upkeep,
)
STATEMENTS = {
    f"{topic.__name__}.{name}": statement.sql
    for topic in TOPICS
    for name, statement in vars(topic.sql).items()
    if "backwave_" in statement.sql and not re.search("sqlite_|VIEW", statement.sql)
}
# A handful of rows, rows that are read from the head up to a limit, and the running jobs.
MAY_BE_SCANNED = re.compile(
    "job_ids|crashes|observers|workers|unsettled_|INDEX backwave_(live_leased|ranked_last_chance)"
)


@pytest.fixture
def rig(rigs):
    return rigs("sqlite")


def faults(connection, sql):
    tables = {alias: table for table, alias in re.findall(r"(backwave_\w+) ([a-z]+)\b", sql)}
    for *_, step in connection.execute(f"EXPLAIN QUERY PLAN {sql}", [None] * sql.count("?")):
        found = re.match(r"(?:SCAN|BLOOM FILTER ON) (?:TABLE )?(\w+)(.*)", step)
        scanned = found and tables.get(found[1], found[1]) + found[2]
        if scanned and scanned.startswith("backwave_") and not MAY_BE_SCANNED.search(scanned):
            yield step
        if "AUTOMATIC" in step or ("FOR ORDER BY" in step and "LIMIT" in sql):
            yield step


def bad_plans(connection):
    plans = {name: list(faults(connection, sql)) for name, sql in STATEMENTS.items()}
    return {name: steps for name, steps in plans.items() if steps}


def lifecycle(rig):
    parent = rig.leased(tags=("t",), unique_key="u", order_key="o", limit_key="free")
    rig.add(parents=(parent.id,), idempotency_key=f"after {parent.id}", idempotency_ttl=0)
    rig.heartbeat([parent])
    rig.expire()
    rig.fail(rig.claim())
    rig.bury(rig.claim())
    rig.retry(parent.id)
    for _ in range(2):
        rig.settle()
        rig.report(rig.claim())
    assert rig.purge() == 2
    rig.tidy()


def steps_of(rig, action):
    """How many instructions SQLite runs for the store's own connections."""
    action(rig)  # Each connection reads the schema once.
    with instructions(rig.backend) as steps:
        action(rig)
    return len(steps)


def test_no_statement_scans_or_sorts_a_table_that_grows(rig):
    assert bad_plans(rig.connect()) == {}


def test_tidy_undoes_an_analyze_of_nearly_empty_tables_and_only_of_ours(rig):
    rig.add(parents=(rig.add(order_key="k"),))
    theirs = rig.connect()
    theirs.executescript("CREATE TABLE orders (id); INSERT INTO orders VALUES (1); ANALYZE")
    assert bad_plans(theirs) != {}
    rig.tidy()
    assert theirs.execute("SELECT tbl FROM sqlite_stat1").fetchall() == [("orders",)]
    assert bad_plans(rig.connect()) == {}


@pytest.mark.parametrize("analyzed", [False, True])
def test_a_jobs_life_takes_the_same_work_beside_thousands_of_others(rig, analyzed):
    rig.backend.subscribe([Subscription("o", tuple(JobState))])
    rig.rule(key_limit=1)
    rig.add(parents=(rig.add(queue="other", order_key="k", unique_key="k"),), queue="other")
    rig.settle()
    alone = steps_of(rig, lifecycle)
    if analyzed:
        rig.connect().executescript("ANALYZE")
        rig.store.close()
        rig.add(queue="other")  # The new connection has now read the statistics.
        rig.tidy()

    crowd = rig.add_many(2_000, queue="other", tags=("t",), order_key="o")
    rig.add_many(2_000, parents=(crowd[-1],))
    rig.add_many(2_000, delay=DAY)
    rig.admit(*(rig.run(queue="other", idempotency_key=str(n)) for n in range(2_000)))
    rig.cancel(*crowd[:1_000])
    rig.settle()
    assert steps_of(rig, lifecycle) < alone * 1.1
