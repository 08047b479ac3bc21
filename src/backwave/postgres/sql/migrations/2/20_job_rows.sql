CREATE OR REPLACE VIEW backwave.job_rows AS
SELECT
    j.id, j.name, j.queue,
    coalesce(
        f.state,
        CASE l.stage
            WHEN 'leased' THEN 'leased'
            WHEN 'awaiting_parents' THEN 'awaiting_parents'
            ELSE 'pending'
        END::backwave.job_state
    ) AS state,
    l.stage,
    coalesce(l.attempt, f.attempt) AS attempt,
    coalesce(l.failures, f.failures) AS failures,
    j.payload, f.output,
    CASE WHEN l.failures > 0 THEN (
        SELECT left(split_part((l.history[max(n)]).detail, E'\n', 1), 200)
        FROM generate_subscripts(l.history, 1) n
        WHERE (l.history[n]).cause IN ('error', 'timeout', 'lease_expired')
    ) ELSE f.error END AS error,
    j.tags, j.parents, j.despite_parents, j.context,
    coalesce(l.progress, f.progress) AS progress,
    j.enqueued_at,
    coalesce(l.due_at, f.due_at) AS due_at,
    j.scheduled_for,
    coalesce(l.started_at, f.started_at) AS started_at,
    f.finished_at, l.worker, l.lease_expires,
    coalesce(l.cancel_requested, false) AS cancel_requested,
    j.workflow_id, j.unique_key, j.limit_key, j.order_key,
    coalesce(j.priority, 0) AS priority, j.expires_at, j.cost::text AS cost,
    j.spawner
FROM backwave.jobs j
LEFT JOIN LATERAL (SELECT * FROM backwave.live WHERE id = j.id LIMIT 1) l ON true
LEFT JOIN LATERAL (SELECT * FROM backwave.finished WHERE id = j.id LIMIT 1) f ON true;
