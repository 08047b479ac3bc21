-- name: sweep
SELECT newest, revisited FROM backwave_sweeps WHERE name = :name;

-- name: move_sweep
INSERT OR REPLACE INTO backwave_sweeps VALUES (:name, :newest, :revisited);

-- name: expired
-- The next jobs after a place, as [instant, id]. SQLite cannot seek to a pair that ends in the id.
SELECT json_group_array(json_array(finished_at, id)) FROM (
    SELECT finished_at, id FROM backwave_finished INDEXED BY backwave_finished_age
    WHERE state = :state AND finished_at = :at AND id > :id AND :at <= :before
    UNION ALL
    SELECT finished_at, id FROM backwave_finished INDEXED BY backwave_finished_age
    WHERE state = :state AND finished_at > :at AND finished_at <= :before
    ORDER BY finished_at, id LIMIT :limit
);

-- name: unneeded
-- Those of the jobs that no child needs, as [id, its workflow, the failed parents that cancelled it].
-- A child needs its parent while it is unfinished, or has failed and may be retried. But failed jobs
-- must not keep each other for ever. A job that a gather made stays until its spawner and its root
-- have succeeded or gone, and a cancelled spawner until the cancel has reached its children.
SELECT json_group_array(json_array(f.id, workflow_id, json(CASE WHEN f.cause = 'parent_failed' THEN (
    SELECT json_group_array(failed.id) FROM json_each(j.parents) p
    CROSS JOIN backwave_finished failed ON failed.id = p.value AND +failed.state <> 'succeeded'
) END)))
FROM json_each(:ids) asked
CROSS JOIN backwave_finished f ON f.id = asked.value
CROSS JOIN backwave_jobs j ON j.id = f.id
WHERE NOT EXISTS (
    SELECT 1 FROM backwave_children child CROSS JOIN backwave_jobs above ON above.id IN (spawner, root)
    WHERE child.id = f.id AND (SELECT state FROM backwave_finished WHERE id = above.id) IS NOT 'succeeded'
) AND (+f.state <> 'cancelled' OR NOT EXISTS (
    SELECT 1 FROM backwave_children child INDEXED BY backwave_children_live
    CROSS JOIN backwave_live l ON l.id = child.id AND NOT cancel_requested
    WHERE spawner = f.id AND is_live
)) AND NOT EXISTS (
    SELECT 1 FROM backwave_edges e WHERE e.parent = f.id AND coalesce(
        (SELECT true FROM backwave_live WHERE id = e.child),
        (
            SELECT state <> 'succeeded' AND (
                f.state = 'succeeded' OR cause IS NOT 'parent_failed' AND coalesce({is_kept}, true)
            )
            FROM backwave_finished WHERE id = e.child
        )
    )
);

-- name: kept_workflows
-- Those of which a step has not finished, or not expired. The last steps are the likeliest.
SELECT json_group_array(asked.value) FROM json_each(:ids) asked WHERE (
    SELECT true FROM backwave_jobs step INDEXED BY backwave_jobs_workflow
    WHERE workflow_id = asked.value
        AND coalesce((SELECT {is_kept} FROM backwave_finished WHERE id = step.id), true)
    ORDER BY step.id DESC LIMIT 1
);

-- name: drop_tags
DELETE FROM backwave_tags WHERE (tag, job_id) IN (
    SELECT t.tag, t.job_id
    FROM json_each(:ids) gone
    CROSS JOIN backwave_jobs j ON j.id = gone.value
    CROSS JOIN json_each(j.tags) listed
    CROSS JOIN backwave_tags t ON t.tag = listed.value AND t.job_id = j.id
);

-- name: drop_edges
DELETE FROM backwave_edges WHERE parent IN {ids};

-- name: drop_jobs
DELETE FROM backwave_jobs WHERE id IN {ids};

-- name: lapsed_keys
-- The next keys after a place, as [instant, scope, name, key, its job is unfinished].
SELECT json_group_array(json_array(expires_at, scope, name, key, {key_has_live_job})) FROM (
    SELECT * FROM backwave_keys INDEXED BY backwave_keys_expiry
    WHERE expires_at <= :before AND (expires_at, scope, name, key) > (:at, :scope, :name, :key)
    ORDER BY expires_at, scope, name, key LIMIT :limit
) k;

-- name: drop_keys
DELETE FROM backwave_keys WHERE (scope, name, key) IN (
    SELECT k.scope, k.name, k.key
    FROM json_each(:keys) lapsed
    CROSS JOIN backwave_keys k
        ON k.scope = json_extract(lapsed.value, '$[0]')
        AND k.name = json_extract(lapsed.value, '$[1]')
        AND k.key = json_extract(lapsed.value, '$[2]')
);
