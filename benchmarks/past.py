"""Fills a store with finished jobs by SQL, as running millions of them would take too long.

Of the jobs, 1% are dead letters with 7 errors that each name an order, 20% have a tag, and 1% are
steps of workflows. They have 21 names in 5 queues, and finished evenly over the last 12 hours.
"""

import sqlite3
import time
from contextlib import closing

import psycopg

LARGE_WORKFLOW = 10_000
DEAD_EVERY = 101
SPAN = 12 * 3_600 * 1_000_000

_ROWS = """
    (SELECT n, workflow_id, CASE WHEN n > workflow_id THEN workflow_id END AS parent,
        {now} - {span} + n * ({span} / {jobs}) AS at,
        CASE WHEN n <= 100 THEN 'retired' ELSE 'job-' || (n % 20) END AS name,
        'queue-' || (n % 5) AS queue,
        CASE n % 10 WHEN 3 THEN 'customer:' || (n / 10 % 1000) WHEN 7 THEN 'bulk' END AS tag,
        CASE WHEN n % {dead} = 0 THEN 'dead_lettered' WHEN n % 503 = 0 THEN 'cancelled'
            ELSE 'succeeded' END AS state,
        CASE WHEN n % {dead} = 0 THEN
            'ValueError: order ' || n || ' has fault '
                || substr('abcdefg', CAST(n % 7 + 1 AS integer), 1)
        END AS error
    FROM (
        SELECT n, CASE WHEN n >= {large} THEN {large} WHEN (n - 1) % 1000 < 10
            THEN n - (n - 1) % 1000 END AS workflow_id
        FROM {numbers}
    ) numbered) past
"""

_FILL = """
    INSERT INTO backwave.jobs
        (id, enqueued_at, name, queue, payload, tags, parents, workflow_id, workflow)
    SELECT n, at, name, queue, '{{"n":' || n || '}}',
        CASE WHEN tag IS NOT NULL THEN {tags} END, CASE WHEN parent IS NOT NULL THEN {parents} END,
        workflow_id, CASE WHEN workflow_id IS NOT NULL THEN 'import' END
    FROM {rows};

    INSERT INTO backwave.finished
        (id, finished_at, due_at, state, attempt, failures, name, queue, started_at, error, history)
    SELECT n, at + 2000, at, {state}, 1, CAST(error IS NOT NULL AS integer), name, queue, at + 1000,
        error, {history}
    FROM {rows};

    INSERT INTO backwave.tags (tag, job_id, name, queue)
    SELECT tag, n, name, queue FROM {rows} WHERE tag IS NOT NULL;

    INSERT INTO backwave.edges SELECT parent, n, true FROM {rows} WHERE parent IS NOT NULL;

    INSERT INTO backwave.totals
    SELECT name, queue, state, count(*) FROM backwave.finished GROUP BY name, queue, state;

    INSERT INTO backwave.minutes
    SELECT finished_at - finished_at % 60000000, queue,
        count(*) FILTER (WHERE state = 'succeeded'),
        count(*) FILTER (WHERE state = 'dead_lettered'),
        count(*) FILTER (WHERE state = 'cancelled'), count(*), sum(failures), count(*)
    FROM backwave.finished GROUP BY 1, 2;
"""

_POSTGRES = {
    "tags": "ARRAY[tag]",
    "parents": "ARRAY[parent]",
    "state": "state::backwave.job_state",
    "history": """ARRAY[
        (at, 'pending', 0, NULL, NULL), (at + 1000, 'leased', 1, NULL, NULL),
        (at + 2000, state::backwave.job_state, 1, NULL, error)
    ]::backwave.transition[]""",
}
_SQLITE = {
    "tags": "json_array(tag)",
    "parents": "json_array(parent)",
    "state": "state",
    "history": """json_array(
        json_array(at, 'pending', 0, NULL, NULL), json_array(at + 1000, 'leased', 1, NULL, NULL),
        json_array(at + 2000, state, 1, NULL, error)
    )""",
}


def large_workflow(jobs: int) -> int:
    """The id of the workflow that the newest jobs are steps of."""
    return jobs - min(LARGE_WORKFLOW, jobs // 10) + 1


def fill(url: str, jobs: int) -> None:
    """Give an empty, migrated store the finished jobs 1 to `jobs`."""

    def script(numbers: str, dialect: dict[str, str]) -> str:
        now, large = time.time_ns() // 1_000, large_workflow(jobs)
        rows = _ROWS.format(
            now=now, span=SPAN, jobs=jobs, dead=DEAD_EVERY, large=large, numbers=numbers
        )
        return _FILL.format(rows=rows, **dialect)

    if url.startswith("sqlite:///"):
        numbers = (
            f"(WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT {jobs}) "
            "SELECT n FROM s)"
        )
        sql = script(numbers, _SQLITE).replace("backwave.", "backwave_")
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(f"{sql} UPDATE backwave_job_ids SET last = {jobs};")
    else:
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(script(f"generate_series(1::bigint, {jobs}) n", _POSTGRES))
            connection.execute("SELECT setval('backwave.job_ids', %s)", [jobs])


def vacuum(url: str) -> None:
    """As autovacuum would have, over those hours."""
    if not url.startswith("sqlite:///"):
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")
