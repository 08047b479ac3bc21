-- name: cancellable
-- The jobs that wait, and the jobs that run.
SELECT
    json_group_array(id) FILTER (WHERE worker IS NULL),
    json_group_array(id) FILTER (WHERE worker IS NOT NULL)
FROM (SELECT id, worker FROM backwave_live WHERE id IN {ids} ORDER BY id);

-- name: request_cancel
UPDATE backwave_live SET cancel_requested = true WHERE id IN {ids};

-- name: revivable
-- As [id, name, unique key], those of the jobs that failed, have not expired, and that no failed
-- parent holds back. If a job never ran and a parent is gone, nothing shows that it succeeded.
SELECT json_group_array(json_array(j.id, j.name, unique_key))
FROM json_each(:ids) asked
CROSS JOIN backwave_finished f ON f.id = asked.value AND f.state <> 'succeeded'
CROSS JOIN backwave_jobs j ON j.id = f.id
WHERE NOT EXISTS (
    SELECT 1 FROM backwave_job_options
    WHERE id = j.id AND json_extract(options, '$.expires_at') <= :now
) AND (despite_parents OR NOT EXISTS (
    SELECT 1 FROM json_each(j.parents) p
    CROSS JOIN backwave_finished failed ON failed.id = p.value AND failed.state <> 'succeeded'
) AND (f.attempt > 0 OR NOT EXISTS (
    SELECT 1 FROM json_each(j.parents) p
    WHERE NOT EXISTS (SELECT 1 FROM backwave_jobs kept WHERE kept.id = p.value)
)));

-- name: revive
-- `has_children` is always set: children that were not cancelled yet still need the outcome.
INSERT INTO backwave_live (
    id, due_at, stage, attempt, has_children, name, queue, started_at, unmet_parents,
    unique_key, limit_key, order_key, history
)
WITH back AS MATERIALIZED (
    SELECT
        f.id, attempt, f.name, f.queue, started_at, history, unique_key, limit_key, order_key,
        cause, due_at,
        (
            SELECT count(*) FROM json_each(j.parents) p
            CROSS JOIN backwave_edges e ON e.parent = p.value AND e.child = j.id AND NOT met
        ) AS unmet
    FROM json_each(:ids) asked
    CROSS JOIN backwave_finished f ON f.id = asked.value
    CROSS JOIN backwave_jobs j ON j.id = f.id
)
SELECT
    id, iif(cause = 'parent_failed', max(due_at, :now), :now),
    CASE
        WHEN unmet > 0 THEN 'awaiting_parents'
        WHEN order_key IS NOT NULL THEN 'behind'
        ELSE 'ready'
    END,
    attempt, true, name, queue, started_at, unmet, unique_key, limit_key, order_key,
    json_insert({history_end}, json_array(
        :now, iif(unmet > 0, 'awaiting_parents', 'pending'), attempt, 'operator', NULL
    ))
FROM back;

-- name: unsettle_parents
INSERT INTO backwave_unsettled_edges (parent, child)
SELECT e.parent, e.child
FROM json_each(:ids) revived
CROSS JOIN backwave_jobs j ON j.id = revived.value
CROSS JOIN json_each(j.parents) p
CROSS JOIN backwave_edges e ON e.parent = p.value AND e.child = j.id AND NOT met;

-- name: finished_children
-- As [id, whether a parent's failure cancelled it].
SELECT json_group_array(json_array(f.id, cause IS 'parent_failed'))
FROM json_each(:ids) revived
CROSS JOIN backwave_edges e ON e.parent = revived.value
CROSS JOIN backwave_finished f ON f.id = e.child;

-- name: failed_children
-- Of the jobs' gathers.
SELECT json_group_array(f.id) FROM json_each(:ids) revived
CROSS JOIN backwave_checkpoints c ON c.job_id = revived.value AND kind = 'gather'
CROSS JOIN backwave_children child INDEXED BY backwave_children_all
    ON spawner = c.job_id AND gather = c.id
CROSS JOIN backwave_finished f ON f.id = child.id AND +f.state <> 'succeeded';

-- name: forget_signals
DELETE FROM backwave_signals WHERE job_id = :job AND name IN (
    SELECT key FROM backwave_checkpoints WHERE job_id = :job AND kind = 'receive'
        AND +id >= (SELECT id FROM backwave_checkpoints WHERE job_id = :job AND key = :key)
);

-- name: forget_checkpoints
DELETE FROM backwave_checkpoints WHERE job_id = :job
    AND +id >= (SELECT id FROM backwave_checkpoints WHERE job_id = :job AND key = :key);

-- name: waiting_options
SELECT coalesce((SELECT options FROM backwave_job_options WHERE id = l.id), '{{}}')
FROM backwave_live l WHERE id = :id AND worker IS NULL;

-- name: rank_anew
-- It sets off the trigger `backwave_rank`.
UPDATE backwave_live
SET stage = coalesce((SELECT nullif(stage, 'behind') FROM backwave_ranked WHERE id = :id), stage)
WHERE id = :id;

-- name: set_priority
UPDATE backwave_ranked SET priority = :priority WHERE id = :id;

-- name: make_due
-- The trigger `backwave_rank` ranks the job anew.
UPDATE backwave_live SET
    due_at = :now,
    stage = coalesce((SELECT nullif(stage, 'behind') FROM backwave_ranked WHERE id = :id), stage)
WHERE id = :id AND worker IS NULL AND +due_at = :due_at RETURNING id;
