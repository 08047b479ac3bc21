"""Every way to a page gives what a plain filter over all the jobs would."""

import itertools
import random

import psycopg
import pytest

from backwave import App, JobState, PostgresStore
from backwave.postgres.reader import PostgresReader
from backwave.store import reader

QUEUES = ("emails", "billing", "bulk")
ERRORS = ("A", "B", None)


def fill(shop):
    chance = random.Random(7)
    parent = shop.add(delay=3_600)
    for _ in range(3):
        shop.app.enqueue_many(
            chance.choice((shop.email, shop.charge))
            .using(
                queue=chance.choice(QUEUES),
                tags=["common"] * (chance.random() < 0.7) + ["rare"] * (chance.random() < 0.1),
                after=parent if chance.random() < 0.1 else None,
                delay=3_600 * (chance.random() < 0.2),
            )
            .prepare()
            for _ in range(40)
        )
        shop.fold()
        claimed = [job_id for queue in QUEUES for job_id in shop.claim(queue=queue)]
        chance.shuffle(claimed)
        shop.succeed(claimed[:10])
        for n, error in enumerate(ERRORS):
            shop.kill(claimed[10 + 3 * n : 13 + 3 * n], error)
        shop.fail(claimed[19:22])
        for job_id in claimed[19:21]:
            shop.admin.cancel(job_id)
    return [shop.monitor.job(job_id) for job_id in range(parent + 120, parent - 1, -1)]


def test_any_filter_pages_through_exactly_the_matching_jobs(shop, monkeypatch):
    monkeypatch.setattr(reader, "FIRST_WINDOW", 4)  # So that a tag spans several windows.
    jobs = fill(shop)
    assert {job.state for job in jobs} == set(JobState)

    states = [(state, None) for state in (None, *JobState)] + [(None, "A"), (None, "")]
    for (state, error), queue, name, tag in itertools.product(
        states, (None, "bulk"), (None, "charge"), (None, "common", "rare")
    ):
        expected = [
            job.id
            for job in jobs
            if state in (None, job.state)
            and queue in (None, job.queue)
            and name in (None, job.name)
            and tag in (None, *job.tags)
            and (error is None or (job.state == "dead_lettered" and (job.error or "") == error))
        ]
        found = []
        for limit in (2, 5, 200):
            before = found[-1] if found else None
            page = shop.monitor.jobs(state, queue, name, tag, limit, before, error=error)
            assert len(page) == min(limit, len(expected) - len(found))
            found += [job.id for job in page]
        assert found == expected, (state, queue, name, tag, error)


LOAD = """
    INSERT INTO backwave.jobs (id, enqueued_at, name, queue, payload)
    SELECT n, 0, 'job' || n % 3, 'queue' || n % 2, '{}' FROM generate_series(1, 20000) n;
    INSERT INTO backwave.finished
        (id, finished_at, due_at, state, attempt, failures, name, queue, history)
    SELECT id, id, 0, CAST(CASE id % 13 WHEN 0 THEN 'cancelled' ELSE 'succeeded' END
        AS backwave.job_state), 1, 0, name, queue, '{}' FROM backwave.jobs;
    INSERT INTO backwave.totals
    SELECT name, queue, state, count(*) FROM backwave.finished GROUP BY 1, 2, 3;
    INSERT INTO backwave.tags SELECT 'all', id, name, queue FROM backwave.jobs;
"""


def rows_read(plan):
    own = (plan["Actual Rows"] + plan.get("Rows Removed by Filter", 0)) * plan["Actual Loops"]
    return max([own, *map(rows_read, plan.get("Plans", ()))])


@pytest.mark.parametrize("stale", [True, False])
def test_no_call_reads_all_the_finished_jobs(pg_dsn, monkeypatch, stale):
    query, read = PostgresReader._query, []

    def explained(self, sql, values, scan):
        [([plan],)] = query(self, f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}", values, scan)
        read.append((rows_read(plan["Plan"]), sql))
        return query(self, sql, values, scan)

    with PostgresStore(pg_dsn, auto_migrate=True) as store, psycopg.connect(pg_dsn) as connection:
        monitor = App(store).monitor
        monitor.counts()
        connection.execute(f"ANALYZE; {LOAD}" if stale else f"{LOAD} ANALYZE")
        connection.commit()
        monkeypatch.setattr(PostgresReader, "_query", explained)
        for state, queue, name, tag in itertools.product(
            (None, "succeeded", "cancelled", "pending"),
            (None, "queue1"),
            (None, "job2"),
            (None, "all"),
        ):
            monitor.jobs(state, queue, name, tag, before=15_000)
        for call in ("counts", "queues", "known", "errors", "activity", "workflows", "workers"):
            getattr(monitor, call)()
        monitor.jobs(error="E"), monitor.jobs(name="other"), monitor.history(7), monitor.steps(7)
    most, sql = max(read)
    assert most < 4_000, sql


def test_the_readers_planner_settings_end_with_its_statement(pg_dsn):
    with PostgresStore(pg_dsn, auto_migrate=True, pool_size=1) as store:
        App(store).monitor.jobs()
        changed = "SELECT name FROM pg_settings WHERE source = 'session'"
        assert store._engine.backend.database.query(changed) == []
