-- Each gives [job, one that follows it] for the jobs in `:ids`, which `{among_ids}` looks up.

-- name: cancelled_with
SELECT parent, child FROM backwave.edges e
WHERE parent {among_ids} AND NOT met AND (SELECT true FROM backwave.live WHERE id = e.child)
    AND NOT (SELECT coalesce(despite_parents, false) FROM backwave.jobs WHERE id = e.child)
UNION ALL
SELECT spawner, id FROM backwave.children c
WHERE spawner {among_ids} AND (SELECT true FROM backwave.live WHERE id = c.id);

-- name: retried_with
-- A retry from a checkpoint forgets a gather, and with it the children.
SELECT parent, child FROM backwave.edges e
WHERE parent {among_ids} AND (SELECT cause = 'parent_failed' FROM backwave.finished WHERE id = e.child)
UNION ALL
SELECT spawner, id FROM backwave.children c
WHERE spawner {among_ids} AND (SELECT state <> 'succeeded' FROM backwave.finished WHERE id = c.id)
    AND gather IN (SELECT id FROM backwave.checkpoints WHERE job_id = c.spawner AND kind = 'gather');
