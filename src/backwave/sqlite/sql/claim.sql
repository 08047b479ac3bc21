-- name: rules
SELECT json_group_object(name, json_array(paused, job_limit, key_limit, rate, rate_per, rate_used))
FROM json_each(:queues) asked
CROSS JOIN backwave_queues ON name = asked.value
WHERE paused OR coalesce(job_limit, key_limit, rate) IS NOT NULL;

-- name: running
SELECT count(*) FROM backwave_live INDEXED BY backwave_live_leased
WHERE stage = 'leased' AND queue = :queue;

-- name: running_by_key
SELECT json_group_object(limit_key, jobs) FROM (
    SELECT limit_key, count(*) AS jobs FROM backwave_live INDEXED BY backwave_live_leased
    WHERE stage = 'leased' AND queue = :queue AND limit_key IS NOT NULL
    GROUP BY limit_key
);

-- name: window
-- How many starts have left the rate's window, and the oldest that has not.
SELECT
    (SELECT sum(jobs) FROM backwave_starts WHERE queue = :queue AND at <= :since),
    (SELECT min(at) FROM backwave_starts WHERE queue = :queue AND at > :since);

-- name: drop_starts
DELETE FROM backwave_starts WHERE queue = :queue AND at <= :since;

-- name: add_starts
INSERT INTO backwave_starts (queue, at, jobs) VALUES (:queue, :now, :jobs)
ON CONFLICT (queue, at) DO UPDATE SET jobs = jobs + excluded.jobs;

-- name: use_rate
UPDATE backwave_queues SET rate_used = rate_used + :jobs WHERE name = :queue;

-- name: last_chance
SELECT id FROM backwave_live INDEXED BY backwave_live_last_chance
WHERE stage = 'last_chance' AND queue = :queue AND due_at <= :now AND {known_name}
    AND (limit_key IS NULL OR limit_key NOT IN (SELECT value FROM json_each(:saturated)))
ORDER BY due_at, id LIMIT 1;

-- name: ready
SELECT json_group_array(id) FROM (
    SELECT id FROM backwave_live INDEXED BY backwave_live_ready
    WHERE stage = 'ready' AND queue = :queue AND due_at BETWEEN :after_due AND :now
        AND (due_at > :after_due OR id > :after_id)
        AND {known_name} AND (:suspects OR NOT suspect)
    ORDER BY due_at, id LIMIT :room
);

-- name: candidates
-- Rows of [due_at, id, limit_key, parked]: the heads of the parked keys, and the unparked head.
WITH RECURSIVE parked_keys (parked_key) AS (
    SELECT ''
    UNION ALL
    SELECT (
        SELECT limit_key FROM backwave_live INDEXED BY backwave_live_parked
        WHERE stage = 'parked' AND queue = :queue AND limit_key > parked_key
        ORDER BY limit_key LIMIT 1
    )
    FROM parked_keys WHERE parked_key IS NOT NULL
)
SELECT json_group_array(json_array(due_at, id, limit_key, parked)) FROM (
    SELECT head.due_at, head.id, head.limit_key, true AS parked
    FROM parked_keys CROSS JOIN backwave_live head ON head.id IN (
        SELECT id FROM backwave_live INDEXED BY backwave_live_parked
        WHERE stage = 'parked' AND queue = :queue AND limit_key = parked_key AND due_at <= :now
            AND {known_name} AND (:suspects OR NOT suspect)
        ORDER BY due_at, id LIMIT :per_key
    )
    WHERE parked_key NOT IN (SELECT value FROM json_each(:saturated))
    UNION ALL
    SELECT * FROM (
        SELECT due_at, id, limit_key, false FROM backwave_live INDEXED BY backwave_live_ready
        WHERE stage = 'ready' AND queue = :queue AND due_at <= :now
            AND {known_name} AND (:suspects OR NOT suspect)
        ORDER BY due_at, id LIMIT :window
    )
);

-- name: park
UPDATE backwave_live SET stage = 'parked' WHERE id IN {ids};

-- name: leases
-- The jobs as their leases will be, in the order given; the last due time; and whether any of them
-- holds a key until it starts.
SELECT
    json_group_array(json_array(
        l.id, attempt + 1, failures, l.name, l.queue, payload, enqueued_at, suspect,
        json(CASE WHEN coalesce(tags, context, trace, scheduled_for, parents) IS NOT NULL
            THEN json_array(json(tags), context, trace, scheduled_for, json(parents))
        END)
    )),
    max(due_at),
    max(unique_until_started)
FROM json_each(:ids) chosen
CROSS JOIN backwave_live l ON l.id = chosen.value
CROSS JOIN backwave_jobs j ON j.id = l.id;

-- name: lease
UPDATE backwave_live SET
    stage = 'leased',
    attempt = attempt + 1,
    worker = :worker,
    claim = :number,
    lease_expires = :expires,
    max_attempts = :max_attempts,
    started_at = :now,
    history = json_insert({history_end}, json_array(:now, 'leased', attempt + 1, NULL, NULL))
WHERE id IN {ids};

-- name: next_due
SELECT due_at FROM backwave_live INDEXED BY backwave_live_ready
WHERE stage = 'ready' AND queue = :queue AND due_at > :now
ORDER BY due_at LIMIT 1;

-- name: held_back
SELECT EXISTS (
    SELECT 1 FROM backwave_live INDEXED BY backwave_live_ready
    WHERE stage = 'ready' AND queue = :queue AND due_at <= :now AND {known_name}
) OR EXISTS (
    SELECT 1 FROM backwave_live INDEXED BY backwave_live_parked
    WHERE stage = 'parked' AND queue = :queue AND {known_name}
);
