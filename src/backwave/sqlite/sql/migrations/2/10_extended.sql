-- Every statement must do nothing when it is run again, as a script has no IF. So no table gains a
-- column. New facts go in new tables, which also spares a large file any rewrite.

-- The options that version 1 lacks, as a JSON object. Only the jobs that have any have a row.
CREATE TABLE IF NOT EXISTS backwave_job_options (
    id INTEGER PRIMARY KEY,
    options TEXT NOT NULL
);

-- Such a job waits for its claim here. Its row in `backwave_live` says 'behind' meanwhile, which no
-- worker of version 1 claims. `stage` is its real one: 'ready', 'parked' or 'last_chance'.
CREATE TABLE IF NOT EXISTS backwave_ranked (
    id INTEGER PRIMARY KEY,
    queue TEXT NOT NULL,
    stage TEXT NOT NULL,
    priority INTEGER NOT NULL,
    due_at INTEGER NOT NULL,
    limit_key TEXT,
    name TEXT NOT NULL,
    suspect INTEGER NOT NULL
);

CREATE INDEX IF NOT EXISTS backwave_ranked_ready
ON backwave_ranked (queue, priority DESC, due_at) WHERE stage = 'ready';
CREATE INDEX IF NOT EXISTS backwave_ranked_parked
ON backwave_ranked (queue, limit_key, priority DESC, due_at) WHERE stage = 'parked';
CREATE INDEX IF NOT EXISTS backwave_ranked_last_chance
ON backwave_ranked (queue, priority DESC, due_at) WHERE stage = 'last_chance';

-- Triggers keep the two tables right, because they also bind the processes of version 1.
CREATE TRIGGER IF NOT EXISTS backwave_rank AFTER UPDATE OF stage ON backwave_live
WHEN new.stage IN ('ready', 'last_chance')
    AND EXISTS (SELECT 1 FROM backwave_job_options WHERE id = new.id)
BEGIN
    INSERT OR REPLACE INTO backwave_ranked (id, queue, stage, priority, due_at, limit_key, name, suspect)
    SELECT
        id, new.queue, new.stage, coalesce(json_extract(options, '$.priority'), 0), new.due_at,
        new.limit_key, new.name, new.suspect
    FROM backwave_job_options WHERE id = new.id;
    UPDATE backwave_live SET stage = 'behind' WHERE id = new.id;
END;

-- An operator's retry inserts the live row, and then deletes the finished one.
CREATE TRIGGER IF NOT EXISTS backwave_rank_retried AFTER DELETE ON backwave_finished
WHEN EXISTS (SELECT 1 FROM backwave_job_options WHERE id = old.id)
BEGIN
    UPDATE backwave_live SET stage = stage WHERE id = old.id;
    DELETE FROM backwave_job_options
    WHERE id = old.id AND NOT EXISTS (SELECT 1 FROM backwave_live WHERE id = old.id);
END;

CREATE TRIGGER IF NOT EXISTS backwave_unrank AFTER DELETE ON backwave_live
WHEN old.stage = 'behind'
BEGIN
    DELETE FROM backwave_ranked WHERE id = old.id;
END;

CREATE TRIGGER IF NOT EXISTS backwave_unpark_ranked AFTER UPDATE OF key_limit ON backwave_queues
WHEN new.key_limit IS NULL
BEGIN
    UPDATE backwave_ranked SET stage = 'ready' WHERE stage = 'parked' AND queue = new.name;
END;

CREATE VIEW IF NOT EXISTS backwave_waiting AS
SELECT id, queue, stage, CAST(0 AS INTEGER) AS priority, due_at FROM backwave_live
UNION ALL
SELECT id, queue, stage, priority, due_at FROM backwave_ranked;

CREATE VIEW IF NOT EXISTS backwave_job_rows_2 AS
SELECT
    j.id, j.name, j.queue, state, coalesce(r.stage, j.stage) AS stage, attempt, failures, payload,
    output,
    CASE WHEN finished_at IS NULL AND failures > 0 THEN (
        SELECT substr(detail, 1, min(200, instr(detail || char(10), char(10)) - 1)) FROM (
            SELECT max(entry.key), json_extract(entry.value, '$[4]') AS detail
            FROM backwave_live l, json_each(l.history) entry
            WHERE l.id = j.id
                AND json_extract(entry.value, '$[3]') IN ('error', 'timeout', 'lease_expired')
        )
    ) ELSE error END AS error,
    tags, parents, despite_parents, context, progress, enqueued_at, j.due_at,
    scheduled_for, started_at, finished_at, worker, lease_expires, cancel_requested, workflow_id,
    unique_key, j.limit_key, order_key,
    coalesce(json_extract(o.options, '$.priority'), 0) AS priority
FROM backwave_job_rows j
LEFT JOIN backwave_job_options o ON o.id = j.id
LEFT JOIN backwave_ranked r ON r.id = j.id;
