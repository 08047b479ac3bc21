-- `{among_ids}` looks up each of the ids in `:ids`, and `{child_state}` is the state of the child `c`.

-- name: open_waits
-- In the order of `CheckpointRow`.
SELECT id, key, kind, state, at, attempt, deadline, children, NULL, (
    SELECT at FROM backwave.signals WHERE c.kind = 'receive' AND job_id = c.job_id AND name = c.key
)
FROM backwave.checkpoints c WHERE job_id = :job AND state = 'waiting' AND attempt = :attempt;

-- name: signals
SELECT name, at, CASE WHEN length(value) <= 2000 THEN value END
FROM backwave.signals WHERE job_id = :job;

-- name: signal
SELECT name, at, value FROM backwave.signals WHERE job_id = :job AND name = :name;

-- name: unawaited_signals
SELECT name FROM backwave.signals s WHERE job_id = :job
AND NOT EXISTS (SELECT 1 FROM backwave.checkpoints c WHERE c.job_id = :job AND c.key = s.name);

-- name: gathers
SELECT id, job_id, key, children FROM backwave.checkpoints WHERE job_id {among_ids} AND kind = 'gather';

-- name: counts
SELECT gather, {child_state} AS child_state, count(*) FROM backwave.children c
WHERE spawner {among_ids} GROUP BY gather, child_state;

-- name: counts_of_gather
SELECT gather, {child_state} AS child_state, count(*) FROM backwave.children c
WHERE spawner = :job AND gather = :gather GROUP BY gather, child_state;

-- name: children
SELECT id FROM backwave.children c
WHERE spawner = :job AND gather = :gather AND {listed_id} > :after
    AND (:state = '' OR {child_state} = :state)
ORDER BY {listed_id} LIMIT :limit;

-- name: gather_of
SELECT gather FROM backwave.children WHERE id = :job;

-- name: members
SELECT id, name, queue, state FROM backwave.job_rows WHERE id {among_ids};
