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
    coalesce(json_extract(o.options, '$.priority'), 0) AS priority,
    json_extract(o.options, '$.expires_at') AS expires_at, json_extract(o.options, '$.cost') AS cost,
    (SELECT spawner FROM backwave_children WHERE id = j.id) AS spawner
FROM backwave_job_rows j
LEFT JOIN backwave_job_options o ON o.id = j.id
LEFT JOIN backwave_ranked r ON r.id = j.id;

CREATE VIEW IF NOT EXISTS backwave_queues_2 AS
SELECT
    q.name, paused, job_limit, key_limit, rate, rate_per, rate_used,
    key_rate, key_rate_per, coalesce(fair, 0) AS fair, coalesce(turns, '{}') AS turns, declared
FROM backwave_queues q LEFT JOIN backwave_queue_options o ON o.name = q.name;
