-- name: checkpoints
{checkpoint_rows};

-- name: checkpoint
{checkpoint_rows} AND key = :key;

-- name: refused
-- Each step is [job, attempt, worker, key, value]. Gives the places of those that fail the fence.
SELECT json_group_array(step.key) FROM json_each(:steps) step WHERE NOT EXISTS (
    SELECT 1 FROM backwave_live
    WHERE id = json_extract(step.value, '$[0]') AND attempt = json_extract(step.value, '$[1]')
        AND worker = json_extract(step.value, '$[2]') AND lease_expires > :now
);

-- name: save_steps
INSERT OR IGNORE INTO backwave_checkpoints (job_id, at, attempt, key, kind, state, value)
SELECT
    json_extract(value, '$[0]'), :now, json_extract(value, '$[1]'), json_extract(value, '$[3]'),
    'step', 'done', json_extract(value, '$[4]')
FROM json_each(:steps);

-- name: hide_from_version_1
INSERT OR IGNORE INTO backwave_job_options (id, options) SELECT value, '{{}}' FROM json_each(:ids);

-- name: holder
-- Whether it is asked to cancel, and its tree's root. No row if the attempt has lost its lease.
SELECT cancel_requested, coalesce((SELECT root FROM backwave_children WHERE id = l.id), l.id)
FROM backwave_live l WHERE id = :job AND attempt = :attempt AND worker = :worker AND lease_expires > :now;

-- name: add_wait
INSERT INTO backwave_checkpoints (job_id, at, deadline, attempt, children, key, kind, state)
VALUES (:job, :now, :deadline, :attempt, :children, :key, :kind, 'waiting');

-- name: add_children
INSERT INTO backwave_children (id, spawner, gather, root)
SELECT id, :job, :gather, :root FROM backwave_jobs WHERE id BETWEEN :first AND :last;

-- name: keep_from_version_1
-- Its purge knows nothing of trees, but keeps a job from which an edge leads to an unfinished one.
INSERT OR IGNORE INTO backwave_edges (parent, child, met)
SELECT j.id, above.value, true FROM backwave_jobs j CROSS JOIN json_each(json_array(:job, :root)) above
WHERE j.id BETWEEN :first AND :last;

-- name: is_over
SELECT {wait_is_over} FROM backwave_checkpoints c WHERE id = :id;

-- name: first_failed
SELECT min(id) FROM backwave_children child INDEXED BY backwave_children_all
WHERE spawner = :job AND gather = :gather
    AND (SELECT state FROM backwave_finished WHERE id = child.id) IS NOT 'succeeded';

-- name: change_wait
UPDATE backwave_checkpoints SET state = :state, attempt = :attempt WHERE id = :id;

-- name: child_page
SELECT json_group_array(json_array(id, name, state, output, error)) FROM (
    SELECT j.id, j.name, state, output, error, sum(coalesce(length(output), 0))
        OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
    FROM (
        SELECT id FROM backwave_children INDEXED BY backwave_children_all
        WHERE spawner = :job AND gather = :gather AND id > :after
        ORDER BY id LIMIT :limit OFFSET :skip
    ) child
    CROSS JOIN backwave_jobs j ON j.id = child.id
    LEFT JOIN backwave_finished f ON f.id = child.id
)
WHERE coalesce(bytes_before, 0) < 4194304;

-- name: is_whole
SELECT EXISTS (SELECT 1 FROM backwave_checkpoints WHERE id = :gather AND is_whole);

-- name: addressee
-- Whether the job is unfinished, whether it has the signal, and how many it has. No row if it is unknown.
SELECT
    EXISTS (SELECT 1 FROM backwave_live WHERE id = j.id),
    EXISTS (SELECT 1 FROM backwave_signals WHERE job_id = j.id AND name = :name),
    (SELECT count(*) FROM backwave_signals WHERE job_id = j.id)
FROM backwave_jobs j WHERE id = :job;

-- name: add_signal
INSERT INTO backwave_signals VALUES (:job, :now, :name, :value);

-- name: replace_signal
UPDATE backwave_signals SET value = :value WHERE job_id = :job AND name = :name RETURNING name;

-- name: wake
-- Only the waits of a job's last attempt count. The trigger `backwave_rank` ranks the job anew.
UPDATE backwave_live SET
    due_at = :now,
    stage = coalesce((SELECT nullif(stage, 'behind') FROM backwave_ranked r WHERE r.id = backwave_live.id), stage)
WHERE id IN {ids} AND worker IS NULL AND +due_at > :now AND EXISTS (
    SELECT 1 FROM backwave_checkpoints c
    WHERE job_id = backwave_live.id AND state = 'waiting' AND c.attempt = backwave_live.attempt
        AND {wait_is_over}
);

-- name: unsettled_waits
SELECT json_group_array(job_id) FROM (SELECT job_id FROM backwave_unsettled_waits LIMIT :limit);

-- name: orphans
-- The unfinished children of those of the jobs that were cancelled, as [child, job].
SELECT json_group_array(json_array(id, spawner)) FROM (
    SELECT child.id, spawner FROM json_each(:ids) asked
    CROSS JOIN backwave_finished f ON f.id = asked.value AND +f.state = 'cancelled'
    CROSS JOIN backwave_children child INDEXED BY backwave_children_live ON spawner = f.id AND is_live
    CROSS JOIN backwave_live l ON l.id = child.id AND NOT cancel_requested
    LIMIT :limit
);

-- name: settled_waits
DELETE FROM backwave_unsettled_waits WHERE job_id IN {ids};
