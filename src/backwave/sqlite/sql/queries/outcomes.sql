-- name: fence
-- Of the attempts, given by job id, those that the worker still holds, and those of them that an
-- operator has asked to cancel.
SELECT json_group_array(l.id), json_group_array(l.id) FILTER (WHERE cancel_requested)
FROM json_each(:attempts) held
CROSS JOIN backwave_live l ON l.id = CAST(held.key AS INTEGER)
WHERE worker = :worker AND attempt = held.value AND lease_expires > :now;

-- name: claimed
SELECT json_group_array(id), json_group_array(id) FILTER (WHERE cancel_requested)
FROM backwave_live INDEXED BY backwave_live_leased
WHERE stage = 'leased' AND worker = :worker AND lease_expires > :now
    AND claim IN (SELECT value FROM json_each(:numbers));

-- name: renew
UPDATE backwave_live SET
    lease_expires = :expires,
    progress = coalesce(reported.value, progress)
FROM json_each(:progress) reported
WHERE backwave_live.id = CAST(reported.key AS INTEGER);

-- name: cancelling
SELECT json_group_array(id) FROM backwave_live INDEXED BY backwave_live_cancelling
WHERE cancel_requested AND worker = :worker;

-- name: expired
-- As [id, worker, it has one attempt left, it is a suspect, an operator asked to cancel it].
SELECT json_group_array(json_array(id, worker, failures + 1 >= max_attempts, suspect, cancel_requested))
FROM (
    SELECT * FROM backwave_live INDEXED BY backwave_live_leased
    WHERE stage = 'leased' AND lease_expires <= :now
    LIMIT :limit
);

-- name: late
-- The waiting jobs whose time has passed.
SELECT json_group_array(id) FROM (
    SELECT o.id FROM backwave_job_options o INDEXED BY backwave_job_options_expiry
    CROSS JOIN backwave_live l ON l.id = o.id
    WHERE expires_at <= :now AND worker IS NULL ORDER BY expires_at LIMIT :limit
);

-- name: leases_by_worker
SELECT json_group_object(worker, jobs), (SELECT json_group_array(worker) FROM backwave_crashes)
FROM (
    SELECT worker, count(*) AS jobs FROM backwave_live INDEXED BY backwave_live_leased
    WHERE stage = 'leased' GROUP BY worker
);

-- name: forget_crashes
DELETE FROM backwave_crashes;

-- name: note_crashes
INSERT INTO backwave_crashes SELECT value FROM json_each(:workers);

-- name: outputs
SELECT json_group_object(CAST(f.id AS TEXT), json_array(name, output))
FROM json_each(:ids) asked
CROSS JOIN backwave_finished f ON f.id = asked.value
WHERE +state = 'succeeded';
